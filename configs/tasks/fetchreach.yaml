env_id: FetchReachDense-v3
score: {min: -8.42, max: 0.0}
observation: {keys: [observation, desired_goal], relative_goal: true}
