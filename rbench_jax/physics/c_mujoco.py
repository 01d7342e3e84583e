"""The mujoco engine: C MuJoCo in float64, called from the compiled program through `mujoco.batch`."""

import threading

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

    def __init__(self, model: mujoco.MjModel, pattern: Pattern, platform: str, dtype: np.dtype) -> None:
        super().__init__(model, pattern, platform, dtype)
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
        # The callback may run on a thread where JAX's 64-bit mode is off, so floats cross as raw words.
        def to_words(array: Array) -> Array:
            return lax.bitcast_convert_type(array[..., None], jnp.uint32)

        words = jax.tree.map(to_words, (params, state, ctrl))
        shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), words[1])
        stepped = jax.pure_callback(
            self._step_words, shapes, words, substeps.astype(jnp.int32), vmap_method="sequential"
        )
        end = jax.tree.map(
            lambda new, old: lax.bitcast_convert_type(new, self.dtype).reshape(old.shape), stepped, state
        )
        return end, jnp.zeros(len(ctrl), self.dtype)

    def _step_words(self, words: tuple[Params, Physics, Array], substeps: Array) -> Physics:
        trailing = (1,) if self.dtype == np.float32 else (1, 2)

        def from_words(array: Array) -> np.ndarray:
            return np.asarray(array).view(self.dtype).reshape(array.shape[: -len(trailing)])

        params, state, ctrl = jax.tree.map(from_words, words)
        with self._lock:
            end = self._step_batch(params, state, ctrl, np.asarray(substeps))
        return Physics(
            *(part.astype(self.dtype, order="C").view(np.uint32).reshape(*part.shape, *trailing) for part in end)
        )

    def _step_batch(self, params: Params, state: Physics, ctrl: np.ndarray, substeps: np.ndarray) -> list[np.ndarray]:
        lanes = len(ctrl)
        if lanes not in self._batches:
            self._batches[lanes] = Batch(self.model, nsim=lanes)
        batch = self._batches[lanes]
        edited = np.zeros(lanes, bool)
        for field, values in params.items():
            if field == APPLIED_FORCE:
                batch.xfrc_applied = values
            else:
                current = batch.expand(field)
                edited |= (current != values).reshape(lanes, -1).any(axis=1)
                current[:] = values
        batch.warning[:] = 0
        failed = np.zeros(lanes, bool)
        if edited.any():
            batch.set_const(np.flatnonzero(edited))
        batch.qpos, batch.qvel, batch.ctrl = state.qpos, state.qvel, ctrl
        batch.qacc_warmstart, batch.act = np.split(np.asarray(state.warm_start), [self.model.nv], axis=1)
        for count in np.unique(substeps[substeps > 0]):
            try:
                batch.step(np.flatnonzero(substeps == count), int(count))
            except SimulationError as error:
                failed[error.ids] = True
        # On a blow-up C resets the state and carries on, which would pass for a valid episode.
        failed |= batch.warning[:, _BLOW_UPS].reshape(lanes, -1).any(axis=1)
        return [np.where(failed[:, None], np.nan, batch.qpos), batch.qvel, np.hstack([batch.qacc_warmstart, batch.act])]
