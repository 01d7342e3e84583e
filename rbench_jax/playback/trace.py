"""Play single episodes of a job, and keep every step."""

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


@dataclass
class Trace:
    """One episode, step by step."""

    title: str
    scenario: Scenario
    seed: int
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


def trace_beside_nominal(job: Job, condition: str, episode: int) -> list[Trace]:
    """Trace one episode of a condition, and the same seed without shifts.

    The whole grid's program plays them, since one of another structure would round differently.
    """
    policy = job.policy_set.policies[0]
    by_position = playable_conditions(JobResults(job), policy)
    scenarios = list(by_position.values())
    names = [written.name for written in job.plan.grid.conditions]
    unshifted = (
        scenario
        for scenario in scenarios
        if not scenario.shifts and scenario.task is job.plan.nominal.task
    )
    seed = job.seeds[episode]
    previous_seed = partial(job.previous_seed, 0)
    traces = [
        Trace(condition, by_position[names.index(condition)], seed, previous_seed(seed)),
        Trace("nominal", next(unshifted, job.plan.nominal), seed, previous_seed(seed)),
    ]

    def tracker_for(task: Task) -> MetricsTracker:
        return MetricsTracker((*job.tracker(task).families, Motion()), traces=True)

    requests = {}
    for trace in traces:
        conditions = scenarios if trace.scenario in scenarios else [trace.scenario]
        request = Request(
            policy,
            conditions,
            played=[conditions.index(trace.scenario)],
            seeds=job.seeds[episode : episode + 1],
            tracker_for=tracker_for,
            on_steps=trace.stepped,
            previous_seed=previous_seed,
        )
        requests[request] = trace
    for batch in job.runner.run(list(requests)):
        requests[batch.request].finished(batch)
    return traces
