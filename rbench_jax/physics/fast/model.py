"""A MuJoCo model as the symbolic step sees it: constants, with variables where lanes differ."""

import operator
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.engine import APPLIED_FORCE, Pattern
from rbench_jax.physics.fast.algebra import constant, zeros
from rbench_jax.physics.fast.graph import Graph


def _variables(graph: Graph, name: str, pattern: np.ndarray) -> np.ndarray:
    """Symbolic entries of the input array `name`, with zeros outside `pattern`."""
    entries = zeros(*pattern.shape)
    for index in zip(*np.nonzero(pattern), strict=True):
        entries[index] = graph.variable((name, tuple(map(int, index))))
    return entries


class Joint(NamedTuple):
    number: int
    kind: str  # free, ball, slide or hinge
    qpos: int  # its first address
    dof: int


class SymbolicModel:
    """`model["body_mass"]` gives symbolic values; `model.mj` gives structure (counts, ids, types)."""

    def __init__(self, mj: mujoco.MjModel, pattern: Pattern, dtype: np.dtype) -> None:
        self.mj, self.graph = mj, Graph(dtype)
        self._fields = {APPLIED_FORCE: zeros(mj.nbody, 6)}
        self._fields |= {name: _variables(self.graph, name, entries) for name, entries in pattern.items()}
        self.all_joints = [
            Joint(number, mujoco.mjtJoint(kind).name.removeprefix("mjJNT_").lower(), int(qpos), int(dof))
            for number, (kind, qpos, dof) in enumerate(zip(mj.jnt_type, mj.jnt_qposadr, mj.jnt_dofadr, strict=True))
        ]
        #: Per body, the degrees of freedom that move it, from the root outwards.
        self.chains: list[list[int]] = [[]]
        for body in range(1, mj.nbody):
            own = range(mj.body_dofadr[body], mj.body_dofadr[body] + mj.body_dofnum[body])
            self.chains.append([*self.chains[mj.body_parentid[body]], *own])

    def joints(self, body: int) -> list[Joint]:
        return [joint for joint in self.all_joints if self.mj.jnt_bodyid[joint.number] == body]

    def inputs(self, name: str, size: int) -> np.ndarray:
        return _variables(self.graph, name, np.ones(size, bool))

    def __getitem__(self, field: str) -> np.ndarray:
        if field not in self._fields:
            self._fields[field] = constant(operator.attrgetter(field)(self.mj))
        return self._fields[field]
