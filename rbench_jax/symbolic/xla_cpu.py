"""Hints that make XLA's CPU backend several times faster on the step. None changes what is computed.

They lean on XLA's internals, so a test reads the compiled text to see that they still take hold.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import xla_metadata

#: On this many small fusions, level 1 is faster than the default both to compile and to run. The width
#: is an upper bound: XLA otherwise stops at 256 bits, even on a processor with AVX-512.
#: The scheduler has its own threads.
COMPILER_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
#: Lanes to a block: enough to fill vector registers, and few enough to stay in cache.
BLOCK = 64
#: A shared value that took this many operations is cheaper to store than to recompute.
FENCE_COST = 5

_ONE_KERNEL = {"xla_cpu_small_call": "true", "inlineable": "false"}
# The release that added `xla_metadata_call` also stopped dropping barriers before fusion.
_MARKS_CALLS = hasattr(xla_metadata, "xla_metadata_call")


_with_our_options = ContextVar("with_our_options", default=False)


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` with the compiler options that suit the fast engine. On JAX 0.10, gradients are far faster for it."""
    jitted = jax.jit(
        lambda *args: function(*args),
        compiler_options=COMPILER_OPTIONS if jax.default_backend() == "cpu" else None,
    )

    def call(*args: Any) -> Any:
        token = _with_our_options.set(True)
        try:
            return jitted(*args)
        finally:
            _with_our_options.reset(token)

    return call


def fence(value: Array) -> Array:
    """An identity that stops XLA from recomputing its argument in every fusion that reads it."""
    if _MARKS_CALLS:
        return lax.optimization_barrier(value)
    # XLA never duplicates a division, and does not see that this divisor is 1. LLVM does, and drops it.
    return lax.div(value, lax.select(lax.lt(value, value), value, lax.full_like(value, 1)))


def one_kernel(function: Callable[..., Array], is_derivative: bool) -> Callable[..., Array]:
    """Compile `function`, loops included, as one kernel in place of thousands of dispatched ones.

    Give it one array, of one block: JAX 0.10 aborts on some mixes of operands, and on arrays that it would split.
    """
    if _MARKS_CALLS:
        return getattr(xla_metadata, "xla_metadata_call")(function, **_ONE_KERNEL)  # noqa: B009
    # Derivatives have operations so large that JAX 0.10 splits them among threads, which fails inside a kernel.
    if is_derivative and not _with_our_options.get():
        return function
    call = jax.jit(function)

    def marked(*args: Any) -> Array:
        return xla_metadata.set_xla_metadata(call(*args), **_ONE_KERNEL)

    return marked


def any_lane(flags: Array) -> Array:
    """Along the last axis. XLA reduces a byte at a time, so first fold the lanes in halves, a vector at a time."""
    folded = flags.astype(jnp.int32)
    while folded.shape[-1] % 32 == 0:
        folded = lax.bitwise_or(*jnp.split(folded, 2, axis=-1))
    return folded.max(axis=-1) > 0


def stack(rows: list[Array]) -> Array:
    """Unless it stands in a call of its own, JAX 0.10 fuses a stack into loops that pick each number by a branch."""
    if _MARKS_CALLS:
        return jnp.stack(rows)
    return one_kernel(lambda *rows: jnp.concatenate(rows), False)(*rows).reshape(len(rows), -1)


def in_blocks(function: Callable[[Array], Array], rows: Array) -> Array:
    """Apply `function` to the columns of `rows`, a block of lanes at a time."""
    lanes = rows.shape[1]
    if lanes <= BLOCK:
        return function(rows)
    padded = jnp.pad(rows, ((0, 0), (0, -lanes % BLOCK)), mode="edge")
    results = lax.map(function, padded.reshape(len(rows), -1, BLOCK).swapaxes(0, 1))
    return results.swapaxes(0, 1).reshape(results.shape[1], -1)[:, :lanes]
