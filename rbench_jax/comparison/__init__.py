"""Decisions from scores: two policies side by side, and gates. Only scoring imports JAX."""
