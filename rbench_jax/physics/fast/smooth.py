"""Dynamics without constraints: inertia, gravity, velocity terms and fluids."""

from typing import NamedTuple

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
from rbench_jax.physics.fast.kinematics import Pose, centre_of_mass
from rbench_jax.physics.fast.passive import gravity, has_passive_forces
from rbench_jax.symbolic import Vector, absolute, maximum, sqrt, vector

_LEAST_MOMENT = 1e-15  # MuJoCo's mjMINVAL


class Motion(NamedTuple):
    """Each body's spatial velocity and acceleration.

    The world accelerates upwards in place of gravity, as it does in `cacc`.
    """

    velocity: np.ndarray
    acceleration: np.ndarray

    def point_acceleration(self, body: int, point: Vector) -> Vector:
        """Of the part of the body that is now at `point`."""
        turning = cross(self.velocity[body, :3], at_point(self.velocity[body], point))
        return at_point(self.acceleration[body], point) + turning


def _principal_axes(pose: Pose, body: int) -> np.ndarray:
    return pose.xmat[body] @ quaternion_rotation(pose.model["body_iquat"][body])


def _rotational_inertia(pose: Pose, body: int) -> np.ndarray:
    axes = _principal_axes(pose, body)
    return symmetric((axes * pose.model["body_inertia"][body]) @ axes.T)


def spatial_inertia(pose: Pose, body: int, point: Vector) -> np.ndarray:
    """A body's 6 x 6 inertia about `point`."""
    mass = IDENTITY * pose.model["body_mass"][body]
    inertia = point_inertia(mass, centre_of_mass(pose, body) - point)
    inertia[:3, :3] += _rotational_inertia(pose, body)
    return inertia


def body_inertias(pose: Pose) -> np.ndarray:
    """Each body's spatial inertia about the origin."""
    inertias = zeros(pose.model.mj.nbody, 6, 6)
    for body in range(1, len(inertias)):
        inertias[body] = spatial_inertia(pose, body, zeros(3))
    return inertias


def body_motions(pose: Pose, qvel: Vector) -> Motion:
    """`mj_comVel`, and the accelerations of `mj_rne` at zero qacc."""
    mj = pose.model.mj
    velocity = zeros(mj.nbody, 6)
    acceleration = zeros(mj.nbody, 6)
    acceleration[0, 3:] = -gravity(pose.model)
    for body in range(1, mj.nbody):
        velocity[body] = velocity[mj.body_parentid[body]]
        acceleration[body] = acceleration[mj.body_parentid[body]]
        for dofs in (dofs for joint in joints_of(mj, body) for dofs in joint.dof_groups):
            added = qvel[dofs] @ pose.cdof[dofs]
            acceleration[body] += motion_cross(velocity[body], added)
            velocity[body] += added
    return Motion(velocity, acceleration)


def body_wrenches(pose: Pose, motion: Motion) -> np.ndarray:
    """The forward pass of `mj_rne`, negated, with pushes and fluid forces.

    Each body gets f = push - m a - (I alpha + ω x I ω), where a and alpha are its accelerations.
    """
    model = pose.model
    mj = model.mj
    is_in_fluid = (mj.opt.density or mj.opt.viscosity) and has_passive_forces(mj)
    wrenches = zeros(mj.nbody, 6)
    for body in range(1, mj.nbody):
        centre = centre_of_mass(pose, body)
        inertia = _rotational_inertia(pose, body)
        spin = motion.velocity[body, :3]
        linear = motion.point_acceleration(body, centre)
        force = model[APPLIED_FORCE][body, :3] - linear * model["body_mass"][body]
        wrenches[body] = wrench(force, centre)
        wrenches[body, :3] -= inertia @ motion.acceleration[body, :3] + cross(spin, inertia @ spin)
        if is_in_fluid and mj.body_mass[body]:
            wrenches[body] += _fluid_wrench(pose, body, motion.velocity[body])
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
