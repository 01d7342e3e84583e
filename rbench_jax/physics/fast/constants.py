"""The part of `mj_setConst` that the step reads: inverse weights at the reference pose.

They set how soft contacts and limits are, so they must follow any edit of masses or geometry.
"""

import mujoco
import numpy as np

from rbench_jax.physics.engine import Params, Pattern
from rbench_jax.physics.fast.algebra import Factored, constant, zeros
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.kinematics import kinematics
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.smooth import body_inertias, centre_of_mass
from rbench_jax.symbolic import Vector, as_function, vector

_ONLY_SLIDES = 2  # a value of `body_simple`
_SOURCES = {"body_mass", "body_inertia", "body_pos", "body_ipos", "jnt_pos", "dof_armature"}


def _inverse_weights(model: SymbolicModel) -> tuple[Vector, np.ndarray]:
    """For each dof, and each body's translation and rotation, the mean diagonal of J M⁻¹ Jᵀ."""
    mj = model.mj
    pose = kinematics(model, model["qpos0"])
    response = Factored(pose.joint_inertia(body_inertias(pose))).response
    of_dofs = vector(response(unit) for unit in constant(np.eye(mj.nv)))
    of_bodies = zeros(mj.nbody, 2)
    for body, chain in enumerate(model.chains):
        turning = zeros(3, mj.nv)
        turning[:, chain] = pose.cdof[chain, :3].T
        jacobians = pose.jacobian(body, centre_of_mass(pose, body)), turning
        of_bodies[body] = [sum(map(response, jacobian)) / 3 for jacobian in jacobians]
    for dofs in (dofs for joint in joints_of(mj) for dofs in joint.dof_groups):
        of_dofs[dofs] = sum(of_dofs[dofs]) / len(of_dofs[dofs])
    for body in np.flatnonzero(mj.body_simple == _ONLY_SLIDES).tolist():  # MuJoCo's shortcut
        inverse_mass = 1 / model["body_mass"][body]
        of_bodies[body] = inverse_mass, 0.0
        of_dofs[model.chains[body]] = inverse_mass
    return of_dofs, of_bodies


def derive_constants(model: SymbolicModel) -> None:
    """Where nothing that bears on them is shifted, still round them as `InverseWeights` would."""
    model["dof_invweight0"], model["body_invweight0"] = _inverse_weights(model)


class InverseWeights:
    """Adds `dof_invweight0` and `body_invweight0` to shifted fields, where those bear on them."""

    def __init__(self, mj: mujoco.MjModel, pattern: Pattern, dtype: np.dtype) -> None:
        #: Of the fields that it adds.
        self.pattern: Pattern = {}
        if _SOURCES.isdisjoint(pattern):
            return
        moving = np.repeat(mj.body_weldid[:, None] > 0, 2, axis=1)
        self.pattern = {"dof_invweight0": np.ones(mj.nv, bool), "body_invweight0": moving}
        model = SymbolicModel(mj, pattern, dtype, rounds_as_shifted=True)
        self._compute = as_function(model.graph, *_inverse_weights(model))

    def __call__(self, params: Params) -> Params:
        if not self.pattern:
            return params
        return params | dict(zip(self.pattern, self._compute(params), strict=True))
