env_id: DoorCausalHHL-v0
