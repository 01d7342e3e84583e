"""Play single episodes of a job, and keep every step."""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.recorder import JobResults
from rbench_jax.evaluation.scoring import playable_conditions
from rbench_jax.metrics.statistics import Motion
from rbench_jax.metrics.tracker import MetricsTracker
from rbench_jax.rollout.request import EpisodeBatch, Request, StepBatch
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.tasks.task import Task

#: A tracker's row holds the predicates' bits, and then the statistics.
_STATISTICS = slice(1, None)
#: The replayed return is the recorded one if it is this close, relatively.
SAME_RETURN = 1e-5


@dataclass
class Trace:
    """One episode, step by step."""

    title: str
    scenario: Scenario
    seed: int
    #: Of the episode that the evaluation counts as coming before it.
    previous_seed: int | None
    episode_return: float = np.nan
    ending: str = ""
    #: Each statistic's value at every step.
    columns: dict[str, np.ndarray] = field(default_factory=dict, init=False, compare=False)
    _rows: list[np.ndarray] = field(default_factory=list, init=False, compare=False)

    def stepped(self, batch: StepBatch) -> None:
        """Keep a segment's rows."""
        if batch.first_step[0] == 0:
            self._rows.clear()
        self._rows.append(batch.rows[: batch.valid_steps[0], 0, _STATISTICS])

    def finished(self, batch: EpisodeBatch) -> None:
        """Name the columns, and say how the episode ended."""
        names = batch.summary.names
        self.columns = dict(zip(names.statistics, np.concatenate(self._rows).T, strict=True))
        self.episode_return = float(batch.returns[0])
        at_failure = batch.summary.predicates.at_failure[0]
        causes = [name for name, held in zip(names.health, at_failure, strict=False) if not held]
        if np.isnan(self.episode_return):
            self.ending = "diverged"
        else:
            self.ending = f"fell ({', '.join(causes)})" if causes else "ended"

    def has_return(self, recorded: float | None) -> bool:
        """Whether it is the episode that was scored. One that diverged is recorded as None."""
        if recorded is None:
            return math.isnan(self.episode_return)
        return math.isclose(self.episode_return, recorded, rel_tol=SAME_RETURN, abs_tol=1e-4)

    def motion(self, quantity: str) -> np.ndarray | None:
        """A field of the model or the state, as steps x entries. None if no shift changes it."""
        parts = [
            values
            for name, values in self.columns.items()
            if name.startswith(f"motion/{quantity}/")
        ]
        return np.stack(parts, axis=1) if parts else None

    @property
    def seconds(self) -> np.ndarray:
        """The time at the end of each step."""
        return np.cumsum(self.columns["motion/dt/0"], dtype=float)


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

    def trace(self, condition: str, episode: int) -> Trace:
        """One episode of a condition."""
        return self._play(condition, self._scenarios[condition], episode)

    def trace_nominal(self, episode: int) -> Trace:
        """The same seed without shifts, whether or not the grid has such a condition."""
        nominal = self._job.plan.nominal
        unshifted = (
            scenario
            for scenario in self._scenarios.values()
            if not scenario.shifts and scenario.task is nominal.task
        )
        return self._play("nominal", next(unshifted, nominal), episode)

    def _tracker(self, task: Task) -> MetricsTracker:
        return MetricsTracker((*self._job.tracker(task).families, Motion()), traces=True)

    def _play(self, title: str, scenario: Scenario, episode: int) -> Trace:
        seeds = self._job.seeds[episode : episode + 1]
        previous_seed = partial(self._job.previous_seed, 0)
        trace = Trace(title, scenario, seeds.start, previous_seed(seeds.start))
        conditions = list(self._scenarios.values())
        if scenario not in conditions:
            conditions = [scenario]
        request = Request(
            self._policy,
            conditions,
            played=[conditions.index(scenario)],
            seeds=seeds,
            tracker_for=self._tracker,
            on_steps=trace.stepped,
            previous_seed=previous_seed,
        )
        (batch,) = self._job.runner.run([request])
        trace.finished(batch)
        return trace
