"""Accumulates each episode's statistics on the device, so that memory does not grow with the horizon."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.metrics.statistics import Custom, Family, Values
from rbench_jax.metrics.step import Step
from rbench_jax.rollout.environment import Environment, Episode, State
from rbench_jax.rollout.precision import full_precision
from rbench_jax.rollout.tracker import Tracker, Transition
from rbench_jax.tasks import bystanders
from rbench_jax.tasks.task import StepResult

CONJUNCT, WHOLE_GOAL = "goal_conj_", "goal_success"


class Names(NamedTuple):
    """The statistics' columns. The predicates come first: health, then goals, then the whole goal."""

    statistics: tuple[str, ...]
    health: tuple[str, ...]
    goals: tuple[str, ...]

    @property
    def conjuncts(self) -> tuple[str, ...]:
        return self.health + self.goals

    @property
    def predicates(self) -> int:
        return len(self.conjuncts) + bool(self.conjuncts)


class Sums(NamedTuple):
    """Of each statistic."""

    total: Any
    least: Any
    most: Any
    latest: Any


class Predicates(NamedTuple):
    first: Any
    first_held: Any  # the step, or 0 for never
    at_failure: Any  # the values at the first failure, or all true


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["sums", "predicates", "memory"],
    meta_fields=["names"],
)
@dataclass(frozen=True)
class Summary:
    sums: Sums
    predicates: Predicates
    memory: Any
    names: Names


@dataclass(frozen=True)
class MetricsTracker(Tracker):
    """Each step's row holds the predicates as bits where they have changed (else -1), then any traces."""

    families: tuple[Family, ...]
    traces: bool = False

    @property
    def is_built_in(self) -> bool:
        return not any(isinstance(family, Custom) for family in self.families)

    @full_precision
    def begin(self, environment: Environment, episode: Episode, state: State) -> Summary:
        def on_lane(episode: Episode, state: State) -> Summary:
            still, physics, one = (
                jnp.zeros(environment.task.action_size, environment.dtype),
                state.physics,
                state.t + 1,
            )
            start = Step(
                state.t,
                one,
                state.observation,
                still,
                still,
                state.t,
                physics,
                state.model.params,
                environment.engine,
            )
            memory = [family.begin(start) for family in self.families]
            step_result = environment.task.evaluate_step(
                episode.setting.arguments, physics, physics, still, one
            )
            if environment.task.bystanders:
                step_result = bystanders.scored(environment.task, one, physics, step_result)[1]
            names = Names(
                tuple(self._measure(start, step_result, memory)[0]),
                tuple(sorted(step_result.health)),
                tuple(sorted(step_result.goals)),
            )
            zero = jnp.zeros(len(names.statistics), environment.dtype)
            flags = zero[: names.predicates]
            return Summary(
                Sums(zero, zero + jnp.inf, zero - jnp.inf, zero),
                Predicates(flags, flags, flags + 1),
                memory,
                names,
            )

        return jax.vmap(on_lane)(episode, state)

    @full_precision
    def update(
        self, environment: Environment, summary: Summary, step: Transition
    ) -> tuple[Summary, Array]:
        def measure(memory: Any, step: Transition) -> tuple[Values, Any]:
            outcome = step.outcome
            seen = (step.before.observation, step.action, outcome.ctrl, outcome.reward)
            now = Step(
                step.after.t, outcome.dt, *seen, outcome.physics, outcome.params, environment.engine
            )
            return self._measure(now, outcome.step_result, memory)

        names, t = summary.names, step.after.t[None]
        named, memory = jax.vmap(measure, (-1, 0), (0, -1))(summary.memory, step)
        memory = jax.tree.map(lambda new, old: new.astype(old.dtype), memory, summary.memory)
        values = jnp.stack([named[name].astype(environment.dtype) for name in names.statistics])
        (total, least, most, latest), (first, first_held, at_failure) = (
            summary.sums,
            summary.predicates,
        )
        sums = Sums(
            total + values,
            jnp.where(least < values, least, values),
            jnp.where(most > values, most, values),
            values,
        )
        flags, unfailed = (
            values[: names.predicates],
            jnp.all(least[: len(names.health)] > 0, axis=0, keepdims=True),
        )
        predicates = Predicates(
            jnp.where(t == 1, flags, first),
            jnp.where(first_held > 0, first_held, flags * t),
            jnp.where(unfailed, flags, at_failure),
        )
        changed = (t == 1) | jnp.any(flags != latest[: names.predicates], axis=0, keepdims=True)
        bits = jnp.where(
            changed, sum(flag[None] * 2**bit for bit, flag in enumerate(flags)), -1
        ).astype(values.dtype)
        row = jnp.concatenate([bits, values]) if self.traces else bits[: names.predicates]
        return Summary(sums, predicates, memory, names), row.T

    def _measure(
        self, step: Step, step_result: StepResult, memories: list[Any]
    ) -> tuple[Values, list[Any]]:
        values = {
            f"{CONJUNCT}{name}": held > 0
            for group in (step_result.health, step_result.goals)
            for name, held in sorted(group.items())
        }
        if values:
            values[WHOLE_GOAL] = jnp.stack(list(values.values())).all()
        values |= dict(sorted((step_result.reward_terms | step_result.statistics).items()))
        updated: list[Any] = []
        for family, memory in zip(self.families, memories, strict=True):
            own, memory = family.measure(step, memory)
            for name in own.keys() & {*values, "step"}:
                raise InputError(
                    f"there is already a statistic named {name!r}. Give yours another name"
                )
            values, updated = values | own, [*updated, memory]
        return values, updated
