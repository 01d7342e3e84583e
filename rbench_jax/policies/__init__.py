"""Frozen policies, and the files that they come from."""
