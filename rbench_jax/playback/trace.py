"""Play episodes of a job again, and keep every step."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.recorder import JobResults
from rbench_jax.evaluation.scoring import playable_conditions
from rbench_jax.metrics.statistics import Motion
from rbench_jax.metrics.tracker import CONJUNCT, WHOLE_GOAL, MetricsTracker, Names
from rbench_jax.rollout.request import Request, StepBatch
from rbench_jax.rollout.runner import Runner
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.tasks import bystanders
from rbench_jax.tasks.task import SUCCESS_REPORTED, Task

#: A tracker's row holds the predicates' bits, and then the statistics.
_STATISTICS = slice(1, None)
#: The replayed return is the recorded one if it is this close, relatively.
SAME_RETURN = 1e-5
LASTED = "reached the horizon"
SUCCEEDED = "succeeded"


class LimitTrace(NamedTuple):
    """A quantity at every step, and the open range in which it is healthy."""

    quantity: str
    values: np.ndarray
    low: float
    high: float


@dataclass(eq=False)
class Trace:
    """One episode, step by step."""

    title: str
    scenario: Scenario
    seed: int
    #: Of the episode that the evaluation counts as coming before it.
    previous_seed: int | None
    episode_return: float
    names: Names
    #: Each statistic's value at every step.
    columns: dict[str, np.ndarray]

    def has_return(self, recorded: float | None) -> bool:
        """Whether it is the episode that was scored. One that diverged is recorded as None."""
        if recorded is None:
            return math.isnan(self.episode_return)
        return math.isclose(self.episode_return, recorded, rel_tol=SAME_RETURN, abs_tol=1e-4)

    def _under(self, quantity: str) -> dict[str, np.ndarray]:
        prefix = f"motion/{quantity}/"
        return {
            name.removeprefix(prefix): values
            for name, values in self.columns.items()
            if name.startswith(prefix)
        }

    def motion(self, quantity: str) -> np.ndarray | None:
        """A field of the model or the state, as steps x entries. None if no shift changes it."""
        parts = list(self._under(quantity).values())
        return np.stack(parts, axis=1) if parts else None

    @cached_property
    def seconds(self) -> np.ndarray:
        """The time at the end of each step."""
        return np.cumsum(self.columns["motion/dt/0"], dtype=float)

    @property
    def time_unit(self) -> str:
        """Of `seconds`, which counts steps where the task has no clock."""
        return "s" if self.scenario.task.spec.has_clock else "steps"

    @cached_property
    def limits(self) -> dict[str, LimitTrace]:
        """By health predicate. The episode must have a step."""
        limits = {}
        for number, predicate in enumerate(self.names.health):
            ((quantity, values),) = self._under(f"limit{number}").items()
            low, high = (float(bound[0]) for bound in self._under(f"bounds{number}").values())
            limits[predicate] = LimitTrace(quantity, values, low, high)
        return limits

    @cached_property
    def fall_step(self) -> int | None:
        """The first step, from 0, after which it is not healthy."""
        flags = [self.columns[CONJUNCT + name] for name in self.names.health]
        unhealthy = np.flatnonzero(~np.all(flags, axis=0))
        return int(unhealthy[0]) if unhealthy.size else None

    @property
    def causes(self) -> list[str]:
        """The health predicates that failed first."""
        step = self.fall_step
        if step is None:
            return []
        return [name for name in self.names.health if not self.columns[CONJUNCT + name][step]]

    @property
    def end_time(self) -> float:
        """When it fell, or else when it ended."""
        if not len(self.seconds):
            return 0.0
        return float(self.seconds[-1 if self.fall_step is None else self.fall_step])

    @cached_property
    def ending(self) -> str:
        """How it ended, in a few words."""
        columns = self.columns
        if math.isnan(self.episode_return):
            return "diverged"
        if self.causes:
            return f"fell ({', '.join(self.causes)})"
        if np.any(columns.get(bystanders.COUNT, 0)):
            return "collided"
        if self.names.goals and np.any(columns.get(SUCCESS_REPORTED, True)):
            if columns[WHOLE_GOAL].any():
                return SUCCEEDED
            unmet = [name for name in self.names.goals if not columns[CONJUNCT + name].any()]
            return f"missed the goal ({', '.join(unmet) or 'never all at once'})"
        return LASTED if len(self.seconds) == self.scenario.horizon else "ended early"

    @property
    def ending_time(self) -> float:
        """When its `ending` was decided."""
        if self.ending == SUCCEEDED:
            return float(self.seconds[self.columns[WHOLE_GOAL].argmax()])
        return self.end_time


def of_checkpoint(job: Job, checkpoint: int) -> Job:
    """Without step traces, and on this machine alone even in a cluster."""
    policy_set = replace(
        job.policy_set,
        checkpoints=[job.policy_set.checkpoints[checkpoint]],
        policies=[job.policy_set.policies[checkpoint]],
        earlier_checkpoints=checkpoint,
    )
    options = job.options.model_copy(update={"save_step_metrics": False})
    runner = Runner(job.runner.engine, job.runner.dtype, job.runner.scheduler)
    return replace(job, policy_set=policy_set, options=options, runner=runner)


class Tracer:
    """Plays episodes of a job that has one checkpoint.

    The whole grid's program plays them, since one of another structure would round differently.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        (self._policy,) = job.policy_set.policies
        self._scenarios = {
            job.plan.grid.conditions[position].name: scenario
            for position, scenario in playable_conditions(JobResults(job), self._policy).items()
        }

    def traces(self, condition: str, seeds: range) -> list[Trace]:
        """Some episodes of a condition."""
        return self._play(condition, self._scenarios[condition], seeds)

    def nominal_traces(self, seeds: range) -> list[Trace]:
        """The same seeds without shifts, whether or not the grid has such a condition."""
        nominal = self._job.plan.nominal
        unshifted = (
            scenario
            for scenario in self._scenarios.values()
            if not scenario.shifts and scenario.task is nominal.task
        )
        return self._play("nominal", next(unshifted, nominal), seeds)

    def _tracker(self, task: Task) -> MetricsTracker:
        return MetricsTracker((*self._job.tracker(task).families, Motion()), traces=True)

    def _play(self, title: str, scenario: Scenario, seeds: range) -> list[Trace]:
        segments: list[list[np.ndarray]] = [[] for _ in seeds]

        def keep(batch: StepBatch) -> None:
            for lane, episode in enumerate(batch.episode):
                if batch.first_step[lane] == 0:
                    segments[episode].clear()
                rows = batch.rows[: batch.valid_steps[lane], lane, _STATISTICS]
                segments[episode].append(rows.copy())

        conditions = list(self._scenarios.values())
        if scenario not in conditions:
            conditions = [scenario]
        previous_seed = partial(self._job.previous_seed, 0)
        request = Request(
            self._policy,
            conditions,
            played=[conditions.index(scenario)],
            seeds=seeds,
            tracker_for=self._tracker,
            on_steps=keep,
            previous_seed=previous_seed,
        )
        returns = np.zeros(len(seeds))
        for batch in self._job.runner.run([request]):
            returns[batch.episode] = batch.returns
            names = batch.summary.names
        return [
            Trace(
                title,
                scenario,
                seed,
                previous_seed(seed),
                episode_return,
                names,
                columns=dict(zip(names.statistics, np.concatenate(rows).T, strict=True)),
            )
            for seed, episode_return, rows in zip(seeds, returns.tolist(), segments, strict=True)
        ]
