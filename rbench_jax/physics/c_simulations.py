"""A block of lanes as C MuJoCo simulations on the host, in NumPy arrays."""

import contextlib
import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from rbench_jax.physics.engine import APPLIED_FORCE, BODY_FORCES
from rbench_jax.physics.named_readings import UP_TO_DATE, recipe
from rbench_jax.physics.warnings import BLOW_UPS

Fields = dict[str, np.ndarray]

_WHOLE_STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)


class HostPhysics(NamedTuple):
    """`Physics` in NumPy. The warm start holds qacc_warmstart, act and the time."""

    qpos: np.ndarray
    qvel: np.ndarray
    warm_start: np.ndarray
    readings: Fields


class _Scratch:
    """One thread's model and data. Views are made once, as other threads wait on each line."""

    def __init__(self, model: mujoco.MjModel, reads: tuple[str, ...]) -> None:
        self.model = copy.copy(model)
        self.data = mujoco.MjData(model)
        self.warnings = self.data.warning.number
        self.readings = {name: getattr(self.data, name) for name in reads}


class Simulations:
    """Serves one call at a time. What a call returns may be overwritten by the next."""

    def __init__(
        self, model: mujoco.MjModel, reads: tuple[str, ...], lanes: int, threads: int
    ) -> None:
        self.model = model
        self._batch = Batch(model, lanes, threads)
        self._recipes = {name: recipe(model, name) for name in reads}
        fields = dict.fromkeys(field for each in self._recipes.values() for field in each.fields)
        self._readings = {field: self._batch.bind(field) for field in fields}
        stage = mujoco.mjtStage.mjSTAGE_VEL if UP_TO_DATE in reads else mujoco.mjtStage.mjSTAGE_NONE
        self._stage_after_step = int(stage)
        self._was_pushed = False
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads)

    @cached_property
    def _scratch(self) -> list[_Scratch]:
        return [_Scratch(self.model, tuple(self._readings)) for _ in range(self._threads)]

    @cached_property
    def _lane_readings(self) -> Fields:
        return {name: np.zeros_like(bound) for name, bound in self._readings.items()}

    def _named(self, fields: Fields) -> Fields:
        """From fields of `MjData` to the readings that were asked for."""
        return {
            name: compute(*(fields[source] for source in sources))
            for name, (sources, compute) in self._recipes.items()
        }

    def _load(self, params: Fields, state: HostPhysics, ctrl: np.ndarray) -> None:
        """Lanes move between simulations, so nothing may be left of the last call.

        The state's only readings are any mocap poses.
        """
        batch = self._batch
        if APPLIED_FORCE in params or self._was_pushed:
            batch.xfrc_applied[:] = params.get(APPLIED_FORCE, 0)
            self._was_pushed = APPLIED_FORCE in params
        edited = np.zeros(len(ctrl), bool)
        for field, values in params.items():
            if field != APPLIED_FORCE:
                current = batch.expand(field)
                edited |= (current != values).reshape(len(ctrl), -1).any(axis=1)
                current[:] = values
        if edited.any():
            batch.set_const(np.flatnonzero(edited))
        batch.warning[:] = 0
        batch.qpos = state.qpos
        batch.qvel = state.qvel
        batch.ctrl = ctrl
        batch.qacc_warmstart = state.warm_start[:, : self.model.nv]
        batch.act = state.warm_start[:, self.model.nv : -1]
        batch.time = state.warm_start[:, -1]
        for field, values in state.readings.items():
            batch.bind(field)[:] = values

    def forward(self, params: Fields, state: HostPhysics, ctrl: np.ndarray) -> Fields:
        """The readings after `mj_forward`."""
        self._load(params, state, ctrl)
        with contextlib.suppress(SimulationError):  # the next step reports it
            self._batch.forward(np.flatnonzero(_is_finite(state, ctrl)))
        return self._named(self._readings)

    def step(
        self, params: Fields, state: HostPhysics, ctrl: np.ndarray, substeps: np.ndarray
    ) -> HostPhysics:
        """`mj_step`, each lane's number of times."""
        self._load(params, state, ctrl)
        if not BODY_FORCES.isdisjoint(self._readings):
            return self._step_with_body_forces(substeps)
        failed = np.zeros(len(ctrl), bool)
        for count in np.unique(substeps[substeps > 0]):
            try:
                self._batch.step(
                    np.flatnonzero(substeps == count), int(count), self._stage_after_step
                )
            except SimulationError as error:
                failed[error.ids] = True
        return self._stepped(failed, self._readings)

    def _step_with_body_forces(self, substeps: np.ndarray) -> HostPhysics:
        """Gymnasium calls `mj_rnePostConstraint` after its last substep, which a batch cannot."""
        readings = self._lane_readings
        states = self._batch.state
        warnings = self._batch.warning[..., -1]
        counts = substeps.tolist()

        def step(lane: int, scratch: _Scratch) -> None:
            scratch.warnings.fill(0)
            mujoco.mj_step(scratch.model, scratch.data, counts[lane])
            mujoco.mj_rnePostConstraint(scratch.model, scratch.data)
            mujoco.mj_getState(scratch.model, scratch.data, states[lane], _WHOLE_STATE)
            warnings[lane] = scratch.warnings
            for name, view in scratch.readings.items():
                is_live = isinstance(view, np.ndarray)  # a number, such as the time, is a copy
                readings[name][lane] = view if is_live else getattr(scratch.data, name)

        return self._stepped(self._one_by_one(substeps > 0, step), readings)

    def contact_forces(self, params: Fields, state: HostPhysics, ctrl: np.ndarray) -> np.ndarray:
        """As `Engine.contact_forces`."""
        forces = np.zeros((len(ctrl), self.model.nbody, self.model.nbody, 3))

        def measure(lane: int, scratch: _Scratch) -> None:
            data = scratch.data
            mujoco.mj_forward(scratch.model, data)
            wrenches = np.zeros((data.ncon, 6))
            for number, wrench in enumerate(wrenches):
                mujoco.mj_contactForce(scratch.model, data, number, wrench)
            first, second = scratch.model.geom_bodyid[data.contact.geom].T
            in_world = wrenches[:, None, :3] @ data.contact.frame.reshape(-1, 3, 3)
            np.add.at(forces[lane], (second, first), in_world[:, 0])

        self._load(params, state, ctrl)
        self._one_by_one(_is_finite(state, ctrl), measure)
        return forces - forces.swapaxes(1, 2)

    def _one_by_one(self, wanted: np.ndarray, work: Callable[[int, _Scratch], None]) -> np.ndarray:
        """Give `work` each wanted lane's model and data. Returns where MuJoCo gave up."""
        lanes = iter(np.flatnonzero(wanted).tolist())
        failed = np.zeros(len(wanted), bool)
        states = self._batch.state

        def serve(scratch: _Scratch) -> None:
            for lane in lanes:
                self._batch.get_model(lane, scratch.model)
                mujoco.mj_setState(scratch.model, scratch.data, states[lane], _WHOLE_STATE)
                try:
                    work(lane, scratch)
                except mujoco.FatalError:
                    failed[lane] = True

        others = self._pool.map(serve, self._scratch[1:])
        serve(self._scratch[0])
        list(others)
        return failed

    def _stepped(self, failed: np.ndarray, readings: Fields) -> HostPhysics:
        batch = self._batch
        # On a blow-up C resets the state and carries on, which would pass for a valid episode.
        failed = failed | batch.warning[:, BLOW_UPS].reshape(len(failed), -1).any(axis=1)
        qpos = np.where(failed[:, None], np.nan, batch.qpos)
        warm_start = np.column_stack([batch.qacc_warmstart, batch.act, batch.time])
        return HostPhysics(qpos, batch.qvel, warm_start, self._named(readings))


def _is_finite(state: HostPhysics, ctrl: np.ndarray) -> np.ndarray:
    return np.isfinite(np.hstack([state.qpos, state.qvel, ctrl])).all(axis=1)
