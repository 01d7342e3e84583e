env_id: Reacher-v5
