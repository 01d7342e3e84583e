env_id: AdroitHandDoor-v1
score: {min: -56.51, max: 2880.57}
