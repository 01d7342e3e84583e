# RobustRLlib's semantic shift: the latch's height goes with the other way of turning the door.
episodes: 20
seed: 10000
grid:
  - name: hhl
    env_id: DoorCausalHHL-v0
  - name: hhr
    env_id: DoorCausalHHR-v0
