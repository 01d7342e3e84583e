env_id: Pusher-v5
