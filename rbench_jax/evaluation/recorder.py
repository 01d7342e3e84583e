"""Where a job's episodes go as they finish, and how their metrics are read back in order."""

import itertools
from typing import NamedTuple

import numpy as np

from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.step_traces import StepTraces
from rbench_jax.metrics.episode import (
    Columns,
    as_rows,
    episode_metrics,
    from_rows,
    reports_success,
    row_width,
    without_success,
)
from rbench_jax.metrics.spool import Spool
from rbench_jax.metrics.tracker import Names
from rbench_jax.rollout.request import EpisodeBatch, StepBatch, Stopwatch
from rbench_jax.tasks.task import Task

#: The most episodes whose metrics are in memory at once.
CHUNK = 2048
#: A change at this step marks the start of an episode, and voids its earlier changes.
_START = 0


class PredicateChanges(NamedTuple):
    """The steps at which any predicate changed, by episode. Step 1 counts as one."""

    numbers: np.ndarray
    steps: np.ndarray
    #: Bit k says whether predicate k held from then on.
    bits: np.ndarray


class ConditionEpisodes(NamedTuple):
    """One condition's episodes, in the order of its `returns` in the result."""

    returns: np.ndarray
    lengths: np.ndarray
    doubts: np.ndarray


def _spans(job: Job) -> list[range]:
    """Cut the played episodes into chunks: some whole conditions of one task, or part of one."""
    size = job.episodes_per_condition
    played = set(job.played)
    spans = []
    for task, run in itertools.groupby(
        range(len(job.plan.scenarios)),
        lambda position: job.plan.scenarios[position].task if position in played else None,
    ):
        if task is None:
            continue
        positions = list(run)
        together = max(CHUNK // size, 1)
        for first in positions[::together]:
            numbers = range(first * size, min(first + together, positions[-1] + 1) * size)
            spans += [numbers[start : start + CHUNK] for start in range(0, len(numbers), CHUNK)]
    return spans


class JobResults:
    """A job's episodes. They are numbered by condition, then checkpoint, then seed."""

    def __init__(self, job: Job) -> None:
        self.job = job
        shape = (len(job.plan.scenarios), len(job.policy_set.policies), len(job.seeds))
        #: NaN for an episode that diverged.
        self.returns = np.full(shape, np.nan)
        self.lengths = np.zeros(shape, np.int32)
        #: Why an episode was played on C MuJoCo in place of the job's engine, as a `Doubt`.
        self.doubts = np.zeros(shape, np.int8)
        #: Per condition that needed it and checkpoint, the spread measured for `relative` noise.
        self.ref_std: dict[int, list[list[float]]] = {}
        #: By an episode's number, what its environment did wrong.
        self.failures: dict[int, str] = {}
        self.stopwatch = Stopwatch()
        #: The episode numbers, in the chunks in which they are read back.
        self.spans = _spans(job)
        self.traces = StepTraces(job) if job.options.save_step_metrics else None
        #: The rounds that `until_se` added.
        self.further: list[JobResults] = []
        self._playable = np.array(job.playable, int)
        # Tasks of different structure have different statistics.
        self._names: dict[Task, Names] = {}
        self._summaries: dict[Task, Spool] = {}
        #: The hosted tasks of which no step has yet spoken of success.
        self._without_success: set[Task] = set(job.plan.tasks) if job.plan.is_hosted else set()
        self._changes = Spool(self.spans, width=2, dtype=np.dtype(np.int32))

    def add_steps(self, checkpoint: int, batch: StepBatch) -> None:
        """Keep the steps at which predicates changed, and write the traces that were asked for."""
        numbers = self._numbers(checkpoint, batch)
        names = batch.blank_summary.names
        # A tracker's row has the predicates as bits, or -1 for no change, and then any statistics.
        if names.predicates:
            self._add_changes(numbers, batch, bits=batch.rows[:, :, 0])
        if self.traces:
            for lane in np.flatnonzero(self.traces.are_wanted(numbers)):
                rows = batch.rows[: batch.valid_steps[lane], lane, 1:]
                first_step = int(batch.first_step[lane])
                self.traces.write(int(numbers[lane]), names.statistics, first_step, rows)

    def _add_changes(self, numbers: np.ndarray, batch: StepBatch, bits: np.ndarray) -> None:
        starting = numbers[batch.first_step == 0]
        if len(starting):
            self._changes.put(starting, np.full((len(starting), 2), _START))
        is_live = np.arange(len(bits))[:, None] < batch.valid_steps[None]
        offsets, lanes = np.nonzero(is_live & (bits >= 0))
        if len(lanes):
            steps = batch.first_step[lanes] + offsets + 1
            self._changes.put(numbers[lanes], np.stack([steps, bits[offsets, lanes]], axis=1))

    def add_episodes(self, checkpoint: int, batch: EpisodeBatch) -> None:
        """Keep these episodes' returns and summaries."""
        numbers = self._numbers(checkpoint, batch)
        self.returns.put(numbers, batch.returns)
        self.lengths.put(numbers, batch.lengths)
        self.doubts.put(numbers, batch.doubt)
        task = self._task_of(int(numbers[0]))
        if batch.failure is not None:
            failed = batch.failure.astype(bool)
            self.failures.update(zip(numbers[failed].tolist(), batch.failure[failed], strict=True))
        if (
            task in self._without_success
            and reports_success(batch.summary)[~np.isnan(batch.returns)].any()
        ):
            self._without_success.remove(task)
        if task not in self._summaries:
            self._names[task] = batch.summary.names
            width = row_width(batch.summary.names)
            self._summaries[task] = Spool(self.spans, width, self.job.runner.dtype)
        # Episodes that were played on C come in float64, and may exceed the job's precision.
        with np.errstate(over="ignore"):
            self._summaries[task].put(numbers, as_rows(batch.summary))

    @property
    def rounds(self) -> list[JobResults]:
        """These episodes, and any further ones."""
        return [self, *self.further]

    def episodes_of(self, position: int) -> ConditionEpisodes:
        """Over all the rounds that played this condition."""
        rounds = [part for part in self.rounds if position not in part.job.settled]
        return ConditionEpisodes(
            returns=np.concatenate([part.returns[position].ravel() for part in rounds]),
            lengths=np.concatenate([part.lengths[position].ravel() for part in rounds]),
            doubts=np.concatenate([part.doubts[position].ravel() for part in rounds]),
        )

    def standard_error(self, position: int) -> float:
        """Of a condition's score or, for a task without one, of its mean return."""
        returns = self.episodes_of(position).returns
        scale = self.job.plan.card.score
        points = scale.normalise(returns) if scale else returns
        return float(points.std(ddof=1) / np.sqrt(len(points)))

    def conditions_in(self, span: range) -> range:
        """The positions in the grid of a span's conditions."""
        size = self.job.episodes_per_condition
        return range(span.start // size, span[-1] // size + 1)

    def names(self, span: range) -> Names:
        """The statistics and predicates of a span's task."""
        task = self._task_of(span.start)
        names = self._names[task]
        return names._replace(goals=()) if task in self._without_success else names

    def metrics(self, span: range) -> Columns:
        """The metrics of a span's episodes, diverged or not."""
        task = self._task_of(span.start)
        return self._metrics(self._summaries[task].get(span).values, task, span)

    def metric_types(self) -> dict[str, np.dtype]:
        """The metrics of all the tasks together, each with a float type that holds it."""
        types = {}
        for task in dict.fromkeys(self._task_of(span.start) for span in self.spans):
            no_rows = np.zeros((0, row_width(self._names[task])), self.job.runner.dtype)
            for name, values in self._metrics(no_rows, task, range(0)).items():
                types[name] = np.promote_types(values.dtype, np.float32)
        return types

    def changes(self, span: range) -> PredicateChanges:
        """Of a span's episodes. Of one that was played twice, only the second time counts."""
        numbers, values = self._changes.get(span)
        steps, bits = values.T
        starts = np.flatnonzero(steps == _START)
        last_start = np.full(len(span), -1)
        np.maximum.at(last_start, numbers[starts] - span.start, starts)
        counts = np.arange(len(numbers)) > last_start[numbers - span.start]
        return PredicateChanges(numbers[counts], steps[counts], bits[counts])

    def _numbers(self, checkpoint: int, batch: StepBatch | EpisodeBatch) -> np.ndarray:
        """A request has one checkpoint, and no skipped condition."""
        firsts = self._playable[batch.condition] * self.job.episodes_per_condition
        return firsts + checkpoint * len(self.job.seeds) + batch.episode

    def _task_of(self, number: int) -> Task:
        return self.job.plan.scenarios[number // self.job.episodes_per_condition].task

    def _metrics(self, rows: np.ndarray, task: Task, span: range) -> Columns:
        summary = from_rows(rows, self._names[task])
        return episode_metrics(
            without_success(summary) if task in self._without_success else summary,
            steps=self.lengths.ravel()[span.start : span.stop],
            returns=self.returns.ravel()[span.start : span.stop],
            collision=self.job.plan.nominal.collision,
        )
