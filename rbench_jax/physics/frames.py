"""A body's place in the world as a function of qpos, for statistics on any engine."""

from collections.abc import Callable

import mujoco
import numpy as np
from jax import Array

from rbench_jax.physics.engine import Params, Pattern
from rbench_jax.physics.fast.kinematics import kinematics
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.symbolic import as_function


def body_frame(
    mj: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, body: int
) -> Callable[[Params, Array], Array]:
    """From shifted fields and qpos to lanes x 7: the body's xpos, then its xquat."""
    model = SymbolicModel(mj, pattern, dtype)
    qpos = model.inputs("qpos", mj.qpos0)
    pose = kinematics(model, qpos)
    frame = np.concatenate([pose.origin + pose.xpos[body], pose.orientation(body)])
    compute = as_function(model.graph, frame)
    return lambda params, qpos: compute(params | {"qpos": qpos})[0]
