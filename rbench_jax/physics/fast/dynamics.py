"""All of `mj_forward` that comes before the constraint solver."""

from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast import smooth
from rbench_jax.physics.fast.actuators import Actuation, actuate
from rbench_jax.physics.fast.constraint import make_constraints
from rbench_jax.physics.fast.kinematics import Pose, kinematics
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.passive import passive_forces
from rbench_jax.physics.fast.solver import Problem
from rbench_jax.symbolic import Vector


class Dynamics(NamedTuple):
    """The solver's problem, with what the integrators and the readings need besides."""

    problem: Problem
    pose: Pose
    qvel: Vector
    motion: smooth.Motion
    actuation: Actuation


def split_state(model: SymbolicModel, state: Vector) -> list[Vector]:
    """qpos, qvel and act."""
    return np.split(state, [model.mj.nq, model.mj.nq + model.mj.nv])


def make_dynamics(model: SymbolicModel, state: Vector, ctrl: Vector) -> Dynamics:
    """`state` is qpos, qvel and act, joined."""
    qpos, qvel, act = split_state(model, state)
    pose = kinematics(model, qpos)
    actuation = actuate(pose, qvel, act, ctrl)
    joint_forces = actuation.joint_forces + passive_forces(pose, qvel)
    constraints = make_constraints(pose, qpos, qvel)
    inertias = smooth.body_inertias(pose)
    motion = smooth.body_motions(pose, qvel)
    wrenches = smooth.body_wrenches(pose, motion)
    problem = Problem(pose, inertias, wrenches, joint_forces, constraints)
    return Dynamics(problem, pose, qvel, motion, actuation)
