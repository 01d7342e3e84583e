"""From policies and grids to scored episodes, by the protocol of RobustRLlib."""
