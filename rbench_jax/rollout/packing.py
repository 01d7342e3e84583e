"""A pytree of lanes as one matrix, so that the host can move lanes between blocks with one index."""

import math
from typing import Any

import jax
import numpy as np


class Packing:
    """Works on NumPy and JAX arrays alike. `template` gives one lane's shapes and types."""

    def __init__(self, template: Any, dtype: np.dtype) -> None:
        self._leaves, self._structure = jax.tree.flatten(template)
        self._edges = np.cumsum([0, *(math.prod(leaf.shape) for leaf in self._leaves)]).tolist()
        self.width, self.dtype = self._edges[-1], dtype

    def pack(self, tree: Any) -> Any:
        columns = [
            leaf.reshape(len(leaf), math.prod(leaf.shape[1:])).astype(self.dtype)
            for leaf in jax.tree.leaves(tree)
        ]
        return columns[0].__array_namespace__().concatenate(columns, axis=1)

    def unpack(self, matrix: Any) -> Any:
        return self._structure.unflatten(
            matrix[:, first:end].reshape(len(matrix), *leaf.shape).astype(leaf.dtype)
            for leaf, first, end in zip(self._leaves, self._edges, self._edges[1:], strict=False)
        )
