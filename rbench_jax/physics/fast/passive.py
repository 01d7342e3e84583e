"""The springs, dampers and gravity compensation of `mj_passive`. Fluids act on bodies instead."""

import mujoco

from rbench_jax.physics.fast.algebra import wrench, zeros
from rbench_jax.physics.fast.flags import is_enabled
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.kinematics import Pose, centre_of_mass
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.tendons import tendon_coordinate
from rbench_jax.symbolic import Vector, clip, is_zero


def has_passive_forces(mj: mujoco.MjModel) -> bool:
    """Disabling both springs and dampers also disables fluids and gravity compensation."""
    return is_enabled(mj, "spring") or is_enabled(mj, "damper")


def gravity(model: SymbolicModel) -> Vector:
    """`opt.gravity`, unless its flag is off."""
    return model["opt.gravity"] if is_enabled(model.mj, "gravity") else zeros(3)


def gravity_compensation(pose: Pose) -> Vector:
    """`qfrc_gravcomp`."""
    model = pose.model
    wrenches = zeros(model.mj.nbody, 6)
    for body, share in enumerate(model["body_gravcomp"]):
        if has_passive_forces(model.mj) and not is_zero(share):
            lift = -gravity(model) * (model["body_mass"][body] * share)
            wrenches[body] = wrench(lift, centre_of_mass(pose, body))
    return pose.joint_forces(wrenches)


def _spring_forces(pose: Pose) -> Vector:
    model = pose.model
    forces = zeros(model.mj.nv)
    for joint in joints_of(model.mj):
        stiffness = model["jnt_stiffness"][joint.number]
        if not is_zero(stiffness):
            stretch = joint.difference(pose.qpos[joint.qpos], model["qpos_spring"][joint.qpos])
            forces[joint.dofs] = -stretch * stiffness
    for tendon, stiffness in enumerate(model["tendon_stiffness"]):
        length, jacobian = tendon_coordinate(pose, tendon)
        rest = clip(length, *model["tendon_lengthspring"][tendon])
        forces += jacobian * (stiffness * (rest - length))
    return forces


def _damper_forces(pose: Pose, qvel: Vector) -> Vector:
    forces = -qvel * pose.model["dof_damping"]
    for tendon, damping in enumerate(pose.model["tendon_damping"]):
        jacobian = tendon_coordinate(pose, tendon).jacobian
        forces -= jacobian * (damping * (jacobian @ qvel))
    return forces


def passive_forces(pose: Pose, qvel: Vector) -> Vector:
    """`qfrc_passive`, but for fluids."""
    mj = pose.model.mj
    forces = gravity_compensation(pose)
    forces[mj.jnt_actgravcomp[mj.dof_jntid].astype(bool)] = 0.0  # the actuators apply these
    if is_enabled(mj, "damper"):
        forces += _damper_forces(pose, qvel)
    if is_enabled(mj, "spring"):
        forces += _spring_forces(pose)
    return forces
