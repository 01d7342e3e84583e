"""A rollout as a pure function that `jax.grad` and `jax.jvp` can go through."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbench_jax.errors import InputError
from rbench_jax.physics.choose import DIFFERENTIABLE_ENGINE
from rbench_jax.physics.doubt import TOO_ILL_CONDITIONED
from rbench_jax.policies.policy import Policy
from rbench_jax.rollout.agent import Agent
from rbench_jax.rollout.environment import Episode, State
from rbench_jax.rollout.scenario import ConditionBatch, Scenario
from rbench_jax.shifts.draws import EpisodeDraws
from rbench_jax.shifts.dynamics import Set, Translate
from rbench_jax.shifts.observation import lacks_ref_std


class Inputs(NamedTuple):
    """What a rollout can be differentiated by. All but the weights have one row per episode."""

    #: For each shift, its real-valued params by name.
    shifts: list[dict[str, Array]]
    start: Array  # qpos, qvel, then any readings of the task
    weights: Any


class Trajectory(NamedTuple):
    """Steps x episodes. The reward is zero after an episode's end, and NaN where it diverged or cannot be trusted."""

    reward: Array
    running: Array  # whether the step counts
    ended: Array
    state: Array  # after the step, laid out like a start
    observation: Array
    health: dict[str, Array]  # margins inside the healthy range
    policy_memory: Array


