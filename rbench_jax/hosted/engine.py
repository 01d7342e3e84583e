"""The gymnasium engine: the compiled program's side of a `Host`."""

import jax.numpy as jnp
import mujoco
from jax import Array

from rbench_jax.callbacks import call
from rbench_jax.errors import InputError
from rbench_jax.hosted.host import Host
from rbench_jax.physics.engine import APPLIED_FORCE, Engine, Params, Physics
from rbench_jax.shifts import parameters

_PER_STEP = ("observation", "reward", "terminated", "truncated", "success", "ctrl")


def _host(state: Physics) -> Array:
    """All lanes of a block have the same one."""
    return state.readings["host"][0]


def _read_into(state: Physics, read: dict[str, Array]) -> Physics:
    qpos = read.pop("qpos")
    qvel = read.pop("qvel")
    return state._replace(qpos=qpos, qvel=qvel, readings=state.readings | read)


class HostedEngine(Engine):
    """A step is the environment's own. Without a MuJoCo model, qpos and qvel are empty."""

    name = "gymnasium"
    runs_on_host = True
    warm_start_size = 0

    @staticmethod
    def lacks(model: mujoco.MjModel, reads: tuple[str, ...] = ()) -> list[str]:
        return []

    def start(self, qpos: Array, qvel: Array, readings: dict[str, Array] | None = None) -> Physics:
        """Reset. The fields that shifts edit are read too, as the reset may have drawn them."""
        state = super().start(qpos, qvel, readings)
        edited = set() if parameters.is_world(self.model) else self.pattern.keys() - {APPLIED_FORCE}
        fields = {name: jnp.zeros((len(qpos), *self.pattern[name].shape)) for name in edited}
        like = fields | self._like(state, ("observation", "ctrl"))
        return _read_into(state, call(Host.reset, _host(state), like, fields))

    def set_const(self, params: Params) -> Params:
        return params

    def forward(self, params: Params, state: Physics, ctrl: Array) -> Physics:
        """After a reset, make the edits. Noise on the state waits for the next step."""
        before = state.readings["observation"]
        observation = call(Host.settle, _host(state), before, before, params | {"qpos": state.qpos})
        return state._replace(readings=state.readings | {"observation": observation})

    def step(
        self, params: Params, state: Physics, ctrl: Array, substeps: Array, most: int | None = None
    ) -> tuple[Physics, Array]:
        shifted = params | {"substeps": substeps, "qpos": state.qpos, "qvel": state.qvel}
        read = call(Host.step, _host(state), self._like(state, _PER_STEP), ctrl, shifted)
        return _read_into(state, read), jnp.zeros(len(ctrl), self.dtype)

    def contact_forces(self, params: Params, state: Physics, ctrl: Array) -> Array:
        raise InputError(
            "the gymnasium engine gives no contact forces. Leave out --track_contact_metrics"
        )

    @staticmethod
    def _like(state: Physics, names: tuple[str, ...]) -> dict[str, Array]:
        readings = {name: state.readings[name] for name in names}
        return readings | {"qpos": state.qpos, "qvel": state.qvel}
