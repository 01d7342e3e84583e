env_id: Ant-v5
