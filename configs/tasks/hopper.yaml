env_id: Hopper-v5
max_episode_steps: 1000
score: {min: -20.27, max: 3234.3}
