"""A result, as the library returns it and as it is read back from its file."""

from __future__ import annotations

import json
import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from rbench_jax.errors import InputError, located, require_type, unknown
from rbench_jax.files.arrow import read_parquet
from rbench_jax.files.json_stream import stream_json
from rbench_jax.files.schema import validate
from rbench_jax.results.aggregates import Aggregates, MetricSummary
from rbench_jax.results.episode_records import EpisodeChunk, EpisodeRecord, aggregated, as_dicts
from rbench_jax.results.frames import data_frame, read_trace, trace_name
from rbench_jax.results.model import (
    FORMAT_VERSION,
    PRODUCT,
    ConditionEntry,
    Labelled,
    Record,
    UpstreamRecord,
)
from rbench_jax.results.rollup import Labels, Mean, Table, roll_up

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from rbench_jax.evaluation.job import Job

METRICS_FILE = "eval_results.json"
EPISODES_FILE = "eval_episodes.json"
PARQUET_FILE = "eval_episodes.parquet"
TRACES = "step_metrics"
#: The words by which a report knows that warning.
NEAR_RANDOM = "is near random"

#: A mapping as it stands in the file, for users who index it by key.
Untyped = dict[str, Any]


def _same_return(first: float | None, second: float | None) -> bool:
    """A formatter may have dropped the last digits."""
    if first is None or second is None:
        return first is second
    return math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-6)


class Unsaved(NamedTuple):
    """What goes into the files beside a result, before they are written."""

    chunks: Callable[[], Iterator[EpisodeChunk]]
    #: The options, for eval_results.json.
    args: Mapping[str, object]
    with_json: bool
    #: A temporary folder of step traces, which lasts as long as `chunks`.
    traces: Path | None


