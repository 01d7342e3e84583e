"""Accumulates each episode's statistics on the device, so memory does not grow with the horizon."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.metrics.statistics import Custom, Family, Values
from rbench_jax.metrics.step import Step
from rbench_jax.physics.engine import Physics
from rbench_jax.rollout.environment import Environment, Episode, State
from rbench_jax.rollout.precision import full_precision
from rbench_jax.rollout.tracker import Tracker, Transition
from rbench_jax.tasks import bystanders
from rbench_jax.tasks.task import Arguments, Limit, StepResult, Task

CONJUNCT = "goal_conj_"
WHOLE_GOAL = "goal_success"
#: With the whole goal, they are the bits of a number that float32 must hold exactly.
MAX_CONJUNCTS = 23


class Names(NamedTuple):
    """The statistics' columns. The predicates come first: health, goals, then the whole goal."""

    statistics: tuple[str, ...]
    health: tuple[str, ...]
    goals: tuple[str, ...]

    @property
    def conjuncts(self) -> tuple[str, ...]:
        """The predicates that make up the whole goal."""
        return self.health + self.goals

    @property
    def predicates(self) -> int:
        """How many there are, the whole goal included."""
        return len(self.conjuncts) + 1 if self.conjuncts else 0


class Sums[Table: (Array, np.ndarray)](NamedTuple):
    """Of each statistic."""

    total: Table
    least: Table
    most: Table
    latest: Table


class Predicates[Table: (Array, np.ndarray)](NamedTuple):
    """Of each predicate."""

    first: Table
    first_held: Table  # the step, or 0 for never
    at_failure: Table  # the values at the first failure, or all true


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Summary[Table: (Array, np.ndarray)]:
    """All that is kept of an episode's steps."""

    sums: Sums[Table]
    #: The fields of `Predicates`, stacked, so that one operation updates them all.
    held: Table
    #: For each family, what its finite differences and counts need.
    memory: tuple[object, ...]
    names: Names = field(metadata={"static": True})

    @property
    def predicates(self) -> Predicates[Table]:
        """Of a summary that has its lanes first."""
        return Predicates(*self.held.swapaxes(0, 1))


