"""The part of `mj_setConst` that the step reads: inverse weights at the reference pose.

They set how soft contacts and limits are, so they must follow any edit of masses or geometry.
"""

import mujoco
import numpy as np

from rbench_jax.physics.engine import Params, Pattern
from rbench_jax.physics.fast.algebra import Factored, constant, zeros
from rbench_jax.physics.fast.kernel import as_function
from rbench_jax.physics.fast.kinematics import kinematics
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.smooth import body_inertias, centre_of_mass

_ONLY_SLIDES = 2
_SOURCES = {"body_mass", "body_inertia", "body_pos", "body_ipos", "jnt_pos", "dof_armature"}


class InverseWeights:
    """Adds `dof_invweight0` and `body_invweight0` to shifted fields, where those bear on them."""

    def __init__(self, mj: mujoco.MjModel, pattern: Pattern, dtype: np.dtype) -> None:
        self.pattern: Pattern = {}
        if _SOURCES.isdisjoint(pattern):
            return
        self._nv = mj.nv
        moving = np.repeat(mj.body_weldid[:, None] > 0, 2, axis=1)
        self.pattern = {"dof_invweight0": np.ones(mj.nv, bool), "body_invweight0": moving}
        model = SymbolicModel(mj, pattern, dtype)
        pose = kinematics(model, model["qpos0"])
        response = Factored(pose.joint_inertia(body_inertias(pose))).response
        outputs = [response(unit) for unit in constant(np.eye(mj.nv))]
        for body, chain in enumerate(model.chains):
            turning = zeros(3, mj.nv)
            turning[:, chain] = pose.cdof[chain, :3].T
            for jacobian in (pose.jacobian(body, centre_of_mass(pose, body)), turning):
                outputs.append(sum(map(response, jacobian)) / 3)
        for _, kind, _, dof in model.all_joints:  # a free joint's axes share their weights
            for first in (dof, dof + 3) if kind == "free" else ():
                outputs[first : first + 3] = [sum(outputs[first : first + 3]) / 3] * 3
        for body in np.flatnonzero(mj.body_simple == _ONLY_SLIDES).tolist():  # MuJoCo takes a shortcut for these
            outputs[mj.nv + 2 * body : mj.nv + 2 * body + 2] = 1 / model["body_mass"][body], 0.0
            for dof in model.chains[body]:
                outputs[dof] = 1 / model["body_mass"][body]
        self._compute = as_function(outputs)

    def __call__(self, params: Params) -> Params:
        if not self.pattern:
            return params
        weights = self._compute(params)
        per_body = weights[:, self._nv :].reshape(len(weights), -1, 2)
        return params | {"dof_invweight0": weights[:, : self._nv], "body_invweight0": per_body}
