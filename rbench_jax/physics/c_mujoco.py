"""The mujoco engine: C MuJoCo in float64, called from the compiled program through `mujoco.batch`."""

import contextlib
import copy
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array, lax
from mujoco.batch import Batch, SimulationError

from rbench_jax.physics.cores import cores
from rbench_jax.physics.engine import APPLIED_FORCE, Engine, Params, Pattern, Physics
from rbench_jax.physics.warnings import quiet_mujoco

# After the last two, C carries on without some of the contacts.
_BLOW_UPS = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_{name}"))
    for name in ("BADQPOS", "BADQVEL", "BADQACC", "CONTACTFULL", "CNSTRFULL")
]
_WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class MujocoEngine(Engine):
    name = "mujoco"

    def __init__(self, model: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, reads: tuple[str, ...] = ()) -> None:
        super().__init__(model, pattern, dtype, reads)
        self._scratch = [(copy.copy(model), mujoco.MjData(model)) for _ in range(cores())]
        self._threads = ThreadPoolExecutor(cores())
        self.warm_start_size = model.nv + model.na
        self._batches: dict[int, Batch] = {}
        self._lock = threading.Lock()  # a batch has its own threads, and serves one call at a time

    @staticmethod
    def lacks(model: mujoco.MjModel, reads: tuple[str, ...] = ()) -> list[str]:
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
        own = state._replace(readings={name: state.readings[name] for name in self.reads})
        end = self._on_host(self._step, own, params, state._replace(readings={}), ctrl, substeps.astype(self.dtype))
        return end._replace(readings=state.readings | end.readings), jnp.zeros(len(ctrl), self.dtype)

    def _read(self, params: Params, state: Physics, ctrl: Array) -> dict[str, Array]:
        like = {name: state.readings[name] for name in self.reads}
        return self._on_host(self._forward, like, params, state._replace(readings={}), ctrl)

    def contact_forces(self, params: Params, state: Physics, ctrl: Array) -> Array:
        like = jnp.zeros((len(ctrl), self.model.nbody, self.model.nbody, 3), self.dtype)
        return self._on_host(self._contact_forces, like, params, state._replace(readings={}), ctrl)

    def _on_host(self, function: Callable[..., Any], like: Any, *args: Any) -> Any:
        """The callback may run on a thread where JAX's 64-bit mode is off, so floats cross as raw words."""

        def to_words(array: Array) -> Array:
            return lax.bitcast_convert_type(array, jnp.uint16)

        def call(*words: Any) -> Any:
            with self._lock, quiet_mujoco():
                result = function(*jax.tree.map(lambda array: np.asarray(array).view(self.dtype)[..., 0], words))
            return jax.tree.map(lambda array: array.astype(self.dtype, order="C")[..., None].view(np.uint16), result)

        shapes = jax.eval_shape(lambda tree: jax.tree.map(to_words, tree), like)
        result = jax.pure_callback(call, shapes, *jax.tree.map(to_words, args), vmap_method="sequential")
        return jax.tree.map(lambda words: lax.bitcast_convert_type(words, self.dtype), result)

    def _loaded(self, params: Params, state: Physics, ctrl: np.ndarray) -> Batch:
        lanes = len(ctrl)
        if lanes not in self._batches:
            self._batches[lanes] = Batch(self.model, lanes, cores())
            self._readings(self._batches[lanes])  # a field is filled only by calls after it is bound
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

    def _readings(self, batch: Batch) -> dict[str, np.ndarray]:
        return {name: batch.bind(name) for name in self.reads}

    def _forward(self, params: Params, state: Physics, ctrl: np.ndarray) -> dict[str, np.ndarray]:
        batch = self._loaded(params, state, ctrl)
        with contextlib.suppress(SimulationError):  # the next step reports it
            batch.forward(np.flatnonzero(_finite(state, ctrl)))
        return self._readings(batch)

    def _step(self, params: Params, state: Physics, ctrl: np.ndarray, substeps: np.ndarray) -> Physics:
        batch, failed = self._loaded(params, state, ctrl), np.zeros(len(ctrl), bool)
        if "cfrc_ext" in self.reads:
            return self._step_with_body_forces(batch, substeps)
        for count in np.unique(substeps[substeps > 0]):
            try:
                batch.step(np.flatnonzero(substeps == count), int(count))
            except SimulationError as error:
                failed[error.ids] = True
        return _stepped(batch, failed, self._readings(batch))

    def _step_with_body_forces(self, batch: Batch, substeps: np.ndarray) -> Physics:
        """Gymnasium calls `mj_rnePostConstraint` after its last substep, which a batch cannot."""
        readings, warnings = (
            {name: np.zeros_like(bound) for name, bound in self._readings(batch).items()},
            batch.warning,
        )

        def step(lane: int, model: mujoco.MjModel, data: mujoco.MjData) -> None:
            data.warning.number[:] = 0
            mujoco.mj_step(model, data, int(substeps[lane]))
            mujoco.mj_rnePostConstraint(model, data)
            mujoco.mj_getState(model, data, batch.state[lane], _WHOLE_STATE)
            warnings[lane].reshape(len(data.warning), -1)[:, -1] = data.warning.number
            for name, values in readings.items():
                values[lane] = getattr(data, name)

        return _stepped(batch, self._one_by_one(batch, substeps > 0, step), readings)

    def _contact_forces(self, params: Params, state: Physics, ctrl: np.ndarray) -> np.ndarray:
        forces = np.zeros((len(ctrl), self.model.nbody, self.model.nbody, 3))

        def measure(lane: int, model: mujoco.MjModel, data: mujoco.MjData) -> None:
            mujoco.mj_forward(model, data)
            for number, contact in enumerate(data.contact):
                mujoco.mj_contactForce(model, data, number, wrench := np.zeros(6))
                first, second = model.geom_bodyid[contact.geom]
                forces[lane, second, first] += wrench[:3] @ contact.frame.reshape(3, 3)

        self._one_by_one(self._loaded(params, state, ctrl), _finite(state, ctrl), measure)
        return forces - forces.swapaxes(1, 2)

    def _one_by_one(self, batch: Batch, wanted: np.ndarray, work: Callable[..., None]) -> np.ndarray:
        """Give `work` each wanted lane's own model and data, on all cores. Returns the lanes that MuJoCo gave up on."""
        lanes, failed = iter(np.flatnonzero(wanted).tolist()), np.zeros(len(wanted), bool)

        def serve(model: mujoco.MjModel, data: mujoco.MjData) -> None:
            for lane in lanes:
                batch.get_model(lane, model)
                mujoco.mj_setState(model, data, batch.state[lane], _WHOLE_STATE)
                try:
                    work(lane, model, data)
                except mujoco.FatalError:
                    failed[lane] = True

        list(self._threads.map(serve, *zip(*self._scratch, strict=True)))
        return failed


def _finite(state: Physics, ctrl: np.ndarray) -> np.ndarray:
    return np.isfinite(np.hstack([state.qpos, state.qvel, ctrl])).all(axis=1)


def _stepped(batch: Batch, failed: np.ndarray, readings: dict[str, np.ndarray]) -> Physics:
    # On a blow-up C resets the state and carries on, which would pass for a valid episode.
    failed = failed | batch.warning[:, _BLOW_UPS].reshape(len(failed), -1).any(axis=1)
    return Physics(
        np.where(failed[:, None], np.nan, batch.qpos),
        batch.qvel,
        np.hstack([batch.qacc_warmstart, batch.act]),
        readings,
    )
