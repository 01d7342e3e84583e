"""The rows of `mj_makeConstraint` that are not contacts. Their directions are in joint space."""

from collections.abc import Callable, Iterator

import mujoco
import numpy as np

from rbench_jax.physics.fast.algebra import constant
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.row import Row
from rbench_jax.physics.fast.softness import one_sided, softness
from rbench_jax.symbolic import Vector, is_zero, less, minimum, where


def _friction_loss_rows(pose: Pose, _qpos: Vector, qvel: Vector) -> Iterator[Row]:
    model = pose.model
    units = constant(np.eye(model.mj.nv))
    for dof, friction in enumerate(model["dof_frictionloss"]):
        if not is_zero(friction):
            solref = model["dof_solref"][dof]
            solimp = model["dof_solimp"][dof]
            soft = softness(model, solref, solimp, 0.0, model["dof_invweight0"][dof])
            weight = where(less(0.0, friction), soft.weight, 0.0)
            yield Row(units[dof], weight, soft.target(qvel[dof]), friction)


def _limit_rows(pose: Pose, qpos: Vector, qvel: Vector) -> Iterator[Row]:
    """One row a joint, for whichever limit is nearer."""
    model = pose.model
    units = constant(np.eye(model.mj.nv))
    for joint in joints_of(model.mj):
        if model.mj.jnt_limited[joint.number]:
            low, high = model["jnt_range"][joint.number]
            above = qpos[joint.address] - low
            below = high - qpos[joint.address]
            inwards = where(less(above, below), 1.0, -1.0)
            gap = minimum(above, below) - model["jnt_margin"][joint.number]
            solref = model["jnt_solref"][joint.number]
            solimp = model["jnt_solimp"][joint.number]
            soft = one_sided(model, solref, solimp, gap, model["dof_invweight0"][joint.dof])
            direction = units[joint.dof] * inwards
            yield Row(direction, soft.weight, soft.target(qvel[joint.dof] * inwards))


#: The kinds of row in joint space, each from the pose, qpos and qvel.
JOINT_ROWS: dict[str, Callable[[Pose, Vector, Vector], Iterator[Row]]] = {
    "friction loss": _friction_loss_rows,
    "limit": _limit_rows,
}


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """Limits that need two rows at once."""
    if (mj.jnt_limited.astype(bool) & (np.ptp(mj.jnt_range, axis=1) < 2 * mj.jnt_margin)).any():
        yield "joint margins that overlap"
