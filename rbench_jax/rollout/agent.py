"""A policy acting in the environment, on a batch of lanes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rbench_jax.policies.policy import Architecture, Weights
from rbench_jax.rollout.environment import Environment, Episode, Outcome, State


class Agent(NamedTuple):
    environment: Environment
    architecture: Architecture
    weights: Weights
    episode: Episode
    seeds: Array  # for a policy that samples

    def reset(self) -> tuple[State, Array]:
        """The first state, and the policy's blank memory."""
        memory = jnp.zeros(
            (len(self.seeds), self.architecture.network.memory_size), self.architecture.dtype
        )
        actor = self._actor(memory, jnp.zeros(len(self.seeds), self.environment.dtype))
        return self.environment.reset(self.episode, lambda seen, lane: actor(seen, lane)[0]), memory

    def step(
        self, state: State, memory: Array, draws: Array, running: Array
    ) -> tuple[Array, Array, State, Outcome]:
        """The action and the policy's next memory, then the environment's answer."""
        unclipped, memory = jax.vmap(self._actor(memory, state.t))(
            state.observation, jnp.arange(len(self.seeds))
        )
        action, upcoming = (
            jax.vmap(Architecture.bounded, (None, 0))(self.weights, unclipped),
            self._actor(memory, state.t + 1),
        )
        stepped = self.environment.step(
            self.episode, state, action, draws, running, lambda seen, lane: upcoming(seen, lane)[0]
        )
        return action, memory, *stepped

    def _actor(self, memory: Array, t: Array) -> Callable[[Array, Array], tuple[Array, Array]]:
        """(observation, lane) to that lane's unclipped action and next memory, at step `t`."""

        def act(observation: Array, lane: Array) -> tuple[Array, Array]:
            key = jax.random.fold_in(
                jax.random.key(self.seeds[lane], impl="threefry2x32"), t[lane].astype(jnp.uint32)
            )
            time_left = 1 - t[lane] / self.episode.setting.time_limit[lane]
            return self.architecture.actor(self.weights, observation, memory[lane], time_left, key)

        return act
