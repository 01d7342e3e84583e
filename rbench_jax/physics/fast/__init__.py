"""MuJoCo's step, written on symbolic scalars and specialised to one model."""
