"""Shifts in an environment's own MuJoCo model and data."""

import inspect
import operator
from functools import cached_property

import gymnasium
import mujoco
import numpy as np

from rbench_jax.hosted.simulation import Fields, Readings, Simulation, Start
from rbench_jax.physics.warnings import BLOW_UPS, quiet_mujoco

_STATE = ("qpos", "qvel")
#: What Gymnasium and Gymnasium-Robotics call the number of physics steps in a control step.
_PERIODS = ("n_substeps", "frame_skip")


class MujocoSimulation(Simulation):
    """`holder` has the `model` and the `data`."""

    def __init__(self, env: gymnasium.Env, holder: gymnasium.Env) -> None:
        super().__init__(env)
        self.holder = holder
        self._period = next((name for name in _PERIODS if name in vars(holder)), None)
        self.frame_skip = getattr(holder, self._period) if self._period else None
        #: The model as it was before this episode's edits, if there are any.
        self._unedited: Fields = {}
        self._mean_inertia = 0.0
        self._push: np.ndarray | None = None
        self._first_observation = np.empty(0)

    def reset(self, start: Start) -> Readings:
        self._restore()
        readings = super().reset(start)
        self._first_observation = np.asarray(readings["observation"])
        self.holder.data.warning.number[:] = 0
        return readings | self._state() | {name: self._field(name) for name in start.read}

    def settle(self, changes: Fields) -> Readings:
        # Behind a wrapper that changes observations, only the reset's own can be trusted.
        can_observe = np.array_equal(self._observed(), self._first_observation)
        self._change(changes)
        mujoco.mj_forward(self.holder.model, self.holder.data)
        return {"observation": self._observed() if can_observe else self._first_observation}

    def step(self, action: object, changes: Fields) -> Readings:
        data = self.holder.data
        with quiet_mujoco():
            self._change(changes)
            if self._push is None:
                readings = super().step(action, changes)
            else:
                own_forces = data.xfrc_applied.copy()
                data.xfrc_applied += self._push
                readings = super().step(action, changes)
                data.xfrc_applied = own_forces
        # On a blow-up C resets the state and carries on, which would pass for a valid episode.
        if data.warning.number[BLOW_UPS].any():
            readings["reward"] = np.nan
        return readings | self._state()

    @cached_property
    def _scratch(self) -> mujoco.MjData:
        return mujoco.MjData(self.holder.model)

    @cached_property
    def _editable(self) -> list[str]:
        """All that an edit or `mj_setConst` may write. Meshes and textures are not doubles."""
        model = self.holder.model
        names = [name for name in dir(model) if getattr(getattr(model, name), "dtype", 0) == "f8"]
        return [*names, "opt.gravity", "opt.wind"]

    def _restore(self) -> None:
        """Derived constants come back too, as they need not be those that `mj_setConst` gives."""
        for name, values in self._unedited.items():
            self._field(name)[:] = values
        if self._unedited:
            self.holder.model.stat.meaninertia = self._mean_inertia
        self._unedited = {}
        self._push = None
        self._change({"substeps": np.array(self.frame_skip or 1)})

    def _state(self) -> Readings:
        return {name: getattr(self.holder.data, name) for name in (*_STATE, "ctrl")}

    def _field(self, name: str) -> np.ndarray:
        return operator.attrgetter(name)(self.holder.model)

    def _observed(self) -> np.ndarray:
        """What the bare environment observes now, or nothing if it cannot be asked."""
        core = self.env.unwrapped
        observe = getattr(core, "_get_obs", None)
        if observe is None or inspect.signature(observe).parameters:
            return np.empty(0)
        return gymnasium.spaces.flatten(core.observation_space, observe())

    def _change(self, changes: Fields) -> None:
        model = self.holder.model
        data = self.holder.data
        edits = {}
        for name, values in changes.items():
            if name in _STATE:
                setattr(data, name, values)
            elif name == "xfrc_applied":
                self._push = values if values.any() else None
            elif name != "substeps":
                edits[name] = values
            elif self._period:
                setattr(self.holder, self._period, int(values))
        if changes.keys() & _STATE:
            mujoco.mj_forward(model, data)
        if edits:
            self._edit(edits)

    def _edit(self, fields: Fields) -> None:
        model = self.holder.model
        if not self._unedited:
            self._unedited = {name: self._field(name).copy() for name in self._editable}
            self._mean_inertia = model.stat.meaninertia
        for name, values in fields.items():
            self._field(name)[:] = values
        welds = model.eq_data.copy()  # which the environment may have set for itself
        mujoco.mj_setConst(model, self._scratch)
        model.eq_data = welds
