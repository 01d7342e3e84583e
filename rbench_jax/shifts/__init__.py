"""Shifts: how a condition changes the world, as stages that one compiled program runs.

Modes bind to a `Spec`. Only `audit` imports MuJoCo at the top, so that an environment without a
model can parse any shift, run those that it can take and refuse the others.
"""
