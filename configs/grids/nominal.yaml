# No shift.
episodes: 20
seed: 10000
grid:
  - name: nominal
