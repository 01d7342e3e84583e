"""A MuJoCo model as the symbolic step sees it: constants, with variables where lanes differ."""

import operator

import mujoco
import numpy as np

from rbench_jax.physics.engine import APPLIED_FORCE, Pattern
from rbench_jax.physics.fast.algebra import constant, zeros
from rbench_jax.symbolic import Graph, Vector, vector

# In the lanes that test a kernel, this much change leaves a model sane, and closes some contacts.
_SMALL = 0.1
# These stay in double precision, where the zeros and ones of a rotation can be told from rounding.
_NEVER_SHIFTED = frozenset(
    {"body_quat", "body_iquat", "geom_quat", "site_quat", "jnt_axis", "qpos0"}
    | {f"tendon_{field}_{row}" for field in ("solref", "solimp") for row in ("lim", "fri")}
    | {f"{part}_{field}" for part in ("geom", "jnt", "dof", "eq") for field in ("solref", "solimp")}
)


def dof_chain(mj: mujoco.MjModel, body: int) -> list[int]:
    """The degrees of freedom that move a body, from the root outwards."""
    if body == 0:
        return []
    dofs = range(mj.body_dofadr[body], mj.body_dofadr[body] + mj.body_dofnum[body])
    return [*dof_chain(mj, mj.body_parentid[body]), *dofs]


class SymbolicModel:
    """`model["body_mass"]` gives symbolic values, and `model.mj` structure: counts, ids, types.

    With `rounds_as_shifted`, arithmetic on a field gives the same bits whether or not it is in the
    pattern. A lane's episode then does not depend on what other lanes shift.
    """

    def __init__(
        self, mj: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, rounds_as_shifted: bool = False
    ) -> None:
        self._rounds_as_shifted = rounds_as_shifted
        self.mj = mj
        self.graph = Graph(dtype)
        self._fields = {APPLIED_FORCE: zeros(mj.nbody, 6)}
        for name, entries in pattern.items():
            nominal = 0.0 if name == APPLIED_FORCE else operator.attrgetter(name)(mj)
            typical = np.where(nominal == 0, _SMALL, nominal)
            self._fields[name] = self.graph.inputs(name, entries, typical, _SMALL * abs(typical))
        self.chains = [dof_chain(mj, body) for body in range(mj.nbody)]

    def inputs(self, name: str, typical: np.ndarray, spread: float = _SMALL) -> Vector:
        """Variables for the input array `name`, each lane of which is much like `typical`."""
        return self.graph.inputs(name, np.ones(len(typical), bool), typical, spread)

    def __getitem__(self, field: str) -> np.ndarray:
        if field not in self._fields:
            self._fields[field] = self.nominal(field)
        return self._fields[field]

    def nominal(self, field: str) -> np.ndarray:
        """A field's values before any shift."""
        values = constant(operator.attrgetter(field)(self.mj))
        if self._rounds_as_shifted and field not in _NEVER_SHIFTED:
            return vector(map(self.graph.constant, values.flat)).reshape(values.shape)
        return values

    def __setitem__(self, field: str, values: np.ndarray) -> None:
        self._fields[field] = values
