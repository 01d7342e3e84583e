env_id: InvertedPendulum-v5
