"""A compact PPO that makes the reference runs."""
