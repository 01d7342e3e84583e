"""Hints that make XLA's CPU backend several times faster on the step. None changes what is computed.

They lean on XLA's internals, so a test reads the compiled text to see that they still take hold.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.experimental import xla_metadata

#: On this many small fusions, level 1 is faster than the default both to compile and to run.
COMPILER_OPTIONS = {"xla_backend_optimization_level": 1}
#: A shared value that took this many operations is cheaper to store than to recompute.
FENCE_COST = 5

_ONE_KERNEL = {"xla_cpu_small_call": "true", "inlineable": "false"}
# The release that added `xla_metadata_call` also stopped dropping barriers before fusion.
_MARKS_CALLS = hasattr(xla_metadata, "xla_metadata_call")


def fence(like: Array) -> Callable[[Array], Array]:
    """An identity that stops XLA from recomputing its argument in every fusion that reads it."""
    if _MARKS_CALLS:
        return lax.optimization_barrier
    hidden_one = lax.optimization_barrier(lax.full_like(like, 1))
    return lambda value: lax.div(value, hidden_one)  # XLA never duplicates a division


def one_kernel(function: Callable[..., Array]) -> Callable[..., Array]:
    """Compile `function`, loops included, as one kernel in place of thousands of dispatched ones."""
    if _MARKS_CALLS:
        return getattr(xla_metadata, "xla_metadata_call")(function, **_ONE_KERNEL)  # noqa: B009
    call = jax.jit(function)

    def marked(*args: Any) -> Array:
        return xla_metadata.set_xla_metadata(call(*args), **_ONE_KERNEL)

    return marked
