env_id: LunarLanderContinuous-v3
score: {min: -213.9, max: 136.9}