class DifferentiableRollout:
    """The protocol's episodes, from `seeds`, for `steps` control steps. Calling it gives their returns.

    With `window`, derivatives are cut every so many steps, which keeps them from exploding.
    """

    def __init__(
        self,
        scenario: Scenario,
        policy: Policy,
        seeds: Sequence[int],
        steps: int,
        window: int | None = None,
    ) -> None:
        task, dtype = scenario.task, jax.dtypes.canonicalize_dtype(float)
        for number, (shift, effect) in enumerate(
            zip(scenario.shifts, scenario.effects, strict=True), 1
        ):
            if effect.stage.costly or lacks_ref_std(shift.params):
                remedy = "Remove it" if effect.stage.costly else "Give its 'ref_std'"
                raise InputError(
                    f"{shift.target}/{shift.mode} cannot be differentiated as it is. {remedy}",
                    f"shift {number}",
                )
        if missing := DIFFERENTIABLE_ENGINE.lacks(task.model, task.reads):
            raise InputError(
                f"gradients need the fast engine, which lacks {task.env_id}'s {', '.join(missing)}. "
                "The probes `margin` and `worst-case` over parameters need none"
            )
        if scenario.needs_more_than(DIFFERENTIABLE_ENGINE, dtype):
            remedy = "Run it under jax.enable_x64(), or take" if dtype == np.float32 else "Take"
            raise InputError(f"{TOO_ILL_CONDITIONED.format(dtype)}. {remedy} milder shifts")
        # A value that is set to zero must not fold away, or its derivative would be lost with it.
        effects = [
            replace(effect, reach=effect.values["selected"])
            if isinstance(shift.params, Set | Translate) and effect.reach is not None
            else effect
            for shift, effect in zip(scenario.shifts, scenario.effects, strict=True)
        ]
        conditions = ConditionBatch.of(
            [replace(scenario, effects=effects)], DIFFERENTIABLE_ENGINE, dtype
        )
        self.steps, self.window, self._conditions = steps, window or steps, conditions
        self._architecture = replace(policy.architecture, dtype=dtype)
        self._weights = policy.weights(task.action_low, task.action_high, dtype)
        self._positions = [
            next(place for place, placed in conditions.placed[0].items() if placed is effect)
            for effect in effects
        ]
        self._keys = [shift.params.tunable for shift in scenario.shifts]
        self._seeds = np.array(seeds).astype(np.uint32)
        draws = [
            EpisodeDraws(conditions.environment.pipeline, conditions.placed[0], seed)
            for seed in seeds
        ]
        self._draws = np.zeros(
            (len(seeds), steps, conditions.environment.pipeline.draw_sizes[1]), dtype
        )
        for rows, own in zip(self._draws, draws, strict=True):
            own.fill(rows, 0)

        def per_episode(value: Any) -> np.ndarray:
            return np.broadcast_to(np.asarray(value, dtype), (len(seeds), *np.shape(value)))

        fixed = (
            [task.start(seed) for seed in seeds],
            [own.for_episode for own in draws],
            [own.for_reset for own in draws],
        )
        self._episode = Episode(
            jax.tree.map(per_episode, conditions.settings[0]),
            *(np.array(part, dtype) for part in fixed),
        )
        given = [
            shift.params.model_dump(include=set(shift.params.tunable), exclude_none=True)
            for shift in scenario.shifts
        ]
        weights = jax.tree.map(
            lambda leaf: jnp.asarray(
                leaf, dtype if jnp.issubdtype(leaf.dtype, jnp.floating) else None
            ),
            policy.parameters,
        )
        shifts = [
            {name: jnp.asarray(per_episode(value)) for name, value in own.items()} for own in given
        ]
        #: The inputs as they were given: edit them with `_replace`.
        self.inputs = Inputs(shifts, jnp.asarray(self._episode.start), weights)

    def __call__(self, inputs: Inputs) -> Array:
        return self.trajectory(inputs).reward.sum(axis=0)

    def trajectory(self, inputs: Inputs, resume: tuple[Array, Array] | None = None) -> Trajectory:
        """`resume` is the step count and the policy's memory, where `inputs.start` lies partway through an episode."""
        weights = self._weights._replace(network=inputs.weights)
        agent = Agent(
            self._conditions.environment,
            self._architecture,
            weights,
            self._episode_for(inputs),
            jnp.asarray(self._seeds),
        )
        state, memory = agent.reset()
        if resume:
            state, memory = state._replace(t=resume[0].astype(state.t.dtype)), resume[1]

        @jax.checkpoint  # the backward pass keeps only each step's state
        def step(
            carry: tuple[State, Array, Array], given: tuple[Array, Array]
        ) -> tuple[Any, Trajectory]:
            (before, memory, running), (number, draws) = carry, given
            if self.window < self.steps:
                cut = (number > 0) & (number % self.window == 0)
                moving = (before.physics, before.observation, before.memory, memory)
                *kept, memory = jax.tree.map(
                    lambda leaf: jnp.where(cut, lax.stop_gradient(leaf), leaf), moving
                )
                before = before._replace(physics=kept[0], observation=kept[1], memory=kept[2])
            _, memory, after, outcome = agent.step(before, memory, draws, running)
            reward = jnp.where(running, jnp.where(outcome.diverged, jnp.nan, outcome.reward), 0)
            ended = outcome.terminated | outcome.truncated | outcome.diverged
            seen = Trajectory(
                reward,
                running,
                ended,
                agent.environment.task.as_starts(after.physics),
                after.observation,
                outcome.step_result.health,
                memory,
            )
            return (after, memory, running & ~ended), seen

        start = (state, memory, jnp.ones(len(self._seeds), bool))
        return lax.scan(step, start, (jnp.arange(self.steps), self._draws.swapaxes(0, 1)))[1]

    def _episode_for(self, inputs: Inputs) -> Episode:
        episode = jax.tree.map(jnp.asarray, self._episode)
        for position, keys, given, original in zip(
            self._positions, self._keys, inputs.shifts, self.inputs.shifts, strict=True
        ):
            for name, value in given.items():
                held = episode.setting.shifts[position][keys[name]]
                value = jnp.broadcast_to(value, original[name].shape).astype(held.dtype)
                aligned = value.reshape(
                    len(held), *(1,) * (held.ndim - value.ndim), *value.shape[1:]
                )
                episode.setting.shifts[position][keys[name]] = jnp.broadcast_to(aligned, held.shape)
        return episode._replace(start=jnp.broadcast_to(inputs.start, episode.start.shape))
