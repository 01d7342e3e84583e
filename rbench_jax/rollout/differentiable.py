"""A rollout as a pure function that `jax.grad` and `jax.jvp` can go through."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from rbench_jax.errors import InputError
from rbench_jax.hosted.task import require_compiled
from rbench_jax.physics.choose import DIFFERENTIABLE_ENGINE
from rbench_jax.physics.doubt import TOO_ILL_CONDITIONED
from rbench_jax.policies.policy import Policy
from rbench_jax.rollout.agent import Agent
from rbench_jax.rollout.environment import Episode, State
from rbench_jax.rollout.packing import Packing
from rbench_jax.rollout.scenario import ConditionBatch, Scenario
from rbench_jax.rollout.tables import Member, TablePlan, episode_shapes
from rbench_jax.shifts.dynamics import Set, Translate
from rbench_jax.shifts.observation import lacks_ref_std
from rbench_jax.shifts.stage import Effect, Mode

if TYPE_CHECKING:
    from chex import ArrayTree


class Inputs(NamedTuple):
    """What a rollout can be differentiated by. All but the weights have one row per episode."""

    #: For each shift, its real-valued params by name.
    shifts: list[dict[str, Array]]
    start: Array  # qpos, qvel, then any readings of the task
    weights: ArrayTree


class Trajectory(NamedTuple):
    """Steps x episodes. The reward is 0 after an episode's end, and NaN where it diverged."""

    reward: Array
    running: Array  # whether the step counts
    ended: Array
    state: Array  # after the step, laid out like a start
    observation: Array
    health: dict[str, Array]  # margins inside the healthy range
    policy_memory: Array


class _Carry(NamedTuple):
    state: State
    policy_memory: Array
    running: Array


def _require_differentiable(scenario: Scenario, policy: Policy, dtype: np.dtype) -> None:
    task = scenario.task
    require_compiled(task, "a gradient", "Score a sweep of the shift instead")
    if policy.is_host:
        raise InputError("a policy that runs in Python has no gradient. Save it, and give the file")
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
            "The probes need none to rank or search parameters"
        )
    if scenario.needs_more_than(DIFFERENTIABLE_ENGINE, dtype):
        remedy = "Run it under jax.enable_x64(), or take" if dtype == np.float32 else "Take"
        raise InputError(f"{TOO_ILL_CONDITIONED.format(dtype)}. {remedy} milder shifts")


def _keeping_zeros(mode: Mode, effect: Effect) -> Effect:
    """A value that is set to zero must not fold away, or its derivative would be lost with it."""
    if isinstance(mode, Set | Translate) and effect.reach is not None:
        return replace(effect, reach=effect.values["selected"])
    return effect


def _cut_where(cut: Array, carry: _Carry) -> _Carry:
    """The same values, through which no derivative flows if `cut`."""

    def stopped[Tree](tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: jnp.where(cut, lax.stop_gradient(leaf), leaf), tree)

    state = carry.state._replace(
        physics=stopped(carry.state.physics),
        observation=stopped(carry.state.observation),
        memory=stopped(carry.state.memory),
    )
    return carry._replace(state=state, policy_memory=stopped(carry.policy_memory))


class DifferentiableRollout:
    """The protocol's episodes from `seeds`, for `steps` control steps. A call gives the returns.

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
        task = scenario.task
        dtype = jax.dtypes.canonicalize_dtype(float)
        _require_differentiable(scenario, policy, dtype)
        modes = [shift.params for shift in scenario.shifts]
        effects = list(map(_keeping_zeros, modes, scenario.effects))
        conditions = ConditionBatch.of(
            [replace(scenario, effects=effects)], DIFFERENTIABLE_ENGINE, dtype
        )
        self.steps = steps
        self.window = window or steps
        self._environment = conditions.environment
        self._architecture = replace(policy.architecture, dtype=dtype)
        self._weights = policy.bind(task.spec, dtype)
        self._positions = [
            next(place for place, placed in conditions.placed[0].items() if placed is effect)
            for effect in effects
        ]
        self._keys = [mode.tunable for mode in modes]
        self._seeds = np.array(seeds).astype(np.uint32)
        tables = TablePlan([Member(conditions, 0)], steps).tables(seeds)
        lanes = np.arange(len(seeds))
        only = np.zeros_like(lanes)
        self._draws = tables.step_draws(only, lanes, np.arange(steps)[:, None] + only)
        packing = Packing(episode_shapes(conditions), dtype)
        self._episode: Episode = packing.unpack(tables.episodes(only, lanes))

        def per_episode(value: ArrayLike) -> np.ndarray:
            return np.broadcast_to(np.asarray(value, dtype), (len(seeds), *np.shape(value)))

        def tunable_params(mode: Mode) -> dict[str, Array]:
            params = mode.model_dump(include=set(mode.tunable), exclude_none=True)
            return {name: jnp.asarray(per_episode(value)) for name, value in params.items()}

        def in_precision(leaf: Array) -> Array:
            return jnp.asarray(leaf, dtype if jnp.issubdtype(leaf.dtype, jnp.floating) else None)

        #: The inputs as they were given: edit them with `_replace`.
        self.inputs = Inputs(
            shifts=list(map(tunable_params, modes)),
            start=jnp.asarray(self._episode.start),
            weights=jax.tree.map(in_precision, policy.parameters),
        )

    def __call__(self, inputs: Inputs) -> Array:
        return self.trajectory(inputs).reward.sum(axis=0)

    def trajectory(self, inputs: Inputs, resume: tuple[Array, Array] | None = None) -> Trajectory:
        """Every step of the episodes.

        `resume` is the step count and the policy's memory, if `inputs.start` lies partway through.
        """
        agent = Agent(
            environment=self._environment,
            architecture=self._architecture,
            weights=self._weights._replace(network=inputs.weights),
            episode=self._episode_for(inputs),
            seeds=jnp.asarray(self._seeds),
        )
        state, memory = agent.reset()
        if resume:
            import chex  # here, so that scoring does not wait for it

            chex.assert_trees_all_equal_shapes(resume, (state.t, memory))
            t, memory = resume
            state = state._replace(t=t.astype(state.t.dtype))

        @jax.checkpoint  # the backward pass keeps only each step's state
        def step(carry: _Carry, given: tuple[Array, Array]) -> tuple[_Carry, Trajectory]:
            number, draws = given
            if self.window < self.steps:
                carry = _cut_where((number > 0) & (number % self.window == 0), carry)
            before, memory, running = carry
            _, memory, after, outcome = agent.step(before, memory, draws, running)
            ended = outcome.terminated | outcome.truncated | outcome.diverged
            seen = Trajectory(
                reward=jnp.where(running, jnp.where(outcome.diverged, jnp.nan, outcome.reward), 0),
                running=running,
                ended=ended,
                state=self._environment.task.as_starts(after.physics),
                observation=after.observation,
                health=outcome.step_result.health,
                policy_memory=memory,
            )
            return _Carry(after, memory, running & ~ended), seen

        start = _Carry(state, memory, running=jnp.ones(len(self._seeds), bool))
        _, trajectory = lax.scan(step, start, (jnp.arange(self.steps), self._draws))
        return trajectory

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
