env_id: Walker2d-v5
max_episode_steps: 1000
score: {min: 1.63, max: 4592.3}
