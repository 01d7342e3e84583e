"""PPO with a clipped objective, GAE and running observation statistics."""

from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from rbench_jax.rollout.environment import choose_lanes
from rbench_jax.rollout.functional import EnvState, ShiftedEnv

ACTIVATION = "tanh"
OBSERVATION_CLIP = 10.0

#: The Flax variables of the "actor" and of the "critic".
Params = dict[str, chex.ArrayTree]


class Hyperparameters(NamedTuple):
    """The settings of the bundled runs."""

    hidden: int = 64
    envs: int = 64
    unroll: int = 128
    epochs: int = 8
    minibatches: int = 16
    learning_rate: float = 6e-4
    # A short horizon finds a gait, where a long one would settle for standing.
    # A long one then learns not to fall.
    initial_discount: float = 0.99
    final_discount: float = 0.999
    gae_lambda: float = 0.95
    clip: float = 0.2
    # Exploration fades, so that training ends near the deterministic policy that is scored.
    initial_log_std: float = -0.2
    final_log_std: float = -2.5


class Mlp(nn.Module):
    """Two tanh layers and a linear output."""

    hidden: int
    outputs: int
    output_gain: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for _ in range(2):
            x = nn.tanh(nn.Dense(self.hidden, kernel_init=nn.initializers.orthogonal(2**0.5))(x))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.orthogonal(self.output_gain))(x)


class Moments(NamedTuple):
    """A running mean and variance."""

    mean: Array
    variance: Array
    samples: Array

    @classmethod
    def of_nothing(cls, *shape: int) -> Moments:
        """The moments before any sample."""
        return cls(jnp.zeros(shape), jnp.ones(shape), jnp.full((), 1e-4, float))

    def including(self, batch: Array) -> Moments:
        """Merge in a batch of samples, by Chan's parallel formula."""
        chex.assert_shape(batch, (None, *self.mean.shape))
        share = len(batch) / (self.samples + len(batch))
        gap = batch.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * batch.var(axis=0)
        return Moments(self.mean + share * gap, variance, self.samples + len(batch))

    @property
    def std(self) -> Array:
        """The standard deviation, kept away from zero."""
        return jnp.sqrt(self.variance + 1e-8)

    def standardise(self, x: Array) -> Array:
        """(x - mean) / std, clipped."""
        return jnp.clip((x - self.mean) / self.std, -OBSERVATION_CLIP, OBSERVATION_CLIP)


class Learner(NamedTuple):
    """All that one update hands to the next."""

    params: Params
    optimiser: optax.OptState
    observations: Moments
    returns: Moments
    envs: EnvState
    discounted: Array  # each episode's return so far, whose spread scales the rewards
    progress: Array  # from 0 to 1
    key: Array


class Experience(NamedTuple):
    """One step of every environment."""

    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    terminal: Array
    done: Array
    discounted: Array


class Samples(NamedTuple):
    """What the loss is computed on."""

    inputs: Array
    action: Array
    log_density: Array
    advantage: Array
    value_target: Array


