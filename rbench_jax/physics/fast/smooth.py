"""Dynamics without constraints: inertia, gravity, velocity terms, springs, dampers and motors."""

import numpy as np

from rbench_jax.physics.engine import APPLIED_FORCE
from rbench_jax.physics.fast.algebra import (
    IDENTITY,
    at_point,
    cross,
    motion_cross,
    point_inertia,
    quaternion_rotation,
    symmetric,
    wrench,
    zeros,
)
from rbench_jax.physics.fast.graph import Vector, clip
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.model import SymbolicModel


def centre_of_mass(pose: Pose, body: int) -> Vector:
    return pose.place(body, pose.model["body_ipos"][body])


def _rotational_inertia(pose: Pose, body: int) -> np.ndarray:
    axes = pose.xmat[body] @ quaternion_rotation(pose.model["body_iquat"][body])
    return symmetric((axes * pose.model["body_inertia"][body]) @ axes.T)


def body_inertias(pose: Pose) -> np.ndarray:
    inertias = zeros(pose.model.mj.nbody, 6, 6)
    for body in range(1, len(inertias)):
        inertias[body] = point_inertia(IDENTITY * pose.model["body_mass"][body], centre_of_mass(pose, body))
        inertias[body, :3, :3] += _rotational_inertia(pose, body)
    return inertias


def body_wrenches(pose: Pose, qvel: Vector) -> np.ndarray:
    """Gravity and pushes, less what each body needs to follow the joints at constant velocity."""
    model, mj = pose.model, pose.model.mj
    velocity, acceleration, wrenches = zeros(mj.nbody, 6), zeros(mj.nbody, 6), zeros(mj.nbody, 6)
    acceleration[0, 3:] = -model["opt.gravity"]
    for body in range(1, mj.nbody):
        parent = mj.body_parentid[body]
        velocity[body], acceleration[body] = velocity[parent], acceleration[parent]
        for dof in model.chains[body][len(model.chains[parent]) :]:
            added = pose.cdof[dof] * qvel[dof]
            acceleration[body] += motion_cross(velocity[body], added)
            velocity[body] += added
        centre, inertia, spin = centre_of_mass(pose, body), _rotational_inertia(pose, body), velocity[body, :3]
        centre_acceleration = at_point(acceleration[body], centre) + cross(spin, at_point(velocity[body], centre))
        wrenches[body] = wrench(model[APPLIED_FORCE][body, :3] - centre_acceleration * model["body_mass"][body], centre)
        wrenches[body, :3] -= inertia @ acceleration[body, :3] + cross(spin, inertia @ spin)
    return wrenches


def passive_forces(model: SymbolicModel, qpos: Vector, qvel: Vector) -> Vector:
    return (model["qpos_spring"] - qpos) * model["jnt_stiffness"] - qvel * model["dof_damping"]


def motor_forces(model: SymbolicModel, ctrl: Vector) -> Vector:
    mj, forces = model.mj, zeros(model.mj.nv)
    for motor, command in enumerate(ctrl):
        clamped = clip(command, *model["actuator_ctrlrange"][motor]) if mj.actuator_ctrllimited[motor] else command
        gain = model["actuator_gear"][motor, 0] * model["actuator_gainprm"][motor, 0]
        forces[mj.actuator_trnid[motor, 0]] += gain * clamped
    return forces