@dataclass(frozen=True)
class Result:
    """`data` is the result file's content. `result["nominal"]` is one condition's entry."""

    data: Untyped
    path: Path | None = None
    _unsaved: Unsaved | None = field(default=None, compare=False)
    #: What `evaluate` scored, so that a policy or a task without a file can be played again.
    job: Job | None = field(default=None, compare=False)

    @classmethod
    def of(cls, record: Record, path: Path | None = None, unsaved: Unsaved | None = None) -> Result:
        """A result that was just scored, with its file or else with its episodes."""
        result = cls(record.as_written(), path, unsaved)
        vars(result)["content"] = record  # it needs no second check
        return result

    @classmethod
    def load(cls, path: str | Path) -> Result:
        """Read a result of ours, or of RobustRLlib's evaluator."""
        require_type("path", path, str | PathLike, "a path")
        path = Path(path)
        with located(path):
            try:
                data = json.loads(path.read_bytes())
            except (ValueError, RecursionError) as error:
                raise InputError(f"not valid JSON ({error}). Score the run again") from None
            conditions = data.get("conditions") if isinstance(data, dict) else None
            if not isinstance(conditions, dict) or not all(
                isinstance(entry, dict) for entry in conditions.values()
            ):
                raise InputError("not a result file: it has no mapping of 'conditions'")
            if data.get("format_version", FORMAT_VERSION) not in range(FORMAT_VERSION + 1):
                raise InputError(
                    "a later release of rbench-jax wrote this result. Upgrade to read it"
                )
        result = cls(data, path)
        # A formatter may have sorted the keys, and the numbering of episodes follows the grid.
        names = (entry["name"] for entry in result.provenance.get("grid", {}).get("grid", []))
        in_grid_order = {name: conditions[name] for name in names if name in conditions}
        data["conditions"] = in_grid_order | conditions
        return result

    @cached_property
    def content(self) -> Record | UpstreamRecord:
        """`data` with types: a `Record` if rbench-jax wrote it."""
        with located(self.path or "result"):
            if self.provenance:
                return validate(Record, self.data)
            return validate(UpstreamRecord, self.data)

    @property
    def record(self) -> Record:
        """`content`, for uses that need more than another tool records."""
        if not isinstance(self.content, Record):
            raise InputError(
                "another tool wrote this result, and it does not record its shifts. "
                "Score the run with rbench eval"
            )
        return self.content

    @property
    def entries(self) -> dict[str, ConditionEntry]:
        """`conditions` with types."""
        return self.content.conditions

    @property
    def conditions(self) -> dict[str, Untyped]:
        """Each condition's entry by its name, in grid order."""
        return self.data["conditions"]

    def __getitem__(self, condition: str) -> Untyped:
        if condition not in self.conditions:
            raise KeyError(unknown("condition", condition, self.conditions))
        return self.conditions[condition]

    @property
    def provenance(self) -> Untyped:
        """Empty in a result that another tool wrote."""
        provenance = self.data.get("provenance")
        if isinstance(provenance, dict) and provenance.get("product") == PRODUCT:
            return provenance
        return {}

    @property
    def source(self) -> str:
        """The run's folder or the lone policy, as it was given when it was scored."""
        if isinstance(self.content, Record) and self.content.provenance.source:
            return self.content.provenance.source
        return str(self.content.run)

    @property
    def checkpoints(self) -> list[str]:
        """One, or several under the rule last:K."""
        recorded = self.content.checkpoint or []
        return recorded if isinstance(recorded, list) else [recorded]

    @property
    def elapsed_seconds(self) -> float:
        """Compiling and rolling out together."""
        return self.record.timing.elapsed_seconds

    @property
    def measure(self) -> str:
        """The key that tables show: the score or, for a task without one, the mean return."""
        has_scores = any(entry.has("score") for entry in self.entries.values())
        return "score" if has_scores else "return_mean"

    @property
    def scores(self) -> dict[str, float | None]:
        """Each condition's `measure`, or None if it was skipped or diverged."""
        measure = self.measure
        return {name: getattr(entry, measure) for name, entry in self.entries.items()}

    @property
    def labels(self) -> Labels:
        """By condition. A skipped one has none in its entry, and gets those of the grid."""
        in_grid: dict[str, Labelled] = {}
        if isinstance(self.content, Record):
            in_grid = {entry.name: entry for entry in self.content.provenance.grid.grid}
        return {
            name: in_grid.get(name, entry).labels | entry.labels
            for name, entry in self.entries.items()
        }

    @property
    def nominal(self) -> str | None:
        """The condition called `nominal`, or else the first that has no shift and no label."""
        if "nominal" in self.entries:
            return "nominal"
        grid = self.content.provenance.grid.grid if isinstance(self.content, Record) else []
        for condition in grid:
            is_shifted = condition.shifts or condition.env_id or condition.env_kwargs
            if not is_shifted and not condition.labels and condition.name in self.entries:
                return condition.name
        return None

    @property
    def cells(self) -> dict[str, Mean]:
        """`scores`, with the reason where one is missing."""
        return {
            name: Mean.of_cell(name, score, self.entries[name].is_skipped)
            for name, score in self.scores.items()
        }

    @property
    def rollups(self) -> dict[str, Table]:
        """Tables by title, then row, then column: `rollups["axis"]["gravity"]["Q1"].value`."""
        return roll_up(self.cells, self.labels, self.nominal)

    def metrics(self, condition: str | None = None) -> MetricSummary:
        """Mean, std, min, max and count of each episode metric, over one condition or over all."""
        if condition is not None and "skipped" in self[condition]:
            raise KeyError(f"{condition!r} was skipped, so it has no metrics")
        if not self._unsaved and self._beside(METRICS_FILE).exists():
            return self._stored_metrics(condition)
        if condition is None:
            return self._aggregates.overall()
        return self._aggregates.of_condition(condition)

    @cached_property
    def _aggregates(self) -> Aggregates:
        if not self._unsaved:
            return aggregated(self.episodes())
        aggregates = Aggregates()
        for chunk in self._unsaved.chunks():
            aggregates.add(chunk.conditions, chunk.metrics, chunk.values)
        return aggregates

    def _stored_metrics(self, condition: str | None) -> MetricSummary:
        path = self._beside(METRICS_FILE)
        key = "metrics" if condition is None else "metrics_per_condition"
        found: Untyped = next(stream_json(path, key), {})
        metrics = found if condition is None else found.get(condition, {})
        entries = self.entries.values() if condition is None else [self.entries[condition]]
        returns = [value for entry in entries for value in entry.returns if value is not None]
        mean = statistics.fmean(returns) if returns else None
        stated = metrics.get("return", {})
        if stated.get("count", 0) != len(returns) or not _same_return(stated.get("mean"), mean):
            raise self._mismatch(path)
        return metrics

    def episodes(self) -> Iterator[EpisodeRecord]:
        """One record per episode, as in eval_episodes.json, read one at a time."""
        if self._unsaved:
            for chunk in self._unsaved.chunks():
                yield from as_dicts(chunk.records)
            return
        # The JSON file comes first, since earlier releases keep that one alone up to date.
        path = self._beside(EPISODES_FILE)
        if path.exists() or not self._beside(PARQUET_FILE).exists():
            records = stream_json(path, "item")
        else:
            path = self._beside(PARQUET_FILE)
            records = (record for batch in read_parquet(path) for record in as_dicts(batch))
        unread = sum(len(entry.returns) for entry in self.entries.values())
        for record in records:
            if not self._holds(record):
                raise self._mismatch(path)
            unread -= 1
            yield record
        if unread:
            raise self._mismatch(path)

    @property
    def trace_files(self) -> dict[tuple[str, int], Path]:
        """The step traces that were taken, by condition and position in its `returns`."""
        folder = self._unsaved.traces if self._unsaved else self.path and self._beside(TRACES)
        if folder is None:
            return {}
        taken = {path.name for path in folder.glob("*.csv")}
        files = {}
        for position, (name, entry) in enumerate(self.entries.items()):
            episodes = len(entry.returns) if taken else 0
            for episode in range(episodes):
                file = trace_name(position * episodes + episode, episodes // len(self.checkpoints))
                if file in taken:
                    files[name, episode] = folder / file
        return files

    def steps(self, condition: str, episode: int = 0) -> dict[str, np.ndarray]:
        """Each statistic at every step of the episode at this position in `returns`."""
        episodes = len(self[condition].get("returns", []))
        path = self.trace_files.get((condition, episode))
        if path is None:
            raise InputError(
                f"episode {episode} of {condition!r}, which has {episodes}, has no step trace. "
                "Score with save_step_metrics=True, and check any step_conditions and step_episodes"
            )
        return read_trace(path)

    def to_pandas(
        self, rows: Literal["conditions", "episodes", "steps"] = "conditions"
    ) -> pandas.DataFrame:
        """A row for each condition, each episode or each traced step. It needs pandas."""
        return data_frame(self, rows)

    def plot(self, kind: str | None = None) -> Figure:
        """A Matplotlib figure: by default the first that the grid allows of these kinds.

        They are "map_<name>" for a sweep of two axes, "curves" against severity, and "bars".
        """
        from rbench_jax.reporting.result_plot import plot

        return plot(self, kind)

    def save(self, out: str | Path, *, overwrite: bool = False) -> Path:
        """Write the files that `evaluate(out=...)` would, and give the result file's path.

        `out` is a folder, or that path itself if it ends in .json.
        """
        from rbench_jax.results.store import save_copy

        require_type("out", out, str | PathLike, "a path")
        return save_copy(self, self._unsaved, Path(out), overwrite)

    def _holds(self, record: EpisodeRecord) -> bool:
        try:
            returns = self.entries[record["condition"]].returns
            first = record["sim_env_idx"] % len(self.checkpoints) * self.content.episodes
            number = first + record["episode_idx_for_sim_env"]
            return _same_return(record["return"], returns[number])
        except LookupError, TypeError, ZeroDivisionError:
            return False

    def _beside(self, name: str) -> Path:
        assert self.path
        return self.path.with_suffix("") / name

    def _mismatch(self, path: Path) -> InputError:
        problem = f"does not hold the episodes of this result ({self.path})"
        remedy = "Load the result again if it was replaced, or else score the run again"
        return InputError(f"{problem}. {remedy}", str(path))

    def __getstate__(self) -> dict[str, object]:
        """A job holds devices, which cannot be pickled."""
        return vars(self) | {"job": None}

    def __str__(self) -> str:
        from rbench_jax.cli.tables import describe

        return "\n\n".join(describe(self, plain=True))

    def _repr_html_(self) -> str:
        from rbench_jax.reporting.page import result_html

        return result_html(self)

    def __repr__(self) -> str:
        run = self.data.get("run")
        return f"Result({run!r}, {len(self.conditions)} conditions, path={self.path})"