@dataclass(frozen=True)
class MetricsTracker(Tracker):
    """A step's row has the predicates as bits, or -1 if none has changed, and then any traces."""

    families: tuple[Family, ...]
    traces: bool = False

    @property
    def is_built_in(self) -> bool:
        return not any(isinstance(family, Custom) for family in self.families)

    def row_size(self, summary: Summary[np.ndarray]) -> int:
        return 1 + len(summary.names.statistics) if self.traces else 1

    @full_precision
    def begin(self, environment: Environment, episode: Episode, state: State) -> Summary[Array]:
        return jax.vmap(lambda *lane: self._begin_lane(environment, *lane))(episode, state)

    def _begin_lane(
        self, environment: Environment, episode: Episode, state: State
    ) -> Summary[Array]:
        """A made-up step at the start shows which statistics there are."""
        task = environment.task
        physics = state.physics
        no_action = jnp.zeros(task.action_size, environment.dtype)
        one = state.t + 1
        arguments = episode.setting.arguments
        result = task.evaluate_step(arguments, physics, physics, no_action, one)
        if task.bystanders:
            _, result = bystanders.scored(task, one, physics, result)
        start = Step(
            t=state.t,
            dt=one,
            observation=state.observation,
            action=no_action,
            ctrl=jnp.zeros(task.model.nu, environment.dtype),
            reward=state.t,
            limits=_limits(task, arguments, physics, result),
            physics=physics,
            params=state.model.params,
            engine=environment.engine,
        )
        memory = tuple(family.begin(start) for family in self.families)
        values, _ = self._measure(start, result, memory)
        names = Names(tuple(values), tuple(sorted(result.health)), tuple(sorted(result.goals)))
        if len(names.conjuncts) > MAX_CONJUNCTS:
            raise InputError(
                f"{task.env_id} has {len(names.conjuncts)} health and goal predicates, "
                f"past the limit of {MAX_CONJUNCTS}. Join some with &"
            )
        zero = jnp.zeros(len(names.statistics), environment.dtype)
        flags = zero[: names.predicates]
        sums = Sums(total=zero, least=zero + jnp.inf, most=zero - jnp.inf, latest=zero)
        return Summary(
            sums, jnp.stack(Predicates(flags, flags, at_failure=flags + 1)), memory, names
        )

    @full_precision
    def update(
        self, environment: Environment, summary: Summary[Array], step: Transition
    ) -> tuple[Summary[Array], Array]:
        def on_lane(
            memory: tuple[object, ...], step: Transition
        ) -> tuple[Values, tuple[object, ...]]:
            arguments = step.episode.setting.arguments
            result = step.outcome.step_result
            now = Step(
                t=step.after.t,
                dt=step.outcome.dt,
                observation=step.before.observation,
                action=step.action,
                ctrl=step.outcome.ctrl,
                reward=step.outcome.reward,
                limits=_limits(environment.task, arguments, step.outcome.physics, result),
                physics=step.outcome.physics,
                params=step.outcome.params,
                engine=environment.engine,
            )
            return self._measure(now, result, memory)

        names = summary.names
        named, memory = jax.vmap(on_lane, in_axes=(-1, 0), out_axes=(0, -1))(summary.memory, step)
        memory = jax.tree.map(lambda new, old: new.astype(old.dtype), memory, summary.memory)
        values = jnp.stack([named[name].astype(environment.dtype) for name in names.statistics])
        flags = values[: names.predicates]
        t = step.after.t[None]
        updated = Summary(_added(summary.sums, values), _held(summary, flags, t), memory, names)
        bits = _changed_bits(summary, flags, t)
        row = jnp.concatenate([bits, values]) if self.traces else bits[: names.predicates]
        return updated, row.T

    def _measure(
        self, step: Step, result: StepResult, memories: tuple[object, ...]
    ) -> tuple[Values, tuple[object, ...]]:
        values = {
            f"{CONJUNCT}{name}": held > 0
            for group in (result.health, result.goals)
            for name, held in sorted(group.items())
        }
        if values:
            values[WHOLE_GOAL] = jnp.stack(list(values.values())).all()
        values |= dict(sorted((result.reward_terms | result.statistics).items()))
        updated = []
        for family, memory in zip(self.families, memories, strict=True):
            measured, memory = family.measure(step, memory)
            if taken := measured.keys() & {*values, "step"}:
                raise InputError(
                    f"there is already a statistic named {min(taken)!r}. Give yours another name"
                )
            values |= measured
            updated.append(memory)
        return values, tuple(updated)


def _limits(
    task: Task, arguments: Arguments, state: Physics, result: StepResult
) -> dict[str, Limit]:
    """One for each health predicate, in their order."""
    stated = task.health_limits(arguments, state)
    return {
        name: stated.get(name) or Limit(f"{name} margin", margin, (0, np.inf))
        for name, margin in sorted(result.health.items())
    }


def _added(sums: Sums[Array], values: Array) -> Sums[Array]:
    return Sums(
        total=sums.total + values,
        least=jnp.where(sums.least < values, sums.least, values),
        most=jnp.where(sums.most > values, sums.most, values),
        latest=values,
    )


def _held(before: Summary[Array], flags: Array, t: Array) -> Array:
    """Each entry either stays or takes this step's value, so that the array is updated in place."""
    first, first_held, _ = np.eye(len(Predicates._fields), dtype=bool)[:, :, None, None]
    least_health = before.sums.least[: len(before.names.health)]
    never_failed = jnp.all(least_health > 0, axis=0)[None, None]
    t = t[None]
    is_taken = jnp.where(first, t == 1, jnp.where(first_held, before.held == 0, never_failed))
    return jnp.where(is_taken, flags[None] * jnp.where(first_held, t, 1), before.held)


def _changed_bits(before: Summary[Array], flags: Array, t: Array) -> Array:
    differs = jnp.any(flags != before.sums.latest[: len(flags)], axis=0, keepdims=True)
    bits = sum(flag[None] * 2**bit for bit, flag in enumerate(flags))
    return jnp.where((t == 1) | differs, bits, -1).astype(flags.dtype)
