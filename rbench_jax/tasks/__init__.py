"""Tasks: what a policy observes and is rewarded for, as Gymnasium defines it."""
