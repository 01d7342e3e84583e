"""The rows of `mj_makeConstraint` that are not contacts. Their directions are in joint space."""

from collections.abc import Callable, Iterator

import mujoco
import numpy as np

from rbench_jax.physics.fast.algebra import constant, direction_and_length, rotation_vector, zeros
from rbench_jax.physics.fast.equalities import equality_rows
from rbench_jax.physics.fast.flags import is_enabled
from rbench_jax.physics.fast.joints import Ball, Free, joints_of
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.row import Row
from rbench_jax.physics.fast.softness import Softness, one_sided, softness
from rbench_jax.physics.fast.tendons import Coordinate, joint_coordinate, tendon_coordinate
from rbench_jax.symbolic import Scalar, Vector, is_zero, less, maximum, minimum, where

RowKind = Callable[[Pose, Vector, Vector], Iterator[Row]]


def _rubbing(direction: Vector, friction: Scalar, soft: Softness, qvel: Vector) -> Row:
    weight = where(less(0.0, friction), soft.weight, 0.0)
    return Row(direction, weight, soft.target(direction @ qvel), dry_friction=friction)


def _joint_friction_rows(pose: Pose, _qpos: Vector, qvel: Vector) -> Iterator[Row]:
    model = pose.model
    units = constant(np.eye(model.mj.nv))
    for dof, friction in enumerate(model["dof_frictionloss"]):
        if not is_zero(friction):
            solref = model["dof_solref"][dof]
            solimp = model["dof_solimp"][dof]
            soft = softness(model, solref, solimp, 0.0, model["dof_invweight0"][dof])
            yield _rubbing(units[dof], friction, soft, qvel)


def _tendon_friction_rows(pose: Pose, _qpos: Vector, qvel: Vector) -> Iterator[Row]:
    model = pose.model
    for tendon, friction in enumerate(model["tendon_frictionloss"]):
        if not is_zero(friction):
            solref = model["tendon_solref_fri"][tendon]
            solimp = model["tendon_solimp_fri"][tendon]
            soft = softness(model, solref, solimp, 0.0, model["tendon_invweight0"][tendon])
            yield _rubbing(tendon_coordinate(pose, tendon).jacobian, friction, soft, qvel)


def _to_nearer_limit(coordinate: Coordinate, limits: Vector) -> Coordinate:
    """How far inside its range a length is. One row then serves both limits."""
    above = coordinate.length - limits[0]
    below = limits[1] - coordinate.length
    inwards = where(less(above, below), 1.0, -1.0)
    return Coordinate(minimum(above, below), coordinate.jacobian * inwards)


def _to_cone(pose: Pose, joint: Ball) -> Coordinate:
    """How much further a ball joint may turn."""
    axis, angle = direction_and_length(rotation_vector(pose.qpos[joint.qpos]))
    jacobian = zeros(pose.model.mj.nv)
    jacobian[joint.dofs] = -axis
    return Coordinate(maximum(*pose.model["jnt_range"][joint.number]) - angle, jacobian)


def _joint_limit_rows(pose: Pose, _qpos: Vector, qvel: Vector) -> Iterator[Row]:
    model = pose.model
    for joint in joints_of(model.mj):
        if not model.mj.jnt_limited[joint.number] or isinstance(joint, Free):
            continue
        if isinstance(joint, Ball):
            room = _to_cone(pose, joint)
        else:
            position = joint_coordinate(pose, joint.number)
            room = _to_nearer_limit(position, model["jnt_range"][joint.number])
        gap = room.length - model["jnt_margin"][joint.number]
        solref = model["jnt_solref"][joint.number]
        solimp = model["jnt_solimp"][joint.number]
        soft = one_sided(model, solref, solimp, gap, model["dof_invweight0"][joint.dof])
        yield Row(room.jacobian, soft.weight, soft.target(room.jacobian @ qvel))


def _tendon_limit_rows(pose: Pose, _qpos: Vector, qvel: Vector) -> Iterator[Row]:
    model = pose.model
    for tendon in np.flatnonzero(model.mj.tendon_limited).tolist():
        room = _to_nearer_limit(tendon_coordinate(pose, tendon), model["tendon_range"][tendon])
        gap = room.length - model["tendon_margin"][tendon]
        solref = model["tendon_solref_lim"][tendon]
        solimp = model["tendon_solimp_lim"][tendon]
        soft = one_sided(model, solref, solimp, gap, model["tendon_invweight0"][tendon])
        yield Row(room.jacobian, soft.weight, soft.target(room.jacobian @ qvel))


def _under_flag(flag: str, kind: RowKind) -> RowKind:
    def rows(pose: Pose, qpos: Vector, qvel: Vector) -> Iterator[Row]:
        if is_enabled(pose.model.mj, "constraint", flag):
            yield from kind(pose, qpos, qvel)

    return rows


#: The kinds of row in joint space, each from the pose, qpos and qvel.
JOINT_ROWS: dict[str, RowKind] = {
    "equality": _under_flag("equality", equality_rows),
    "joint friction": _under_flag("frictionloss", _joint_friction_rows),
    "tendon friction": _under_flag("frictionloss", _tendon_friction_rows),
    "joint limit": _under_flag("limit", _joint_limit_rows),
    "tendon limit": _under_flag("limit", _tendon_limit_rows),
}


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """Limits that need two rows at once."""
    has_two_limits = mj.jnt_limited.astype(bool) & (mj.jnt_type != mujoco.mjtJoint.mjJNT_BALL)
    if (has_two_limits & (np.ptp(mj.jnt_range, axis=1) < 2 * mj.jnt_margin)).any():
        yield "joint margins that overlap"
    is_narrow = np.ptp(mj.tendon_range, axis=1) < 2 * mj.tendon_margin
    if (mj.tendon_limited.astype(bool) & is_narrow).any():
        yield "tendon margins that overlap"
