"""Dynamics without constraints: inertia, gravity, velocity terms, fluids, springs, dampers and motors."""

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
from rbench_jax.physics.fast.graph import Vector, absolute, clip, maximum, sqrt, vector
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.model import SymbolicModel

_LEAST_MOMENT = 1e-15  # MuJoCo's mjMINVAL


def centre_of_mass(pose: Pose, body: int) -> Vector:
    return pose.place(body, pose.model["body_ipos"][body])


def _principal_axes(pose: Pose, body: int) -> np.ndarray:
    return pose.xmat[body] @ quaternion_rotation(pose.model["body_iquat"][body])


def _rotational_inertia(pose: Pose, body: int) -> np.ndarray:
    axes = _principal_axes(pose, body)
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
        for _, kind, _, dof in model.joints(body):
            # A free joint's three axes of rotation turn together, so none carries the others.
            for dofs in (slice(dof, dof + 3), slice(dof + 3, dof + 6)) if kind == "free" else (slice(dof, dof + 1),):
                added = qvel[dofs] @ pose.cdof[dofs]
                acceleration[body] += motion_cross(velocity[body], added)
                velocity[body] += added
        centre, inertia, spin = centre_of_mass(pose, body), _rotational_inertia(pose, body), velocity[body, :3]
        centre_acceleration = at_point(acceleration[body], centre) + cross(spin, at_point(velocity[body], centre))
        wrenches[body] = wrench(model[APPLIED_FORCE][body, :3] - centre_acceleration * model["body_mass"][body], centre)
        wrenches[body, :3] -= inertia @ acceleration[body, :3] + cross(spin, inertia @ spin)
        if (mj.opt.density or mj.opt.viscosity) and mj.body_mass[body]:
            wrenches[body] += _fluid_wrench(pose, body, velocity[body])
    return wrenches


def _fluid_wrench(pose: Pose, body: int, velocity: Vector) -> Vector:
    """Drag and viscous resistance on the box that has the body's inertia."""
    model, centre, axes = pose.model, centre_of_mass(pose, body), _principal_axes(pose, body)
    moments, density, viscosity = model["body_inertia"][body], model.mj.opt.density, model.mj.opt.viscosity
    half = vector(
        sqrt(1.5 * maximum(moments.sum() - 2 * own, _LEAST_MOMENT) / model["body_mass"][body]) for own in moments
    )
    second, third, radius = np.roll(half, -1), np.roll(half, -2), half.sum() / 3
    speed, spin = (at_point(velocity, centre) - model["opt.wind"]) @ axes, velocity[:3] @ axes
    force = -speed * (2 * density * second * third * vector(map(absolute, speed)) + 6 * np.pi * viscosity * radius)
    swept = half * (second * second * second * second + third * third * third * third)
    torque = -spin * (
        density / 2 * swept * vector(map(absolute, spin)) + 8 * np.pi * viscosity * radius * radius * radius
    )
    return wrench(axes @ force, centre) + np.concatenate([axes @ torque, zeros(3)])


def passive_forces(model: SymbolicModel, qpos: Vector, qvel: Vector) -> Vector:
    forces = -qvel * model["dof_damping"]
    for joint, _, address, dof in model.all_joints:
        forces[dof] += (model["qpos_spring"][address] - qpos[address]) * model["jnt_stiffness"][joint]
    return forces


def motor_forces(model: SymbolicModel, ctrl: Vector) -> Vector:
    mj, forces = model.mj, zeros(model.mj.nv)
    for motor, command in enumerate(ctrl):
        clamped = clip(command, *model["actuator_ctrlrange"][motor]) if mj.actuator_ctrllimited[motor] else command
        gain = model["actuator_gear"][motor, 0] * model["actuator_gainprm"][motor, 0]
        forces[mj.jnt_dofadr[mj.actuator_trnid[motor, 0]]] += gain * clamped
    return forces
