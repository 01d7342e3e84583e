"""A pytree of lanes as one matrix, so that lanes can be moved with one index."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef


class Shapes(NamedTuple):
    """The structure, shapes and types of a pytree, in a form that can be hashed."""

    leaves: tuple[jax.ShapeDtypeStruct, ...]
    structure: PyTreeDef

    @classmethod
    def of(cls, tree: object) -> Shapes:
        """Of a pytree of arrays, or of shapes."""
        leaves, structure = jax.tree.flatten(tree)
        shapes = (jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
        return cls(tuple(shapes), structure)

    def tree(self) -> Any:
        """The pytree, with shapes for leaves."""
        return self.structure.unflatten(self.leaves)


class Packing:
    """Between a pytree with lanes first, and a matrix with a row for each lane."""

    def __init__(self, one_lane: Shapes, dtype: np.dtype) -> None:
        sizes = (math.prod(leaf.shape) for leaf in one_lane.leaves)
        edges = list(itertools.accumulate(sizes, initial=0))
        self._one_lane = one_lane
        self._columns = list(itertools.starmap(slice, itertools.pairwise(edges)))
        self._dtype = dtype
        self.width = edges[-1]

    def pack(self, tree: object) -> Array:
        """Within a program."""
        columns = [
            leaf.reshape(len(leaf), math.prod(leaf.shape[1:])).astype(self._dtype)
            for leaf in jax.tree.leaves(tree)
        ]
        return jnp.concatenate(columns, axis=1)

    def unpack(self, matrix: Array | np.ndarray) -> Any:
        """Within a program, or on the host."""
        return self._one_lane.structure.unflatten(
            matrix[:, columns].reshape(len(matrix), *leaf.shape).astype(leaf.dtype)
            for leaf, columns in zip(self._one_lane.leaves, self._columns, strict=True)
        )
