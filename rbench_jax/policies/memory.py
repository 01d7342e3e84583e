"""A function's memory, which is any pytree, as the one vector of floats that a rollout carries."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _is_wide_float(leaf: Array) -> bool:
    return leaf.dtype in (np.float32, np.float64)


def _as_floats(leaf: Array, like: Array) -> Array:
    """Anything but a float goes byte by byte, since a float32 would round a large integer."""
    if _is_wide_float(like):
        return leaf.ravel()
    exact = jax.random.key_data(leaf) if _is_key(like) else leaf.astype(like.dtype)
    return exact.ravel().view(np.uint8).astype(np.float32)


def _from_floats(floats: Array, like: Array) -> Array:
    if _is_wide_float(like):
        return floats.reshape(like.shape)
    if _is_key(like):
        data = _from_floats(floats, jax.random.key_data(like))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(like))
    return floats.astype(np.uint8).view(like.dtype).reshape(like.shape)


def _outline(leaf: Array) -> str:
    """A leaf's type and shape. The width of a number may change with JAX's precision."""
    return f"{leaf.dtype.name.rstrip('0123456789')}{list(leaf.shape)}"


class MemoryLayout:
    """Where each leaf lies in the vector. Its first entry is 0 until an episode's first step."""

    def __init__(self, initial: object) -> None:
        try:
            with jax.enable_x64(False):
                self._initial = jax.tree.map(jnp.asarray, initial)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"`memory` should be a pytree of arrays or numbers: {error}") from None
        parts = [_as_floats(leaf, leaf) for leaf in jax.tree.leaves(self._initial)]
        self._ends = np.cumsum([1, *map(len, parts)])
        self._first = np.concatenate([np.ones(1, np.float32), *parts])
        self.size = len(self._first)

    def unpack(self, vector: Array) -> object:
        """The pytree. A vector of zeros stands for the initial one."""
        vector = jnp.where(vector[0] > 0, vector, self._first)
        leaves, structure = jax.tree.flatten(self._initial)
        parts = jnp.split(vector, self._ends)[1:-1]
        return jax.tree.unflatten(structure, map(_from_floats, parts, leaves))

    def pack(self, memory: object) -> Array:
        """The vector, for a pytree that is laid out as the initial one."""
        memory = jax.tree.map(jnp.asarray, memory)
        returned = jax.tree.map(_outline, memory)
        expected = jax.tree.map(_outline, self._initial)
        if jax.tree.flatten(returned) != jax.tree.flatten(expected):
            raise InputError(
                f"the policy returns the memory {returned}, but starts from {expected}. "
                "Give both the same structure, shapes and types"
            )
        parts = jax.tree.leaves(jax.tree.map(_as_floats, memory, self._initial))
        return jnp.concatenate([jnp.ones(1, np.float32), *parts])
