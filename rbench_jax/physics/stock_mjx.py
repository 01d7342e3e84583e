"""The mjx engine: stock `mjx.step` on the shifted `mjx.Model`."""

import contextlib
import copy
import io

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array, lax

from rbench_jax.physics.engine import APPLIED_FORCE, Engine, Params, Pattern, Physics
from rbench_jax.physics.fast.constants import InverseWeights
from rbench_jax.physics.fast.support import tree_gaps

with contextlib.redirect_stdout(io.StringIO()):  # MJX reports on its optional Warp backend, which is not used here
    from mujoco import mjx


class MjxEngine(Engine):
    name = "mjx"

    def __init__(self, model: mujoco.MjModel, pattern: Pattern, platform: str, dtype: np.dtype) -> None:
        super().__init__(model, pattern, platform, dtype)
        self.warm_start_size = model.nv
        self._inverse_weights = InverseWeights(model, pattern, platform, dtype)
        template = copy.copy(model)
        if "dof_frictionloss" in pattern:  # MJX allots friction rows by the values that it is given here
            template.dof_frictionloss[pattern["dof_frictionloss"]] = 1
        with jax.ensure_compile_time_eval():  # an engine may be built while a program is being traced
            self._model, self._data = mjx.put_model(template, impl="jax"), mjx.make_data(template, impl="jax")

    @staticmethod
    def lacks(model: mujoco.MjModel) -> list[str]:
        try:
            mjx.put_model(model, impl="jax")
        except NotImplementedError as error:
            return [f"what MJX refuses ({error})"]
        # MJX has no `set_const`, so it is limited to the models whose constants the fast engine can derive.
        return tree_gaps(model) + ["actuators with internal state"] * bool(model.na)

    def set_const(self, params: Params) -> Params:
        return self._inverse_weights(params)

    def step(self, params: Params, state: Physics, ctrl: Array, substeps: Array) -> tuple[Physics, Array]:
        with jax.default_matmul_precision("highest"):
            return jax.vmap(self._step_lane)(params, state, ctrl, substeps), jnp.zeros(len(ctrl), self.dtype)

    def _step_lane(self, params: Params, state: Physics, ctrl: Array, substeps: Array) -> Physics:
        model = self._model.tree_replace({field: value for field, value in params.items() if field != APPLIED_FORCE})
        held = self._data.replace(ctrl=ctrl, xfrc_applied=params.get(APPLIED_FORCE, self._data.xfrc_applied))

        def substep(_: Array, now: Physics) -> Physics:
            data = mjx.step(model, held.replace(qpos=now.qpos, qvel=now.qvel, qacc_warmstart=now.warm_start))
            return Physics(data.qpos, data.qvel, data.qacc_warmstart)

        return lax.fori_loop(0, substeps, substep, state)
