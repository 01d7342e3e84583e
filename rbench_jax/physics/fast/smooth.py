"""Dynamics without constraints: inertia, gravity, velocity terms, fluids and springs."""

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
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.symbolic import Vector, absolute, maximum, sqrt, vector

_LEAST_MOMENT = 1e-15  # MuJoCo's mjMINVAL


def centre_of_mass(pose: Pose, body: int) -> Vector:
    """`xipos`, relative to the origin."""
    return pose.place(body, pose.model["body_ipos"][body])


def _principal_axes(pose: Pose, body: int) -> np.ndarray:
    return pose.xmat[body] @ quaternion_rotation(pose.model["body_iquat"][body])


def _rotational_inertia(pose: Pose, body: int) -> np.ndarray:
    axes = _principal_axes(pose, body)
    return symmetric((axes * pose.model["body_inertia"][body]) @ axes.T)


def body_inertias(pose: Pose) -> np.ndarray:
    """`cinert`: each body's spatial inertia about the origin."""
    inertias = zeros(pose.model.mj.nbody, 6, 6)
    for body in range(1, len(inertias)):
        mass = IDENTITY * pose.model["body_mass"][body]
        inertias[body] = point_inertia(mass, centre_of_mass(pose, body))
        inertias[body, :3, :3] += _rotational_inertia(pose, body)
    return inertias


def body_wrenches(pose: Pose, qvel: Vector) -> np.ndarray:
    """The forward pass of `mj_rne`, negated, with pushes and fluid forces.

    Each body gets f = push - m a - (I alpha + ω x I ω), where a and alpha are its accelerations at
    zero qacc, and the world accelerates upwards in place of gravity.
    """
    model = pose.model
    mj = model.mj
    velocity = zeros(mj.nbody, 6)
    acceleration = zeros(mj.nbody, 6)
    wrenches = zeros(mj.nbody, 6)
    acceleration[0, 3:] = -model["opt.gravity"]
    for body in range(1, mj.nbody):
        velocity[body] = velocity[mj.body_parentid[body]]
        acceleration[body] = acceleration[mj.body_parentid[body]]
        for dofs in (dofs for joint in joints_of(mj, body) for dofs in joint.dof_groups):
            added = qvel[dofs] @ pose.cdof[dofs]
            acceleration[body] += motion_cross(velocity[body], added)
            velocity[body] += added
        centre = centre_of_mass(pose, body)
        inertia = _rotational_inertia(pose, body)
        spin = velocity[body, :3]
        linear = at_point(acceleration[body], centre)
        linear += cross(spin, at_point(velocity[body], centre))
        force = model[APPLIED_FORCE][body, :3] - linear * model["body_mass"][body]
        wrenches[body] = wrench(force, centre)
        wrenches[body, :3] -= inertia @ acceleration[body, :3] + cross(spin, inertia @ spin)
        if (mj.opt.density or mj.opt.viscosity) and mj.body_mass[body]:
            wrenches[body] += _fluid_wrench(pose, body, velocity[body])
    return wrenches


def _fluid_wrench(pose: Pose, body: int, velocity: Vector) -> Vector:
    """`mj_inertiaBoxFluidModel`: quadratic drag and Stokes resistance on a box of that inertia."""
    model = pose.model
    density = model.mj.opt.density
    viscosity = model.mj.opt.viscosity
    centre = centre_of_mass(pose, body)
    axes = _principal_axes(pose, body)
    moments = model["body_inertia"][body]
    half = vector(
        sqrt(1.5 * maximum(moments.sum() - 2 * moment, _LEAST_MOMENT) / model["body_mass"][body])
        for moment in moments
    )
    second = np.roll(half, -1)
    third = np.roll(half, -2)
    radius = half.sum() / 3
    speed = (at_point(velocity, centre) - model["opt.wind"]) @ axes
    spin = velocity[:3] @ axes
    drag = 2 * density * second * third * vector(map(absolute, speed))
    force = -speed * (drag + 6 * np.pi * viscosity * radius)
    swept = half * (second * second * second * second + third * third * third * third)
    angular_drag = density / 2 * swept * vector(map(absolute, spin))
    torque = -spin * (angular_drag + 8 * np.pi * viscosity * radius * radius * radius)
    return wrench(axes @ force, centre) + np.concatenate([axes @ torque, zeros(3)])


def passive_forces(model: SymbolicModel, qpos: Vector, qvel: Vector) -> Vector:
    """The joints' part of `mj_passive`: stiffness x (qpos_spring - qpos) - damping x qvel."""
    forces = -qvel * model["dof_damping"]
    for joint in joints_of(model.mj):
        stretch = model["qpos_spring"][joint.address] - qpos[joint.address]
        forces[joint.dof] += stretch * model["jnt_stiffness"][joint.number]
    return forces
