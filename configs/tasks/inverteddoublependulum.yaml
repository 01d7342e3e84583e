env_id: InvertedDoublePendulum-v5
