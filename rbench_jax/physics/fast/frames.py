"""A body's place in the world as a function of qpos, for statistics on any engine."""

from collections.abc import Callable

import mujoco
import numpy as np
from jax import Array

from rbench_jax.physics.engine import Params, Pattern
from rbench_jax.physics.fast.algebra import axis_quaternion, constant, normalised, quaternion_product
from rbench_jax.physics.fast.graph import Vector
from rbench_jax.physics.fast.kernel import as_function
from rbench_jax.physics.fast.kinematics import kinematics
from rbench_jax.physics.fast.model import SymbolicModel


def _orientation(model: SymbolicModel, qpos: Vector, body: int) -> Vector:
    """Composed as MuJoCo composes it, so that its sign is MuJoCo's too."""
    mj, quaternion = model.mj, model["body_quat"][body]
    if body:
        quaternion = quaternion_product(_orientation(model, qpos, mj.body_parentid[body]), quaternion)
    for joint, kind, address, _ in model.joints(body):
        if kind == "free":
            quaternion = normalised(qpos[address + 3 : address + 7])
        elif kind == "ball":
            quaternion = quaternion_product(quaternion, normalised(qpos[address : address + 4]))
        elif kind == "hinge":
            angle = qpos[address] - model["qpos0"][address]
            quaternion = quaternion_product(quaternion, axis_quaternion(model["jnt_axis"][joint], angle))
    return quaternion


def body_frame(mj: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, body: int) -> Callable[[Params, Array], Array]:
    """From shifted fields and qpos to lanes x 7: the body's xpos, then its xquat."""
    model = SymbolicModel(mj, pattern, dtype)
    mocap = mj.body_mocapid >= 0  # these stand where the reset put them, whatever is shifted after it
    model["body_pos"][mocap] = constant(mj.body_pos[mocap])
    qpos = model.inputs("qpos", mj.nq)
    pose = kinematics(model, qpos)
    frame = as_function([*(pose.origin + pose.xpos[body]), *_orientation(model, qpos, body)])
    return lambda params, qpos: frame(params | {"qpos": qpos})
