"""The hook through which statistics ride along in the compiled program."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from rbench_jax.rollout.environment import Environment, Episode, Outcome, State


class Transition(NamedTuple):
    """One control step of some lanes."""

    episode: Episode
    before: State
    action: Array
    outcome: Outcome
    after: State


@dataclass(frozen=True)
class Tracker:
    """Keeps a summary per lane on the device, and may send the host a row per step.

    This one keeps nothing.
    """

    @property
    def is_built_in(self) -> bool:
        """Whether it runs none of a user's code."""
        return True

    def row_size(self, summary: Any) -> int:
        """How many numbers it sends the host for each lane and step, given any of its summaries."""
        return 0

    def begin(self, environment: Environment, episode: Episode, state: State) -> Any:
        """The summary of lanes that have just been reset, lanes first."""
        return ()

    def update(self, environment: Environment, summary: Any, step: Transition) -> tuple[Any, Array]:
        """The next summary, which here has its lanes last, and each lane's row."""
        return summary, jnp.zeros((len(step.action), 0))


@dataclass(frozen=True)
class ObservationSums(Tracker):
    """The sum of the observations that the policy acted on, and of their squares."""

    def begin(self, environment: Environment, episode: Episode, state: State) -> Any:
        return jnp.zeros((len(state.t), 2, environment.task.observation_size), environment.dtype)

    def update(self, environment: Environment, summary: Any, step: Transition) -> tuple[Any, Array]:
        seen = step.before.observation.T
        return super().update(environment, summary + jnp.stack([seen, seen**2]), step)
