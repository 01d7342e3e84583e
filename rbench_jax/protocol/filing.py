"""Where a job's episodes go as they finish: its returns, its spool of metrics and its step traces."""

import csv
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from rbench_jax.files.names import csv_text
from rbench_jax.metrics.spool import Spool
from rbench_jax.protocol.job import Job
from rbench_jax.rollout.work import Lanes, Recorder


@dataclass(eq=False)
class Scored:
    """A job's episodes, by condition, checkpoint and episode. A diverged episode's return is NaN."""

    job: Job
    returns: np.ndarray
    lengths: np.ndarray
    capped_solves: np.ndarray
    #: Per condition, where its metrics are. Tasks of different structure have different columns.
    spools: dict[int, Spool] = field(default_factory=dict)
    #: Per condition that needed it and checkpoint, the spread measured for `relative` noise.
    ref_std: dict[int, list[list[float]]] = field(default_factory=dict)
    compile_seconds: float = 0.0
    rollout_seconds: float = 0.0

    @classmethod
    def blank(cls, job: Job) -> "Scored":
        shape = (len(job.plan.scenarios), len(job.subject.policies), len(job.seeds))
        return cls(job, np.full(shape, np.nan), np.zeros(shape, np.int32), np.zeros(shape, np.int32))

    @cached_property
    def staging(self) -> tempfile.TemporaryDirectory[str]:
        """Holds the step CSVs until the result is saved, on the same file system."""
        assert self.job.out
        self.job.out.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".steps.", suffix=".partial", dir=self.job.out)


def csv_name(sim_env: int, episode: int) -> str:
    return f"env{sim_env}_episode_{episode:04d}.csv"


class Filing(Recorder):
    """For one checkpoint on one ensemble. `conditions` gives each scenario's position in the grid."""

    def __init__(self, scored: Scored, conditions: list[int], checkpoint: int) -> None:
        self.scored, self.conditions, self.checkpoint = scored, np.array(conditions), checkpoint
        self._spool = scored.spools.get(conditions[0]) or Spool()
        scored.spools |= dict.fromkeys(conditions, self._spool)
        self._changes: dict[int, list[int]] = defaultdict(list)
        self._staging = Path(scored.staging.name) if scored.job.options.save_step_metrics else None

    def _numbers(self, lanes: Lanes) -> np.ndarray:
        _, checkpoints, episodes = self.scored.returns.shape
        return (self.conditions[lanes.scenario] * checkpoints + self.checkpoint) * episodes + lanes.episode

    def stepped(self, lanes: Lanes, steps: np.ndarray, rows: np.ndarray, blank_summary: Any) -> None:
        numbers, (when, who) = self._numbers(lanes), np.nonzero(rows[:, :, 0] >= 0)
        changes = np.stack([numbers[who], lanes.steps[who] + when + 1, rows[when, who, 0]], axis=1, dtype=float)
        for number, *change in changes[when < steps[who]].astype(int).tolist():
            self._changes[number] += change
        if self._staging:
            for lane, number in enumerate(numbers.tolist()):
                sim_env, episode = divmod(number, len(self.scored.job.seeds))
                if self.scored.job.traces(int(self.conditions[lanes.scenario[lane]]), episode):
                    path, names = self._staging / csv_name(sim_env, episode), blank_summary.names.statistics
                    _append_rows(path, names, int(lanes.steps[lane]), rows[: steps[lane], lane, 1:])

    def finished(self, lanes: Lanes, status: np.ndarray, summary: Any) -> None:
        scored, numbers, (steps, returns, capped) = self.scored, self._numbers(lanes), lanes.totals.T
        scored.returns.flat[numbers] = returns
        scored.lengths.flat[numbers], scored.capped_solves.flat[numbers] = steps, capped
        self._spool.put(numbers, summary, [self._changes.pop(number, []) for number in numbers.tolist()])


def _append_rows(path: Path, names: tuple[str, ...], first_step: int, rows: np.ndarray) -> None:
    with path.open("a", encoding="utf-8", newline="") as file:
        if not first_step:
            csv.writer(file, lineterminator="\n").writerow(["step", *map(csv_text, names)])
        # A JSON array of numbers is a CSV row, and orjson prints floats many times faster than Python.
        lines = (
            orjson.dumps(np.ascontiguousarray(row), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode() for row in rows
        )
        file.writelines(f"{step},{line.replace('null', '')}\n" for step, line in enumerate(lines, first_step))
