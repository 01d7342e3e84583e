"""A result, as the library returns it and as it is read back from its file."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rbench_jax.errors import InputError, located, unknown
from rbench_jax.protocol.rollup import LABELS, Mean, roll_up

FORMAT_VERSION = 1
PRODUCT = "rbench-jax"
METRICS_FILE, EPISODES_FILE = "eval_results.json", "eval_episodes.json"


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
            if not isinstance(conditions, dict) or not all(isinstance(entry, dict) for entry in conditions.values()):
                raise InputError("not a result file: it has no mapping of 'conditions'")
            if data.get("format_version", FORMAT_VERSION) not in range(FORMAT_VERSION + 1):
                raise InputError("a later release of rbench-jax wrote this result. Upgrade to read it")
        return cls(data, path)

    @property
    def provenance(self) -> dict[str, Any]:
        """Empty in a result that another tool wrote."""
        provenance = self.data.get("provenance")
        return provenance if isinstance(provenance, dict) and provenance.get("product") == PRODUCT else {}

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
        return "score" if any("score" in entry for entry in self.conditions.values()) else "return_mean"

    @property
    def scores(self) -> dict[str, float | None]:
        """None for a condition that was skipped or that diverged."""
        measure = self.measure
        return {name: entry.get(measure) for name, entry in self.conditions.items()}

    @property
    def labels(self) -> dict[str, dict[str, Any]]:
        """By condition. A skipped one has none in its entry, so its own come from the recorded grid."""
        written = {condition["name"]: condition for condition in self.provenance.get("grid", {}).get("grid", [])}
        merged = {name: written.get(name, {}) | entry for name, entry in self.conditions.items()}
        return {
            name: {label: entry[label] for label in LABELS if entry.get(label) is not None}
            for name, entry in merged.items()
        }

    @property
    def cells(self) -> dict[str, Mean]:
        scores = self.scores
        return {name: Mean.of_cell(name, scores[name], "skipped" in entry) for name, entry in self.conditions.items()}

    @property
    def rollups(self) -> dict[str, dict[str, dict[str, Mean]]]:
        """Tables by title, then row, then column: `rollups["axis"]["gravity"]["Q1"].value`."""
        return roll_up(self.cells, self.labels)

    def _beside(self, name: str) -> Path:
        assert self.path
        return self.path.with_suffix("") / name

    def metrics(self, condition: str | None = None) -> dict[str, dict[str, float | None]]:
        """Mean, std, min, max and count of each episode metric, over one condition or over all."""
        if self._table:
            aggregates = self._table.aggregates()
        else:
            with located(self._beside(METRICS_FILE)), self._beside(METRICS_FILE).open(encoding="utf-8") as file:
                # The aggregates come after the per-episode lists, which can be far larger.
                aggregates = json.loads(
                    "{" + "".join(itertools.dropwhile(lambda line: not line.startswith('"metrics":'), file))
                )
        return aggregates["metrics"] if condition is None else aggregates["metrics_per_condition"][condition]

    def episodes(self) -> Iterator[dict[str, Any]]:
        """One record per episode, as in eval_episodes.json, read one at a time."""
        if self._table:
            yield from self._table.records()
        else:
            with located(self._beside(EPISODES_FILE)), self._beside(EPISODES_FILE).open(encoding="utf-8") as file:
                yield from (json.loads(line.rstrip(",\n")) for line in file if line.startswith("{"))

    def __repr__(self) -> str:
        return f"Result({self.data.get('run')!r}, {len(self.conditions)} conditions, path={self.path})"
