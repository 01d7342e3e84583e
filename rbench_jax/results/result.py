"""A result, as the library returns it and as it is read back from its file."""

import json
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from rbench_jax.errors import InputError, located, unknown
from rbench_jax.files.json_stream import stream_json
from rbench_jax.files.schema import validate
from rbench_jax.results.model import (
    FORMAT_VERSION,
    LABELS,
    PRODUCT,
    ConditionEntry,
    Record,
    UpstreamRecord,
)
from rbench_jax.results.rollup import Mean, roll_up

METRICS_FILE, EPISODES_FILE = "eval_results.json", "eval_episodes.json"
#: The words by which a report knows that warning.
NEAR_RANDOM = "is near random"


def _same_return(first: float | None, second: float | None) -> bool:
    """A formatter may have dropped the last digits."""
    if first is None or second is None:
        return first is second
    return math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-6)


@dataclass(frozen=True)
class Result:
    """`data` is the result file's content. `result["nominal"]` is one condition's entry."""

    data: dict[str, Any]
    path: Path | None = None
    #: Holds the episodes of a result that has no files.
    _table: Any = field(default=None, compare=False)

    @classmethod
    def load(cls, path: str | Path) -> "Result":
        """Read a result of ours, or of RobustRLlib's evaluator."""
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
        in_grid_order = {name: conditions[name] for name in result._written if name in conditions}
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
                "Score the run with rbench_jax.eval"
            )
        return self.content

    @property
    def entries(self) -> dict[str, ConditionEntry]:
        """`conditions` with types."""
        return self.content.conditions

    @property
    def provenance(self) -> dict[str, Any]:
        """Empty in a result that another tool wrote."""
        provenance = self.data.get("provenance")
        return (
            provenance
            if isinstance(provenance, dict) and provenance.get("product") == PRODUCT
            else {}
        )

    @property
    def predates_run_names(self) -> bool:
        """Up to 0.2.0, `run` held the run's folder, and tasks were digested in another way."""
        return bool(self.provenance) and "source" not in self.provenance

    @property
    def source(self) -> str:
        """The run's folder or the lone policy, as it was given when it was scored."""
        return str(self.provenance.get("source", self.data.get("run")))

    @property
    def checkpoints(self) -> list[str]:
        """One, or several under the rule last:K."""
        recorded = self.data.get("checkpoint") or []
        return list(map(str, recorded if isinstance(recorded, list) else [recorded]))

    @property
    def elapsed_seconds(self) -> float:
        """Compiling and rolling out together."""
        return self.data["timing"]["compile_seconds"] + self.data["timing"]["rollout_seconds"]

    @property
    def _written(self) -> dict[str, dict[str, Any]]:
        return {
            condition["name"]: condition
            for condition in self.provenance.get("grid", {}).get("grid", [])
        }

    @property
    def conditions(self) -> dict[str, dict[str, Any]]:
        return self.data["conditions"]

    def __getitem__(self, condition: str) -> dict[str, Any]:
        if condition not in self.conditions:
            raise KeyError(unknown("condition", condition, self.conditions))
        return self.conditions[condition]

    @property
    def measure(self) -> str:
        """What tables show: the score or, for a task without reference returns, the mean return."""
        return (
            "score"
            if any("score" in entry for entry in self.conditions.values())
            else "return_mean"
        )

    @property
    def scores(self) -> dict[str, float | None]:
        """None for a condition that was skipped or that diverged."""
        measure = self.measure
        return {name: entry.get(measure) for name, entry in self.conditions.items()}

    @property
    def labels(self) -> dict[str, dict[str, Any]]:
        """By condition. A skipped one has none in its entry, so its own come from the recorded grid."""
        written = self._written
        merged = {name: written.get(name, {}) | entry for name, entry in self.conditions.items()}
        return {
            name: {label: entry[label] for label in LABELS if entry.get(label) is not None}
            for name, entry in merged.items()
        }

    @property
    def cells(self) -> dict[str, Mean]:
        scores = self.scores
        return {
            name: Mean.of_cell(name, scores[name], "skipped" in entry)
            for name, entry in self.conditions.items()
        }

    @property
    def rollups(self) -> dict[str, dict[str, dict[str, Mean]]]:
        """Tables by title, then row, then column: `rollups["axis"]["gravity"]["Q1"].value`."""
        return roll_up(self.cells, self.labels)

    def _beside(self, name: str) -> Path:
        assert self.path
        return self.path.with_suffix("") / name

    def _mismatch(self, name: str) -> InputError:
        problem = f"does not hold the episodes of this result ({self.path})"
        remedy = "Load the result again if it was replaced, or else score the run again"
        return InputError(f"{problem}. {remedy}", str(self._beside(name)))

    def metrics(self, condition: str | None = None) -> dict[str, dict[str, float | None]]:
        """Mean, std, min, max and count of each episode metric, over one condition or over all."""
        entries = self.conditions.values() if condition is None else [self[condition]]
        if condition is not None and "skipped" in self[condition]:
            raise KeyError(f"{condition!r} was skipped, so it has no metrics")
        key = "metrics" if condition is None else "metrics_per_condition"
        if self._table:
            held = self._table.aggregates()[key]
            return held if condition is None else held[condition]
        found: dict[str, Any] = next(stream_json(self._beside(METRICS_FILE), key), {})
        metrics = found if condition is None else found.get(condition, {})
        returns = [
            value for entry in entries for value in entry.get("returns", ()) if value is not None
        ]
        stated = metrics.get("return", {})
        mean = statistics.fmean(returns) if returns else None
        if stated.get("count", 0) != len(returns) or not _same_return(stated.get("mean"), mean):
            raise self._mismatch(METRICS_FILE)
        return metrics

    def episodes(self) -> Iterator[dict[str, Any]]:
        """One record per episode, as in eval_episodes.json, read one at a time."""
        if self._table:
            yield from self._table.records()
            return
        unread = sum(len(entry.get("returns", ())) for entry in self.conditions.values())
        for record in stream_json(self._beside(EPISODES_FILE), "item"):
            if not self._holds(record):
                raise self._mismatch(EPISODES_FILE)
            unread -= 1
            yield record
        if unread:
            raise self._mismatch(EPISODES_FILE)

    def _holds(self, record: dict[str, Any]) -> bool:
        try:
            returns = self.conditions[record["condition"]]["returns"]
            number = (
                record["sim_env_idx"] * self.data["episodes"] + record["episode_idx_for_sim_env"]
            )
            return _same_return(record["return"], returns[number % len(returns)])
        except (KeyError, TypeError):
            return False

    def __repr__(self) -> str:
        return (
            f"Result({self.data.get('run')!r}, {len(self.conditions)} conditions, path={self.path})"
        )
