"""Where a job's episodes go as they finish: its returns, its spool of metrics and its step traces."""

import csv
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import orjson

from rbench_jax.evaluation.job import Job
from rbench_jax.files.names import csv_text
from rbench_jax.metrics.spool import Spool
from rbench_jax.rollout.request import EpisodeBatch, StepBatch, Stopwatch
from rbench_jax.tasks.task import Task


@dataclass(eq=False)
class JobResults:
    """A job's episodes, by condition, checkpoint and episode. A diverged episode's return is NaN."""

    job: Job
    returns: np.ndarray
    lengths: np.ndarray
    #: Why an episode was played on C MuJoCo in place of the job's engine, as a `Doubt`.
    doubts: np.ndarray
    #: Per condition, where its metrics are. Tasks of different structure have different columns.
    spools: dict[int, Spool] = field(default_factory=dict)
    #: Per condition that needed it and checkpoint, the spread measured for `relative` noise.
    ref_std: dict[int, list[list[float]]] = field(default_factory=dict)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    @property
    def compile_seconds(self) -> float:
        return self.stopwatch.compile_seconds

    @property
    def rollout_seconds(self) -> float:
        return self.stopwatch.rollout_seconds

    @classmethod
    def blank(cls, job: Job) -> "JobResults":
        shape = (len(job.plan.scenarios), len(job.subject.policies), len(job.seeds))
        return cls(job, np.full(shape, np.nan), np.zeros(shape, np.int32), np.zeros(shape, np.int8))

    @cached_property
    def staging(self) -> tempfile.TemporaryDirectory[str]:
        """Holds the step CSVs until the result is saved, on the same file system."""
        assert self.job.out
        self.job.out.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".steps.", suffix=".partial", dir=self.job.out)


def csv_name(sim_env: int, episode: int) -> str:
    return f"env{sim_env}_episode_{episode:04d}.csv"


class EpisodeRecorder:
    """For one checkpoint. `conditions` gives the position in the grid of each that is played."""

    def __init__(self, scored: JobResults, conditions: list[int], checkpoint: int) -> None:
        self.scored = scored
        self.conditions = np.array(conditions)
        self.checkpoint = checkpoint
        if not scored.spools:
            by_task: dict[Task, Spool] = defaultdict(Spool)
            scored.spools = {
                position: by_task[scored.job.plan.scenarios[position].task]
                for position in conditions
            }
        self._changes: dict[int, list[int]] = defaultdict(list)
        self._staging = Path(scored.staging.name) if scored.job.options.save_step_metrics else None

    def _numbers(self, batch: StepBatch | EpisodeBatch) -> np.ndarray:
        _, checkpoints, episodes = self.scored.returns.shape
        return (
            self.conditions[batch.condition] * checkpoints + self.checkpoint
        ) * episodes + batch.episode

    def stepped(self, batch: StepBatch) -> None:
        """Keep the steps at which predicates changed, and write the traces that were asked for."""
        numbers = self._numbers(batch)
        for number in numbers[batch.first_step == 0].tolist():
            self._changes.pop(number, None)
        bits = batch.rows[:, :, 0]
        when, who = np.nonzero(bits >= 0)
        changes = np.stack(
            [numbers[who], batch.first_step[who] + when + 1, bits[when, who]], axis=1, dtype=float
        )
        for number, *change in changes[when < batch.valid_steps[who]].astype(int).tolist():
            self._changes[number] += change
        if self._staging:
            job = self.scored.job
            names = batch.blank_summary.names.statistics
            for lane, number in enumerate(numbers.tolist()):
                sim_env, episode = divmod(number, len(job.seeds))
                if job.traces(int(self.conditions[batch.condition[lane]]), episode):
                    rows = batch.rows[: batch.valid_steps[lane], lane, 1:]
                    _append_rows(
                        self._staging / csv_name(sim_env, episode),
                        names,
                        int(batch.first_step[lane]),
                        rows,
                    )

    def finished(self, batch: EpisodeBatch) -> None:
        """File these episodes' returns and summaries."""
        numbers = self._numbers(batch)
        self.scored.returns.flat[numbers] = batch.returns
        self.scored.lengths.flat[numbers] = batch.lengths
        self.scored.doubts.flat[numbers] = batch.doubt
        changes = [self._changes.pop(number, []) for number in numbers.tolist()]
        self.scored.spools[int(self.conditions[batch.condition[0]])].put(
            numbers, batch.summary, changes
        )


def _append_rows(path: Path, names: tuple[str, ...], first_step: int, rows: np.ndarray) -> None:
    with path.open("a" if first_step else "w", encoding="utf-8", newline="") as file:
        if not first_step:
            csv.writer(file, lineterminator="\n").writerow(["step", *map(csv_text, names)])
        # A JSON array of numbers is a CSV row, and orjson prints floats many times faster than Python.
        lines = (
            orjson.dumps(np.ascontiguousarray(row), option=orjson.OPT_SERIALIZE_NUMPY)[
                1:-1
            ].decode()
            for row in rows
        )
        file.writelines(
            f"{step},{line.replace('null', '')}\n" for step, line in enumerate(lines, first_step)
        )
