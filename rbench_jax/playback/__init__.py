"""Run a scored episode again, and show it."""
