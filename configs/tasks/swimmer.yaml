env_id: Swimmer-v5
