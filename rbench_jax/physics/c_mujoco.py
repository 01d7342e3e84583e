"""The mujoco engine: C MuJoCo in float64, called from the compiled program through `mujoco.batch`."""

import copy
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array, lax
from mujoco.batch import Batch, SimulationError

from rbench_jax.physics.engine import APPLIED_FORCE, Engine, Params, Pattern, Physics

_BLOW_UPS = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]


class MujocoEngine(Engine):
    name = "mujoco"

    def __init__(self, model: mujoco.MjModel, pattern: Pattern, dtype: np.dtype) -> None:
        super().__init__(model, pattern, dtype)
        self.warm_start_size = model.nv + model.na
        self._batches: dict[int, Batch] = {}
        self._lock = threading.Lock()  # a batch has its own threads, and serves one call at a time

    @staticmethod
    def lacks(model: mujoco.MjModel) -> list[str]:
        # Lanes move between simulations, and carry no more state than `Physics` holds.
        present = {
            "actuator or sensor delays": model.nhistory,
            "plugins with state": model.npluginstate,
            "plasticity": model.nplastic,
        }
        return [feature for feature, found in present.items() if found]

    def set_const(self, params: Params) -> Params:
        return params  # C derives its own, whenever a simulation's fields change

    def step(self, params: Params, state: Physics, ctrl: Array, substeps: Array) -> tuple[Physics, Array]:
        end = self._on_host(self._step, state, params, state, ctrl, substeps.astype(self.dtype))
        return end, jnp.zeros(len(ctrl), self.dtype)

    def contact_forces(self, params: Params, state: Physics, ctrl: Array) -> Array:
        like = jnp.zeros((len(ctrl), self.model.nbody, self.model.nbody, 3), self.dtype)
        return self._on_host(self._contact_forces, like, params, state, ctrl)

    def _on_host(self, function: Callable[..., Any], like: Any, *args: Any) -> Any:
        """The callback may run on a thread where JAX's 64-bit mode is off, so floats cross as raw words."""

        def to_words(array: Array) -> Array:
            return lax.bitcast_convert_type(array, jnp.uint16)

        def call(*words: Any) -> Any:
            with self._lock:
                result = function(*jax.tree.map(lambda array: np.asarray(array).view(self.dtype)[..., 0], words))
            return jax.tree.map(lambda array: array.astype(self.dtype, order="C")[..., None].view(np.uint16), result)

        shapes = jax.eval_shape(lambda tree: jax.tree.map(to_words, tree), like)
        result = jax.pure_callback(call, shapes, *jax.tree.map(to_words, args), vmap_method="sequential")
        return jax.tree.map(lambda words: lax.bitcast_convert_type(words, self.dtype), result)

    def _loaded(self, params: Params, state: Physics, ctrl: np.ndarray) -> Batch:
        lanes = len(ctrl)
        if lanes not in self._batches:
            self._batches[lanes] = Batch(self.model, nsim=lanes)
        batch, edited = self._batches[lanes], np.zeros(lanes, bool)
        for field, values in params.items():
            if field == APPLIED_FORCE:
                batch.xfrc_applied = values
            else:
                current = batch.expand(field)
                edited |= (current != values).reshape(lanes, -1).any(axis=1)
                current[:] = values
        if edited.any():
            batch.set_const(np.flatnonzero(edited))
        batch.warning[:] = 0
        batch.qpos, batch.qvel, batch.ctrl = state.qpos, state.qvel, ctrl
        batch.qacc_warmstart, batch.act = np.split(state.warm_start, [self.model.nv], axis=1)
        return batch

    def _step(self, params: Params, state: Physics, ctrl: np.ndarray, substeps: np.ndarray) -> Physics:
        batch, failed = self._loaded(params, state, ctrl), np.zeros(len(ctrl), bool)
        for count in np.unique(substeps[substeps > 0]):
            try:
                batch.step(np.flatnonzero(substeps == count), int(count))
            except SimulationError as error:
                failed[error.ids] = True
        # On a blow-up C resets the state and carries on, which would pass for a valid episode.
        failed |= batch.warning[:, _BLOW_UPS].reshape(len(ctrl), -1).any(axis=1)
        return Physics(
            np.where(failed[:, None], np.nan, batch.qpos), batch.qvel, np.hstack([batch.qacc_warmstart, batch.act])
        )

    def _contact_forces(self, params: Params, state: Physics, ctrl: np.ndarray) -> np.ndarray:
        """A batch does not expose its contacts, so this takes the lanes one at a time."""
        batch, model, data, wrench = (
            self._loaded(params, state, ctrl),
            copy.copy(self.model),
            mujoco.MjData(self.model),
            np.zeros(6),
        )
        forces = np.zeros((len(ctrl), model.nbody, model.nbody, 3))
        for lane in np.flatnonzero(np.isfinite(np.hstack([state.qpos, state.qvel, ctrl])).all(axis=1)):
            batch.get_model(lane, model)
            mujoco.mj_setState(model, data, batch.state[lane], mujoco.mjtState.mjSTATE_INTEGRATION)
            mujoco.mj_forward(model, data)
            for number, contact in enumerate(data.contact):
                mujoco.mj_contactForce(model, data, number, wrench)
                first, second = model.geom_bodyid[contact.geom]
                forces[lane, second, first] += wrench[:3] @ contact.frame.reshape(3, 3)
        return forces - forces.swapaxes(1, 2)
