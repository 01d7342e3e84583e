"""`mj_fwdActuation`: force = gain x activation + bias, passed to the joints by a transmission."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast.activation import DYNAMICS, activation_rate, next_activation
from rbench_jax.physics.fast.algebra import zeros
from rbench_jax.physics.fast.flags import is_enabled
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.passive import gravity_compensation
from rbench_jax.physics.fast.transmissions import (
    TRANSMISSIONS,
    actuator_coordinate,
    actuator_dofs,
)
from rbench_jax.symbolic import Scalar, Vector, clip, less, vector, where

#: By `actuator_gaintype`: from `actuator_gainprm` to the coefficients of 1, length and velocity.
GAINS: dict[int, Callable[[Vector], Vector]] = {
    int(mujoco.mjtGain.mjGAIN_FIXED): lambda parameters: vector([parameters[0], 0.0, 0.0]),
    int(mujoco.mjtGain.mjGAIN_AFFINE): lambda parameters: parameters[:3],
}
#: By `actuator_biastype`: the same, from `actuator_biasprm`.
BIASES: dict[int, Callable[[Vector], Vector]] = {
    int(mujoco.mjtBias.mjBIAS_NONE): lambda _: zeros(3),
    int(mujoco.mjtBias.mjBIAS_AFFINE): lambda parameters: parameters[:3],
}


class Actuation(NamedTuple):
    """What the actuators do in one state."""

    forces: Vector  # `actuator_force`
    joint_forces: Vector  # `qfrc_actuator`
    act_dot: Vector
    #: How fast each force falls with its actuator's velocity. Zero where a limit holds it.
    damping: Vector


def _unless_saturated(damping: Scalar, force: Scalar, limits: Vector) -> Scalar:
    low, high = limits
    return where(less(low, force), where(less(force, high), damping, 0.0), 0.0)


def _drives(model: SymbolicModel, act: Vector, ctrl: Vector) -> tuple[Vector, Vector]:
    """What each actuator's gain multiplies, and `act_dot`."""
    mj = model.mj
    drives = ctrl.copy()
    act_dot = zeros(mj.na)
    for actuator, address in enumerate(mj.actuator_actadr):
        if mj.actuator_ctrllimited[actuator] and is_enabled(mj, "clampctrl"):
            drives[actuator] = clip(ctrl[actuator], *model["actuator_ctrlrange"][actuator])
        if address < 0:
            continue
        act_dot[address] = activation_rate(mj, actuator, drives[actuator], act[address])
        drives[actuator] = act[address]
        if mj.actuator_actearly[actuator]:
            change = act_dot[address] * mj.opt.timestep
            drives[actuator] = next_activation(model, actuator, act[address], change)
    return drives, act_dot


def actuate(pose: Pose, qvel: Vector, act: Vector, ctrl: Vector) -> Actuation:
    """Each force is held to its actuator's range, and then their sum to each joint's."""
    model = pose.model
    mj = model.mj
    forces = zeros(mj.nu)
    damping = zeros(mj.nu)
    if not is_enabled(mj, "actuation"):
        return Actuation(forces, zeros(mj.nv), zeros(mj.na), damping)
    drives, act_dot = _drives(model, act, ctrl)
    joint_forces = gravity_compensation(pose)
    joint_forces[~mj.jnt_actgravcomp[mj.dof_jntid].astype(bool)] = 0.0  # these are passive
    for actuator, drive in enumerate(drives):
        length, moment = actuator_coordinate(pose, actuator)
        gain = GAINS[mj.actuator_gaintype[actuator]](model["actuator_gainprm"][actuator])
        bias = BIASES[mj.actuator_biastype[actuator]](model["actuator_biasprm"][actuator])
        offset, per_length, per_velocity = gain * drive + bias
        forces[actuator] = offset + per_length * length + per_velocity * (moment @ qvel)
        damping[actuator] = -per_velocity
        if mj.actuator_forcelimited[actuator]:
            limits = model["actuator_forcerange"][actuator]
            damping[actuator] = _unless_saturated(damping[actuator], forces[actuator], limits)
            forces[actuator] = clip(forces[actuator], *limits)
        joint_forces += moment * forces[actuator]
    on_joint = mj.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    for joint in np.flatnonzero(mj.jnt_actfrclimited):
        dof = mj.jnt_dofadr[joint]
        limits = model["jnt_actfrcrange"][joint]
        for actuator in np.flatnonzero(on_joint & (mj.actuator_trnid[:, 0] == joint)).tolist():
            damping[actuator] = _unless_saturated(damping[actuator], joint_forces[dof], limits)
        joint_forces[dof] = clip(joint_forces[dof], *limits)
    return Actuation(forces, joint_forces, act_dot, damping)


def damped_dofs(mj: mujoco.MjModel) -> Iterator[tuple[int, list[int]]]:
    """Each actuator whose force depends on its velocity, with the dofs that it drives."""
    for actuator in range(mj.nactuator):
        gain = GAINS[mj.actuator_gaintype[actuator]](mj.actuator_gainprm[actuator])
        bias = BIASES[mj.actuator_biastype[actuator]](mj.actuator_biasprm[actuator])
        if gain[2] or bias[2]:
            yield actuator, actuator_dofs(mj, actuator)


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The fields whose types are not in the tables, and variants of those that are."""
    tables = {
        "actuator_trntype": TRANSMISSIONS.keys(),
        "actuator_dyntype": DYNAMICS.keys(),
        "actuator_gaintype": GAINS.keys(),
        "actuator_biastype": BIASES.keys(),
    }
    for field, known in tables.items():
        if not set(getattr(mj, field).tolist()) <= known:
            yield field
    has_dynamics = mj.actuator_dyntype != mujoco.mjtDyn.mjDYN_NONE
    counts = (mj.actuator_ctrlnum != 1, mj.actuator_outnum != 1, mj.actuator_actnum != has_dynamics)
    if np.any(counts):
        yield "actuators with several inputs, outputs or states"
    targets, references = mj.actuator_trnid.T
    if (references[mj.actuator_trntype == mujoco.mjtTrn.mjTRN_SITE] >= 0).any():
        yield "actuators with a refsite"
    on_joint = mj.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    is_servo = on_joint & (mj.actuator_biasprm[:, 1] != 0)
    if (mj.jnt_type[targets[is_servo]] == mujoco.mjtJoint.mjJNT_BALL).any():
        yield "position servos on ball joints"  # C wraps their set points
