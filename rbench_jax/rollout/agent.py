"""A policy acting in the environment, on a batch of lanes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rbench_jax.policies.host import HostNetwork
from rbench_jax.policies.policy import Architecture, Weights
from rbench_jax.rollout.environment import Environment, Episode, Outcome, State
from rbench_jax.shifts.pipeline import LaneActor

_Actor = Callable[[Array, Array], tuple[Array, Array]]


class Agent(NamedTuple):
    """One policy and the episodes that it plays, one to a lane."""

    environment: Environment
    architecture: Architecture
    weights: Weights
    episode: Episode
    seeds: Array  # for a policy that samples

    def reset(self) -> tuple[State, Array]:
        """The first state, and the policy's blank memory."""
        memory = jnp.zeros(
            (len(self.seeds), self.architecture.memory_size), self.architecture.dtype
        )
        actor = self.lane_actor(memory, jnp.zeros(len(self.seeds), self.environment.dtype))
        return self.environment.reset(self.episode, actor), memory

    def step(
        self, state: State, memory: Array, draws: Array, running: Array
    ) -> tuple[Array, Array, State, Outcome]:
        """The action and the policy's next memory, then the environment's answer."""
        if isinstance(self.architecture.network, HostNetwork):
            unclipped = HostNetwork.on_lanes(self.weights, state.observation, state.t, running)
        else:
            lanes = jnp.arange(len(self.seeds))
            unclipped, memory = jax.vmap(self._actor(memory, state.t))(state.observation, lanes)
        action = jax.vmap(self.architecture.bounded, (None, 0))(self.weights, unclipped)
        upcoming = self.lane_actor(memory, state.t + 1)
        after, outcome = self.environment.step(
            self.episode, state, action, draws, running, upcoming
        )
        return action, memory, after, outcome

    def lane_actor(self, memory: Array, t: Array) -> LaneActor:
        """What the observation attack sees of the policy at step `t`."""
        actor = self._actor(memory, t)
        return lambda observation, lane: actor(observation, lane)[0]

    def _actor(self, memory: Array, t: Array) -> _Actor:
        """(observation, lane) to that lane's unclipped action and next memory, at step `t`."""

        def act(observation: Array, lane: Array) -> tuple[Array, Array]:
            episode_key = jax.random.key(self.seeds[lane], impl="threefry2x32")
            key = jax.random.fold_in(episode_key, t[lane].astype(jnp.uint32))
            time_left = 1 - t[lane] / jnp.asarray(self.episode.setting.time_limit)[lane]
            return self.architecture.actor(self.weights, observation, memory[lane], time_left, key)

        return act
