"""The seam between the environment and a physics engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

#: Shifted model fields by their `mjx.Model` path ("opt.gravity", "body_mass"), lanes first.
Params = dict[str, Array]
#: For each shifted field, which entries can be non-zero. The rest fold away when compiling.
Pattern = Mapping[str, np.ndarray]

#: Pushes travel with the shifted fields, although MuJoCo keeps them in its data.
APPLIED_FORCE = "xfrc_applied"
#: The fields that only `mj_rnePostConstraint` fills. Gymnasium calls it after a step, and not after
#: a reset.
BODY_FORCES = frozenset({"cfrc_ext", "cfrc_int", "cacc"})
#: A task that reads these may also set them. They are the only readings that a step starts from.
MOCAP = ("mocap_pos", "mocap_quat")
#: MuJoCo's own bound (mjMAXVAL) on a sane position or velocity.
DIVERGENCE_BOUND = 1e10


class Physics(NamedTuple):
    """What an engine carries from one control step to the next, lanes first."""

    qpos: Array
    qvel: Array
    warm_start: Array
    #: The `MjData` fields that the task reads, as `mj_step` leaves them: one integrator stage
    #: behind qpos. A task may keep entries of its own here too.
    readings: dict[str, Array]


class Engine(ABC):
    """Steps many lanes of one model, each with its own values of the fields in `pattern`."""

    name: ClassVar[str]
    #: Whether it steps on the host's cores, in float64, while the compiled program waits.
    runs_on_host: ClassVar[bool] = False
    #: Whether a program that holds it can be stored, and loaded by another process.
    is_cacheable: ClassVar[bool] = False
    warm_start_size: int

    def __init__(
        self, model: mujoco.MjModel, pattern: Pattern, dtype: np.dtype, reads: tuple[str, ...] = ()
    ) -> None:
        self.model = model
        self.pattern = pattern
        self.dtype = dtype
        self.reads = reads
        self._forward_reads = tuple(name for name in reads if name not in BODY_FORCES)

    @staticmethod
    @abstractmethod
    def lacks(model: mujoco.MjModel, reads: tuple[str, ...] = ()) -> list[str]:
        """The features of `model` that this engine would not simulate faithfully."""

    @staticmethod
    def is_too_weak_for(model: mujoco.MjModel, dtype: np.dtype) -> bool:
        """`is_ill_conditioned` for one model, on the host."""
        return False

    def is_ill_conditioned(self, params: Params, lanes: int) -> Array:
        """Which lanes' models, as `set_const` left them, need more precision than there is."""
        return jnp.zeros(lanes, bool)

    @abstractmethod
    def set_const(self, params: Params) -> Params:
        """Add what `mj_setConst` derives from the shifted fields."""

    @abstractmethod
    def step(
        self, params: Params, state: Physics, ctrl: Array, substeps: Array, most: int | None = None
    ) -> tuple[Physics, Array]:
        """`mj_step`, each lane's number of times, which may be zero.

        Also gives each lane's `Doubt` about these steps, as a number. A lane that blows up comes
        back out of bounds, as `diverged` tests. Differentiation needs `most` to bound the substeps.
        """

    @abstractmethod
    def contact_forces(self, params: Params, state: Physics, ctrl: Array) -> Array:
        """The force on each body from each other, in world axes: lanes x bodies x bodies x 3."""

    def forward(self, params: Params, state: Physics, ctrl: Array) -> Physics:
        """`mj_forward`: bring the readings up to the state, but for `BODY_FORCES`."""
        if not self._forward_reads:
            return state
        fresh = self._read(params, state, ctrl)
        readings = {name: fresh[name] for name in self._forward_reads}
        return state._replace(readings=state.readings | readings)

    def _read(self, params: Params, state: Physics, ctrl: Array) -> dict[str, Array]:
        raise NotImplementedError

    def start(self, qpos: Array, qvel: Array, readings: dict[str, Array] | None = None) -> Physics:
        """The state at the start of an episode."""
        warm_start = jnp.zeros((len(qpos), self.warm_start_size), self.dtype)
        return Physics(qpos, qvel, warm_start, readings or {})


def diverged(state: Physics) -> Array:
    """Which lanes have blown up, by MuJoCo's own test."""
    joined = jnp.concatenate([state.qpos, state.qvel], axis=-1)
    return ~jnp.all(jnp.abs(joined) < DIVERGENCE_BOUND, axis=-1)
