env_id: HumanoidStandup-v5
