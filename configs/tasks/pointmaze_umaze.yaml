env_id: PointMaze_UMaze-v3
env_kwargs: {continuing_task: true, reset_target: true}
max_episode_steps: 300
score: {min: 0.23, max: 5.5}
observation: {keys: [observation, desired_goal]}
