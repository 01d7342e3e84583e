"""The part of `mj_setConst` that the step reads: inverse weights and lengths at the reference pose.

They set how soft constraints are, so they must follow any edit of masses or geometry.
"""

import mujoco
import numpy as np

from rbench_jax.physics.engine import Params, Pattern
from rbench_jax.physics.fast import equalities
from rbench_jax.physics.fast.algebra import Factored, constant, zeros
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.kinematics import centre_of_mass, reference_pose
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.smooth import body_inertias
from rbench_jax.physics.fast.tendons import tendon_coordinate
from rbench_jax.symbolic import as_function, is_zero, vector

_ONLY_SLIDES = 2  # a value of `body_simple`
_SOURCES = {"body_mass", "body_inertia", "body_pos", "body_ipos", "jnt_pos", "dof_armature"}


def _derived(model: SymbolicModel) -> dict[str, np.ndarray]:
    """By field. An inverse weight is the mean diagonal of J M⁻¹ Jᵀ."""
    mj = model.mj
    pose = reference_pose(model)
    response = Factored(pose.joint_inertia(body_inertias(pose))).response
    of_dofs = vector(response(unit) for unit in constant(np.eye(mj.nv)))
    of_bodies = zeros(mj.nbody, 2)
    for body in range(mj.nbody):
        jacobians = pose.jacobian(body, centre_of_mass(pose, body)), pose.rotation_jacobian(body)
        of_bodies[body] = [sum(map(response, jacobian)) / 3 for jacobian in jacobians]
    for dofs in (dofs for joint in joints_of(mj) for dofs in joint.dof_groups):
        of_dofs[dofs] = sum(of_dofs[dofs]) / len(of_dofs[dofs])
    for body in np.flatnonzero(mj.body_simple == _ONLY_SLIDES).tolist():  # MuJoCo's shortcut
        inverse_mass = 1 / model["body_mass"][body]
        of_bodies[body] = inverse_mass, 0.0
        of_dofs[model.chains[body]] = inverse_mass
    tendons = [tendon_coordinate(pose, tendon) for tendon in range(mj.ntendon)]
    return {
        "dof_invweight0": of_dofs,
        "body_invweight0": of_bodies,
        "tendon_invweight0": vector(response(tendon.jacobian) for tendon in tendons),
        "tendon_length0": vector(tendon.length for tendon in tendons),
        "eq_data": equalities.derived_data(pose),
    }


def derive_constants(model: SymbolicModel) -> None:
    """Where nothing that bears on them is shifted, still round them as `InverseWeights` would."""
    for field, values in _derived(model).items():
        model[field] = values


class InverseWeights:
    """Adds the derived constants to shifted fields, where those bear on them."""

    def __init__(self, mj: mujoco.MjModel, pattern: Pattern, dtype: np.dtype) -> None:
        #: Of the fields that it adds.
        self.pattern: Pattern = {}
        if _SOURCES.isdisjoint(pattern):
            return
        model = SymbolicModel(mj, pattern, dtype, rounds_as_shifted=True)
        derived = {field: values for field, values in _derived(model).items() if values.size}
        self.pattern = {field: ~np.vectorize(is_zero)(values) for field, values in derived.items()}
        self._compute = as_function(model.graph, *derived.values())

    def __call__(self, params: Params) -> Params:
        if not self.pattern:
            return params
        return params | dict(zip(self.pattern, self._compute(params), strict=True))
