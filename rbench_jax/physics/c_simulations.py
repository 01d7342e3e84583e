"""A block of lanes as C MuJoCo simulations on the host, in NumPy arrays."""

import contextlib
import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from rbench_jax.physics.engine import APPLIED_FORCE, BODY_FORCES, Params, Physics

# After the last two, C carries on without some of the contacts.
_BLOW_UPS = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_{name}"))
    for name in ("BADQPOS", "BADQVEL", "BADQACC", "CONTACTFULL", "CNSTRFULL")
]
_WHOLE_STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)


class _Scratch:
    """One thread's model and data. The views are made once, since other threads wait on each line of Python."""

    def __init__(self, model: mujoco.MjModel, reads: tuple[str, ...]) -> None:
        self.model, self.data = copy.copy(model), mujoco.MjData(model)
        self.warnings = self.data.warning.number
        self.readings = {name: getattr(self.data, name) for name in reads}


class Simulations:
    """Serves one call at a time. What a call returns may be overwritten by the next."""

    def __init__(self, model: mujoco.MjModel, reads: tuple[str, ...], lanes: int, threads: int) -> None:
        self.model, self._batch = model, Batch(model, lanes, threads)
        self._readings = {name: self._batch.bind(name) for name in reads}
        self._lane_readings = {name: np.zeros_like(bound) for name, bound in self._readings.items()}
        self._was_pushed = False
        self._scratch, self._threads = [_Scratch(model, reads) for _ in range(threads)], ThreadPoolExecutor(threads)

    def _loaded(self, params: Params, state: Physics, ctrl: np.ndarray) -> Batch:
        batch, edited = self._batch, np.zeros(len(ctrl), bool)
        if APPLIED_FORCE in params or self._was_pushed:
            batch.xfrc_applied[:] = params.get(APPLIED_FORCE, 0)
            self._was_pushed = APPLIED_FORCE in params
        for field, values in params.items():
            if field != APPLIED_FORCE:
                current = batch.expand(field)
                edited |= (current != values).reshape(len(ctrl), -1).any(axis=1)
                current[:] = values
        if edited.any():
            batch.set_const(np.flatnonzero(edited))
        batch.warning[:] = 0
        batch.qpos, batch.qvel, batch.ctrl = state.qpos, state.qvel, ctrl
        batch.qacc_warmstart, batch.act = np.split(state.warm_start[:, :-1], [self.model.nv], axis=1)
        batch.time = state.warm_start[:, -1]
        return batch

    def forward(self, params: Params, state: Physics, ctrl: np.ndarray) -> dict[str, np.ndarray]:
        batch = self._loaded(params, state, ctrl)
        with contextlib.suppress(SimulationError):  # the next step reports it
            batch.forward(np.flatnonzero(_finite(state, ctrl)))
        return self._readings

    def step(self, params: Params, state: Physics, ctrl: np.ndarray, substeps: np.ndarray) -> Physics:
        batch, failed = self._loaded(params, state, ctrl), np.zeros(len(ctrl), bool)
        if not BODY_FORCES.isdisjoint(self._readings):
            return self._step_with_body_forces(batch, substeps)
        for count in np.unique(substeps[substeps > 0]):
            try:
                batch.step(np.flatnonzero(substeps == count), int(count))
            except SimulationError as error:
                failed[error.ids] = True
        return _stepped(batch, failed, self._readings)

    def _step_with_body_forces(self, batch: Batch, substeps: np.ndarray) -> Physics:
        """Gymnasium calls `mj_rnePostConstraint` after its last substep, which a batch cannot."""
        readings = self._lane_readings
        states, warnings, counts = batch.state, batch.warning[..., -1], substeps.tolist()

        def step(lane: int, own: _Scratch) -> None:
            own.warnings.fill(0)
            mujoco.mj_step(own.model, own.data, counts[lane])
            mujoco.mj_rnePostConstraint(own.model, own.data)
            mujoco.mj_getState(own.model, own.data, states[lane], _WHOLE_STATE)
            warnings[lane] = own.warnings
            for name, view in own.readings.items():
                readings[name][lane] = view if isinstance(view, np.ndarray) else getattr(own.data, name)

        return _stepped(batch, self._one_by_one(batch, substeps > 0, step), readings)

    def contact_forces(self, params: Params, state: Physics, ctrl: np.ndarray) -> np.ndarray:
        forces = np.zeros((len(ctrl), self.model.nbody, self.model.nbody, 3))

        def measure(lane: int, own: _Scratch) -> None:
            model, data = own.model, own.data
            mujoco.mj_forward(model, data)
            wrenches = np.zeros((data.ncon, 6))
            for number, wrench in enumerate(wrenches):
                mujoco.mj_contactForce(model, data, number, wrench)
            first, second = model.geom_bodyid[data.contact.geom].T
            np.add.at(
                forces[lane], (second, first), (wrenches[:, None, :3] @ data.contact.frame.reshape(-1, 3, 3))[:, 0]
            )

        self._one_by_one(self._loaded(params, state, ctrl), _finite(state, ctrl), measure)
        return forces - forces.swapaxes(1, 2)

    def _one_by_one(self, batch: Batch, wanted: np.ndarray, work: Callable[..., None]) -> np.ndarray:
        """Give `work` each wanted lane's own model and data, on all cores. Returns the lanes that MuJoCo gave up on."""
        lanes, failed = iter(np.flatnonzero(wanted).tolist()), np.zeros(len(wanted), bool)

        def serve(own: _Scratch) -> None:
            for lane in lanes:
                batch.get_model(lane, own.model)
                mujoco.mj_setState(own.model, own.data, batch.state[lane], _WHOLE_STATE)
                try:
                    work(lane, own)
                except mujoco.FatalError:
                    failed[lane] = True

        others = self._threads.map(serve, self._scratch[1:])
        serve(self._scratch[0])
        list(others)
        return failed


def _finite(state: Physics, ctrl: np.ndarray) -> np.ndarray:
    return np.isfinite(np.hstack([state.qpos, state.qvel, ctrl])).all(axis=1)


def _stepped(batch: Batch, failed: np.ndarray, readings: dict[str, np.ndarray]) -> Physics:
    # On a blow-up C resets the state and carries on, which would pass for a valid episode.
    failed = failed | batch.warning[:, _BLOW_UPS].reshape(len(failed), -1).any(axis=1)
    return Physics(
        np.where(failed[:, None], np.nan, batch.qpos),
        batch.qvel,
        np.column_stack([batch.qacc_warmstart, batch.act, batch.time]),
        readings,
    )
