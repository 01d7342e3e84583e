"""A MuJoCo model as the symbolic step sees it: constants, with variables where lanes differ."""

import operator

import mujoco
import numpy as np

from rbench_jax.physics.engine import APPLIED_FORCE, Pattern
from rbench_jax.physics.fast.algebra import constant, zeros
from rbench_jax.symbolic import Graph, Vector


class SymbolicModel:
    """`model["body_mass"]` gives symbolic values, and `model.mj` structure: counts, ids, types."""

    def __init__(self, mj: mujoco.MjModel, pattern: Pattern, dtype: np.dtype) -> None:
        self.mj = mj
        self.graph = Graph(dtype)
        self._fields = {APPLIED_FORCE: zeros(mj.nbody, 6)}
        for name, entries in pattern.items():
            self._fields[name] = self.graph.inputs(name, entries)
        #: Per body, the degrees of freedom that move it, from the root outwards.
        self.chains: list[list[int]] = [[]]
        for body in range(1, mj.nbody):
            dofs = range(mj.body_dofadr[body], mj.body_dofadr[body] + mj.body_dofnum[body])
            self.chains.append([*self.chains[mj.body_parentid[body]], *dofs])

    def inputs(self, name: str, size: int) -> Vector:
        """Variables for the input array `name`, which has `size` numbers per lane."""
        return self.graph.inputs(name, np.ones(size, bool))

    def __getitem__(self, field: str) -> np.ndarray:
        if field not in self._fields:
            self._fields[field] = constant(operator.attrgetter(field)(self.mj))
        return self._fields[field]