class Ppo:
    """The algorithm on the evaluator's environment, as pure functions of a `Learner`."""

    def __init__(self, env: ShiftedEnv, updates: int, settings: Hyperparameters) -> None:
        self.env = env
        self.updates = updates
        self.settings = settings
        self.actor = Mlp(settings.hidden, outputs=env.action_size, output_gain=0.01)
        self.critic = Mlp(settings.hidden, outputs=1, output_gain=1.0)
        rate = optax.linear_schedule(
            settings.learning_rate, 0, updates * settings.epochs * settings.minibatches
        )
        self.optimiser = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5))

    def start(self, key: Array) -> Learner:
        """Initialise the networks, and reset the environments."""
        key, for_actor, for_critic, for_envs = jax.random.split(key, 4)
        blank = jnp.zeros(self.env.observation_size)
        moments = Moments.of_nothing(self.env.observation_size)
        params = {
            "actor": self.actor.init(for_actor, blank),
            "critic": self.critic.init(for_critic, blank),
        }
        envs = self.env.reset(
            jax.random.split(for_envs, self.settings.envs), lambda x: self._mean(params, moments, x)
        )
        return Learner(
            params=params,
            optimiser=self.optimiser.init(params),
            observations=moments,
            returns=Moments.of_nothing(),
            envs=envs,
            discounted=envs.reward,
            progress=jnp.zeros(()),
            key=key,
        )

    def update(self, learner: Learner) -> tuple[Learner, Array, Array]:
        """Collect steps and learn from them. Also gives the mean reward and the episodes ended."""
        key, for_steps, for_epochs = jax.random.split(learner.key, 3)
        step_keys = jax.random.split(for_steps, self.settings.unroll)
        learner, seen = lax.scan(self._act, learner, step_keys)
        std = self._std(learner)
        learner = learner._replace(returns=learner.returns.including(seen.discounted.ravel()))
        learner = self._optimise(learner, std, self._samples(learner, std, seen), for_epochs)
        observations = seen.observation.reshape(-1, self.env.observation_size)
        learner = learner._replace(
            observations=learner.observations.including(observations),
            progress=learner.progress + 1 / self.updates,
            key=key,
        )
        return learner, seen.reward.mean(), seen.done.sum()

    def _samples(self, learner: Learner, std: Array, seen: Experience) -> Samples:
        """Estimate advantages by GAE, A[t] = delta[t] + discount * lambda * A[t + 1]."""
        discount = self._discount(learner)
        inputs = learner.observations.standardise(seen.observation)
        next_inputs = learner.observations.standardise(seen.next_observation)
        values = self._value(learner.params, inputs)
        next_values = self._value(learner.params, next_inputs)
        rewards = seen.reward / learner.returns.std
        deltas = rewards + discount * jnp.where(seen.terminal, 0, next_values) - values

        def look_back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            delta, done = step
            advantage = delta + discount * self.settings.gae_lambda * jnp.where(done, 0, later)
            return advantage, advantage

        _, advantages = lax.scan(
            look_back, jnp.zeros_like(values[0]), (deltas, seen.done), reverse=True
        )
        samples = Samples(
            inputs=inputs,
            action=seen.action,
            log_density=self._log_density(learner.params, std, inputs, seen.action),
            advantage=advantages,
            value_target=advantages + values,
        )
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), samples)

    def _optimise(self, learner: Learner, std: Array, samples: Samples, key: Array) -> Learner:
        """Take a gradient step on each minibatch of each epoch."""

        def descend(
            state: tuple[Params, optax.OptState], rows: Array
        ) -> tuple[tuple[Params, optax.OptState], None]:
            params, optimiser = state
            minibatch = jax.tree.map(lambda x: x[rows], samples)
            gradient = jax.grad(self._loss)(params, std, minibatch)
            change, optimiser = self.optimiser.update(gradient, optimiser)
            return (optax.apply_updates(params, change), optimiser), None

        count = len(samples.advantage)
        epoch_keys = jax.random.split(key, self.settings.epochs)
        orders = jax.vmap(lambda key: jax.random.permutation(key, count))(epoch_keys)
        minibatches = orders.reshape(-1, count // self.settings.minibatches)
        (params, optimiser), _ = lax.scan(descend, (learner.params, learner.optimiser), minibatches)
        return learner._replace(params=params, optimiser=optimiser)

    def _std(self, learner: Learner) -> Array:
        first = self.settings.initial_log_std
        last = self.settings.final_log_std
        return jnp.exp(first + (last - first) * learner.progress)

    def _discount(self, learner: Learner) -> Array:
        first = 1 - self.settings.initial_discount
        last = 1 - self.settings.final_discount
        return 1 - first * (last / first) ** learner.progress

    def _mean(self, params: Params, moments: Moments, observation: Array) -> Array:
        return self.actor.apply(params["actor"], moments.standardise(observation))

    def _value(self, params: Params, inputs: Array) -> Array:
        return jnp.squeeze(self.critic.apply(params["critic"], inputs), -1)

    def _log_density(self, params: Params, std: Array, inputs: Array, action: Array) -> Array:
        deviation = (action - self.actor.apply(params["actor"], inputs)) / std
        return -jnp.sum(deviation**2, axis=-1) / 2

    def _act(self, learner: Learner, key: Array) -> tuple[Learner, Experience]:
        def actor(observation: Array) -> Array:
            return self._mean(learner.params, learner.observations, observation)

        for_action, for_reset = jax.random.split(key)
        before = learner.envs.observation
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
            observation=before,
            action=action,
            reward=reward,
            next_observation=after,
            terminal=envs.terminated | envs.diverged,
            done=envs.done,
            discounted=discounted,
        )
        fresh = self.env.reset(jax.random.split(for_reset, self.settings.envs), actor)
        learner = learner._replace(
            envs=choose_lanes(envs.done, fresh, envs),
            discounted=jnp.where(envs.done, 0, discounted),
        )
        return learner, seen

    def _loss(self, params: Params, std: Array, samples: Samples) -> Array:
        """Half the critic's squared error, less min(r * A, clip(r) * A)."""
        log_density = self._log_density(params, std, samples.inputs, samples.action)
        ratio = jnp.exp(log_density - samples.log_density)
        advantage = samples.advantage
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        unclipped = ratio * advantage
        clipped = jnp.clip(ratio, 1 - self.settings.clip, 1 + self.settings.clip) * advantage
        gain = jnp.minimum(unclipped, clipped)
        value_error = self._value(params, samples.inputs) - samples.value_target
        return jnp.mean(0.5 * value_error**2 - gain)
