"""The mjx engine: stock `mjx.step` on the shifted `mjx.Model`."""

import contextlib
import copy
import io

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array, lax

from rbench_jax.physics.engine import APPLIED_FORCE, Params, Pattern, Physics
from rbench_jax.physics.in_jax import EngineInJax, doubt_of_range
from rbench_jax.symbolic import Graph, as_function

# MJX reports on its optional Warp backend, which is not used here.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src.support import contact_force

_NEGLIGIBLE_FRICTION = 1e-9


class MjxEngine(EngineInJax):
    """For comparison: it is slow, and differs from C on some models."""

    name = "mjx"

    def __init__(
        self, model: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, reads: tuple[str, ...] = ()
    ) -> None:
        super().__init__(model, pattern, dtype, reads)
        self.warm_start_size = model.nv
        template = copy.copy(model)
        if "dof_frictionloss" in pattern:  # MJX allots friction rows by these values
            template.dof_frictionloss[pattern["dof_frictionloss"]] = 1
        with jax.ensure_compile_time_eval():  # a program may be being traced
            self._model = mjx.put_model(template, impl="jax")
            self._data = mjx.make_data(template, impl="jax")
        graph = Graph(dtype)
        qpos = graph.inputs("qpos", np.ones(model.nq, bool))
        qvel = graph.inputs("qvel", np.ones(model.nv, bool))
        self._doubt = as_function(graph, np.array(doubt_of_range(model, dtype, qpos, qvel), object))

    @staticmethod
    def lacks(model: mujoco.MjModel, reads: tuple[str, ...] = ()) -> list[str]:
        try:
            mjx.put_model(model, impl="jax")
        except NotImplementedError as error:
            return [f"what MJX refuses ({error})"]
        present = {
            # MJX has no `set_const`, so only models whose constants we derive will do.
            "ball joints": (model.jnt_type == mujoco.mjtJoint.mjJNT_BALL).any(),
            "mocap bodies": model.nmocap,
            "tendons": model.ntendon,
            "actuators with internal state": model.na,
            f"{', '.join(reads)} as C leaves them after a step": reads,
        }
        return [feature for feature, found in present.items() if found]

    def step(
        self, params: Params, state: Physics, ctrl: Array, substeps: Array, most: int | None = None
    ) -> tuple[Physics, Array]:
        with jax.default_matmul_precision("highest"):
            after = jax.vmap(self._step_lane)(params, state, ctrl, substeps)
        (doubt,) = self._doubt({"qpos": after.qpos, "qvel": after.qvel})
        return after, doubt

    def contact_forces(self, params: Params, state: Physics, ctrl: Array) -> Array:
        def on_lane(params: Params, state: Physics, ctrl: Array) -> Array:
            model, data = self._lane(params, state, ctrl)
            data = mjx.forward(model, data)
            first, second = jnp.asarray(self.model.geom_bodyid)[data._impl.contact.geom.T]
            pushes = [contact_force(model, data, number, True)[:3] for number in range(len(first))]
            forces = jnp.zeros((self.model.nbody, self.model.nbody, 3), self.dtype)
            forces = forces.at[second, first].add(jnp.stack(pushes))
            return forces - forces.swapaxes(0, 1)

        with jax.default_matmul_precision("highest"):
            return jax.vmap(on_lane)(params, state, ctrl)

    def _lane(self, params: Params, state: Physics, ctrl: Array) -> tuple[mjx.Model, mjx.Data]:
        if "dof_frictionloss" in params:  # MJX would take a friction row of zero for a locked joint
            friction = jnp.maximum(params["dof_frictionloss"], _NEGLIGIBLE_FRICTION)
            params = params | {"dof_frictionloss": friction}
        fields = {field: value for field, value in params.items() if field != APPLIED_FORCE}
        model = self._model.tree_replace(fields)
        data = self._data.replace(
            qpos=state.qpos, qvel=state.qvel, qacc_warmstart=state.warm_start, ctrl=ctrl
        )
        return model, data.replace(xfrc_applied=params.get(APPLIED_FORCE, data.xfrc_applied))

    def _step_lane(self, params: Params, state: Physics, ctrl: Array, substeps: Array) -> Physics:
        def substep(_: Array, now: Physics) -> Physics:
            data = mjx.step(*self._lane(params, now, ctrl))
            return Physics(data.qpos, data.qvel, data.qacc_warmstart, now.readings)

        return lax.fori_loop(0, substeps, substep, state)
