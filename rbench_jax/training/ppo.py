"""PPO with clipped objective, GAE and running observation statistics, on the evaluator's environment."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from rbench_jax.rollout.environment import choose_lanes
from rbench_jax.rollout.functional import EnvState, ShiftedEnv

ACTIVATION = "tanh"
OBSERVATION_CLIP = 10.0


class Hyperparameters(NamedTuple):
    hidden: int = 64
    envs: int = 64
    unroll: int = 128
    epochs: int = 8
    minibatches: int = 16
    learning_rate: float = 6e-4
    # A short horizon finds a gait, where a long one would settle for standing. A long one then learns not to fall.
    initial_discount: float = 0.99
    final_discount: float = 0.999
    gae_lambda: float = 0.95
    clip: float = 0.2
    # Exploration fades on a schedule, so that training ends near the deterministic policy that is scored.
    initial_log_std: float = -0.2
    final_log_std: float = -2.5


class Mlp(nn.Module):
    hidden: int
    outputs: int
    output_gain: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for _ in range(2):
            x = nn.tanh(nn.Dense(self.hidden, kernel_init=nn.initializers.orthogonal(2**0.5))(x))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.orthogonal(self.output_gain))(x)


class Moments(NamedTuple):
    mean: Array
    variance: Array
    samples: Array

    @classmethod
    def of_nothing(cls, *shape: int) -> "Moments":
        return cls(jnp.zeros(shape), jnp.ones(shape), jnp.full((), 1e-4, float))

    def including(self, batch: Array) -> "Moments":
        share, gap = len(batch) / (self.samples + len(batch)), batch.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * batch.var(axis=0)
        return Moments(self.mean + share * gap, variance, self.samples + len(batch))

    @property
    def std(self) -> Array:
        return jnp.sqrt(self.variance + 1e-8)

    def standardise(self, x: Array) -> Array:
        return jnp.clip((x - self.mean) / self.std, -OBSERVATION_CLIP, OBSERVATION_CLIP)


class Learner(NamedTuple):
    params: dict[str, Any]
    optimiser: Any
    observations: Moments
    returns: Moments
    envs: EnvState
    discounted: Array
    progress: Array  # from 0 to 1
    key: Array


class Experience(NamedTuple):
    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    terminal: Array
    done: Array
    discounted: Array


class Ppo:
    def __init__(self, env: ShiftedEnv, updates: int, settings: Hyperparameters) -> None:
        self.env, self.updates, self.settings = env, updates, settings
        self.actor, self.critic = (
            Mlp(settings.hidden, env.action_size, 0.01),
            Mlp(settings.hidden, 1, 1.0),
        )
        rate = optax.linear_schedule(
            settings.learning_rate, 0, updates * settings.epochs * settings.minibatches
        )
        self.optimiser = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5))

    def start(self, key: Array) -> Learner:
        key, for_actor, for_critic, for_envs = jax.random.split(key, 4)
        blank, moments = (
            jnp.zeros(self.env.observation_size),
            Moments.of_nothing(self.env.observation_size),
        )
        params = {
            "actor": self.actor.init(for_actor, blank),
            "critic": self.critic.init(for_critic, blank),
        }
        envs = self.env.reset(
            jax.random.split(for_envs, self.settings.envs), lambda x: self._mean(params, moments, x)
        )
        return Learner(
            params,
            self.optimiser.init(params),
            moments,
            Moments.of_nothing(),
            envs,
            envs.reward,
            jnp.zeros(()),
            key,
        )

    def update(self, learner: Learner) -> tuple[Learner, Array, Array]:
        """Also gives the mean reward per step, and how many episodes ended."""
        key, for_steps, for_epochs = jax.random.split(learner.key, 3)
        learner, seen = lax.scan(
            self._act, learner, jax.random.split(for_steps, self.settings.unroll)
        )
        discount, std = self._discount(learner), self._std(learner)
        returns = learner.returns.including(seen.discounted.ravel())
        inputs, next_inputs = map(
            learner.observations.standardise, (seen.observation, seen.next_observation)
        )
        values, next_values = (self._value(learner.params, x) for x in (inputs, next_inputs))
        errors = (
            seen.reward / returns.std + discount * jnp.where(seen.terminal, 0, next_values) - values
        )

        def look_back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            advantage = step[0] + discount * self.settings.gae_lambda * jnp.where(step[1], 0, later)
            return advantage, advantage

        advantages = lax.scan(
            look_back, jnp.zeros_like(values[0]), (errors, seen.done), reverse=True
        )[1]
        batch = (
            inputs,
            seen.action,
            self._log_density(learner.params, std, inputs, seen.action),
            advantages,
            advantages + values,
        )
        batch = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch)

        def descend(state: tuple[Any, Any], rows: Array) -> tuple[tuple[Any, Any], None]:
            change, optimiser = self.optimiser.update(
                jax.grad(self._loss)(state[0], std, *(x[rows] for x in batch)), state[1]
            )
            return (optax.apply_updates(state[0], change), optimiser), None

        orders = jax.vmap(lambda key: jax.random.permutation(key, values.size))(
            jax.random.split(for_epochs, self.settings.epochs)
        )
        minibatches = orders.reshape(-1, values.size // self.settings.minibatches)
        params, optimiser = lax.scan(descend, (learner.params, learner.optimiser), minibatches)[0]
        observations = learner.observations.including(seen.observation.reshape(values.size, -1))
        learner = Learner(
            params,
            optimiser,
            observations,
            returns,
            learner.envs,
            learner.discounted,
            learner.progress + 1 / self.updates,
            key,
        )
        return learner, seen.reward.mean(), seen.done.sum()

    def _std(self, learner: Learner) -> Array:
        first, last = self.settings.initial_log_std, self.settings.final_log_std
        return jnp.exp(first + (last - first) * learner.progress)

    def _discount(self, learner: Learner) -> Array:
        first, last = 1 - self.settings.initial_discount, 1 - self.settings.final_discount
        return 1 - first * (last / first) ** learner.progress

    def _mean(self, params: dict[str, Any], moments: Moments, observation: Array) -> Any:
        return self.actor.apply(params["actor"], moments.standardise(observation))

    def _value(self, params: dict[str, Any], inputs: Array) -> Array:
        return jnp.squeeze(self.critic.apply(params["critic"], inputs), -1)

    def _log_density(
        self, params: dict[str, Any], std: Array, inputs: Array, action: Array
    ) -> Array:
        deviation = (action - self.actor.apply(params["actor"], inputs)) / std
        return -jnp.sum(deviation**2, axis=-1) / 2

    def _act(self, learner: Learner, key: Array) -> tuple[Learner, Experience]:
        def actor(observation: Array) -> Array:
            return self._mean(learner.params, learner.observations, observation)

        (for_action, for_reset), before = jax.random.split(key), learner.envs.observation
        noise = jax.random.normal(for_action, (self.settings.envs, self.env.action_size))
        action = actor(before) + self._std(learner) * noise
        envs = self.env.step(
            learner.envs, jnp.clip(action, self.env.action_low, self.env.action_high), actor
        )
        reward, after = choose_lanes(
            envs.diverged, (0 * learner.discounted, before), (envs.reward, envs.observation)
        )
        discounted = self.settings.initial_discount * learner.discounted + reward
        seen = Experience(
            before, action, reward, after, envs.terminated | envs.diverged, envs.done, discounted
        )
        fresh = self.env.reset(jax.random.split(for_reset, self.settings.envs), actor)
        return learner._replace(
            envs=choose_lanes(envs.done, fresh, envs),
            discounted=jnp.where(envs.done, 0, discounted),
        ), seen

    def _loss(
        self,
        params: dict[str, Any],
        std: Array,
        inputs: Array,
        action: Array,
        old_density: Array,
        advantage: Array,
        target: Array,
    ) -> Array:
        ratio = jnp.exp(self._log_density(params, std, inputs, action) - old_density)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        gain = jnp.minimum(
            ratio * advantage,
            jnp.clip(ratio, 1 - self.settings.clip, 1 + self.settings.clip) * advantage,
        )
        return jnp.mean(0.5 * (self._value(params, inputs) - target) ** 2 - gain)
