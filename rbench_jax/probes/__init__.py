"""Robustness probes. Gradients propose, and whole episodes on fresh seeds confirm."""
