# RobustRLlib's Pusher, whose object has a density of 300.
env_id: Pusher-v5s
max_episode_steps: 100
score: {min: -146.2, max: -23.97}
