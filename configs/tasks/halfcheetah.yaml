env_id: HalfCheetah-v5
max_episode_steps: 1000
score: {min: -280.18, max: 12135.0}
