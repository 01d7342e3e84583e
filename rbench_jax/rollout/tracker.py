"""The hook through which statistics ride along in the compiled program."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from rbench_jax.rollout.environment import Environment, Episode, Outcome, State


class Transition(NamedTuple):
    episode: Episode
    before: State
    action: Array
    outcome: Outcome
    after: State


@dataclass(frozen=True)
class Tracker:
    """Keeps a summary per lane on the device, and may send the host a row per step. This one keeps nothing."""

    @property
    def is_built_in(self) -> bool:
        return True

    def begin(self, environment: Environment, episode: Episode, state: State) -> Any:
        return ()

    def update(self, environment: Environment, summary: Any, step: Transition) -> tuple[Any, Array]:
        """Here the summary has its lanes last, so that its sums vectorise."""
        return summary, jnp.zeros((len(step.action), 0))


@dataclass(frozen=True)
class ObservationSums(Tracker):
    """The sum of the observations that the policy acted on, and of their squares."""

    def begin(self, environment: Environment, episode: Episode, state: State) -> Any:
        return jnp.zeros((len(state.t), 2, environment.task.observation_size), environment.dtype)

    def update(self, environment: Environment, summary: Any, step: Transition) -> tuple[Any, Array]:
        seen = step.before.observation.T
        return super().update(environment, summary + jnp.stack([seen, seen**2]), step)
