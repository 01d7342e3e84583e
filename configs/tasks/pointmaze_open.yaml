env_id: PointMaze_Open-v3
env_kwargs: {continuing_task: true, reset_target: true}
max_episode_steps: 300
score: {min: 0.0, max: 3.28}
observation: {keys: [observation, desired_goal]}
