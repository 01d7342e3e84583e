"""A body's place in the world as a function of qpos, for statistics on any engine."""

from collections.abc import Callable

import mujoco
import numpy as np
from jax import Array

from rbench_jax.physics.engine import Params, Pattern
from rbench_jax.physics.fast.algebra import constant, quaternion_product
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.kinematics import kinematics
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.symbolic import Vector, as_function


def _orientation(model: SymbolicModel, qpos: Vector, body: int) -> Vector:
    """Composed as MuJoCo composes it, so that its sign is MuJoCo's too."""
    quaternion = model["body_quat"][body]
    if body:
        of_parent = _orientation(model, qpos, model.mj.body_parentid[body])
        quaternion = quaternion_product(of_parent, quaternion)
    for joint in joints_of(model.mj, body):
        quaternion = joint.orient(model, quaternion, qpos)
    return quaternion


def body_frame(
    mj: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, body: int
) -> Callable[[Params, Array], Array]:
    """From shifted fields and qpos to lanes x 7: the body's xpos, then its xquat."""
    model = SymbolicModel(mj, pattern, dtype)
    # A mocap body stands where the reset put it, whatever is shifted after that.
    mocap = mj.body_mocapid >= 0
    model["body_pos"][mocap] = constant(mj.body_pos[mocap])
    qpos = model.inputs("qpos", mj.qpos0)
    pose = kinematics(model, qpos)
    frame = np.concatenate([pose.origin + pose.xpos[body], _orientation(model, qpos, body)])
    compute = as_function(model.graph, frame)
    return lambda params, qpos: compute(params | {"qpos": qpos})[0]
