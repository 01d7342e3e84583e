"""What every task provides. The Gymnasium environment supplies the model, the arguments and the start states."""

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from rbench_jax.files.digest import digest
from rbench_jax.physics.engine import Physics

#: A task's numeric constructor arguments. They are data, so conditions may differ in them.
Arguments = dict[str, Any]

REMEMBERED_STARTS = 4096


class Verdict(NamedTuple):
    """What a task makes of one step."""

    reward_terms: dict[str, Array]
    #: Named margins that are all above zero while the robot is healthy. A boolean will do, but has no gradient.
    health: dict[str, Array]
    terminated: Array
    #: Named predicates that all hold on success. A task without any has no notion of success.
    goals: dict[str, Array] = {}  # noqa: RUF012
    #: Further numbers to track, such as the distance to a goal.
    statistics: dict[str, Array] = {}  # noqa: RUF012


def margin(values: Array, bounds: Array) -> Array:
    """How far the nearest of `values` lies inside the open range."""
    return jnp.minimum(values - bounds[0], bounds[1] - values).min()


class Task(ABC):
    """`observe` and `judge` are pure functions of one lane. Tasks are equal if they compile alike."""

    #: Entries of qpos that the dynamics do not depend on. They are zeroed around a step, to spare float32.
    travelling: tuple[int, ...] = ()

    #: The body to track, unless the card names another.
    end_effector: str | None = None

    def __init__(self, env_id: str, env: Any) -> None:
        self.env_id, self.env = env_id, env.unwrapped
        self.model: mujoco.MjModel = self.env.model
        self.time_limit: int = env.spec.max_episode_steps
        self.frame_skip: int = self.env.frame_skip
        self.observation_size: int = env.observation_space.shape[0]
        self.action_low: np.ndarray = env.action_space.low
        self.action_high: np.ndarray = env.action_space.high
        self.action_size = len(self.action_low)
        saved = np.empty(mujoco.mj_sizeModel(self.model), np.uint8)
        mujoco.mj_saveModel(self.model, None, saved)
        self.model_digest = digest(None, saved)
        self._resetting = threading.Lock()
        self.start = functools.lru_cache(REMEMBERED_STARTS)(self._start)

    @property
    @abstractmethod
    def arguments(self) -> Arguments: ...

    @abstractmethod
    def observe(self, state: Physics) -> Array: ...

    @abstractmethod
    def judge(self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array) -> Verdict: ...

    def _start(self, seed: int) -> np.ndarray:
        """qpos and qvel, joined, as `reset(seed=seed)` leaves them."""
        with self._resetting:
            self.env.reset(seed=seed)
            return self.env.state_vector()

    def _structure(self) -> Hashable:
        return type(self), self.model_digest, self.observation_size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and self._structure() == other._structure()

    def __hash__(self) -> int:
        return hash(self._structure())
