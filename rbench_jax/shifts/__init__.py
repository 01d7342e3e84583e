"""Shifts: how a condition changes the world, as stages that one compiled program runs."""
