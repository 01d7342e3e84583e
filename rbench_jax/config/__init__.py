"""What users write: grids, run configs and options."""
