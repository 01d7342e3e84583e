"""The evaluation protocol of RobustRLlib: grids, run directories, results and roll-ups."""
