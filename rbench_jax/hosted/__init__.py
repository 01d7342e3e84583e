"""Gymnasium environments that run as their own Python code, beside the compiled program.

Worker processes import `worker` and the simulations alone, and so never JAX.
"""
