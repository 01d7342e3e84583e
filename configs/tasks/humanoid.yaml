env_id: Humanoid-v5
