"""Nominal and shifted scores against the training step, from the results of the rule `all`."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rbench_jax.comparison.episodes import unit_of
from rbench_jax.config.options import ALL_CHECKPOINTS
from rbench_jax.errors import InputError, listed, located, require_type
from rbench_jax.files.atomic import replacing
from rbench_jax.files.names import csv_text, file_name
from rbench_jax.files.printable import printable
from rbench_jax.reporting.alike import require_alike
from rbench_jax.reporting.cells import columns_of, spelt_out
from rbench_jax.reporting.collect import our_entry
from rbench_jax.results.result import Result
from rbench_jax.results.rollup import ALL, Mean, combine

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOMINAL = "nominal"
SHIFTED = "all shifted"


class Checkpoint(NamedTuple):
    """How one checkpoint did."""

    name: str
    #: None for a name such as `best`.
    step: int | None
    #: For `NOMINAL`, `SHIFTED` and each axis, or each channel of a grid without axes.
    scores: dict[str, Mean]

    @classmethod
    def of(cls, result: Result) -> Checkpoint:
        """With the roll-ups that the result's own tables show."""
        cells = result.cells
        scores = {NOMINAL: cells.pop(result.nominal)} if result.nominal else {}
        if cells:
            scores[SHIFTED] = combine(cells.values())
        rollups = result.rollups
        if "axis" in rollups:
            *axes, _ = rollups["axis"].items()
            groups = {axis: row[ALL] for axis, row in axes}
        else:
            groups = {name: row["mean"] for name, row in rollups.get("channel", {}).items()}
        for name, mean in spelt_out(groups).items():
            scores[f"{name} (axis)" if name in (NOMINAL, SHIFTED) else name] = mean
        return cls(Path(result.checkpoints[0]).name, result.record.train_step, scores)


def _cell(mean: Mean) -> str:
    if mean.value is None:
        return "diverged" if mean.diverged else "skipped"
    return f"{mean.value:.1f}*" if mean.skipped else f"{mean.value:.1f}"


@dataclass(frozen=True)
class TrainingCurves:
    """Every checkpoint of some runs, on one task and grid. It prints as its table."""

    task: str
    grid: str
    #: "score", or "return" for a task without a score range.
    unit: str
    #: By method and then run, in training order.
    methods: dict[str, dict[str, list[Checkpoint]]]

    @property
    def checkpoints(self) -> list[tuple[str, str, Checkpoint]]:
        """Each with its method and run."""
        return [
            (method, run, checkpoint)
            for method, runs in self.methods.items()
            for run, checkpoints in runs.items()
            for checkpoint in checkpoints
        ]

    @property
    def columns(self) -> list[str]:
        """The names of the scores that each checkpoint has."""
        return columns_of(checkpoint.scores for *_, checkpoint in self.checkpoints)

    def _notes(self) -> Iterator[str]:
        checkpoints = [checkpoint for *_, checkpoint in self.checkpoints]
        means = (mean for checkpoint in checkpoints for mean in checkpoint.scores.values())
        if skipped := combine(means).skipped:
            yield f"* leaves out what was skipped: {', '.join(skipped)}."
        if undated := dict.fromkeys(found.name for found in checkpoints if found.step is None):
            yield f"Not drawn, since the name gives no training step: {', '.join(undated)}."
        yield "This is a diagnostic. A checkpoint that is chosen by these scores is flattered."

    def __str__(self) -> str:
        from rbench_jax.cli.terminal import table

        columns = self.columns
        rows = [["run", "checkpoint", *columns]]
        for _, run, found in self.checkpoints:
            rows.append([run, found.name, *(_cell(found.scores[name]) for name in columns)])
        heading = printable(f"{self.unit.capitalize()}s on {self.task}, grid {self.grid}")
        notes = "\n".join(map(printable, self._notes()))
        return "\n\n".join([heading, table(rows, left=(0, 1), plain=True), notes])

    __repr__ = __str__

    def plot(self) -> Figure:
        """A panel for all shifted conditions and one for each axis, with the nominal score."""
        from rbench_jax.comparison.training_figure import draw  # brings in Matplotlib

        return draw(self)

    def save(self, folder: str | Path) -> Path:
        """Write the figure as PNG and PDF, and the table as CSV. Returns the PNG's path."""
        require_type("folder", folder, str | PathLike, "a path")
        stem = Path(folder, file_name(f"{self.grid}_{self.task}"))
        figure = self.plot()
        columns = self.columns
        with located(folder):
            for kind in ("png", "pdf"):
                with replacing(Path(f"{stem}.{kind}"), binary=True) as file:
                    figure.savefig(file, format=kind)
            with replacing(Path(f"{stem}.csv")) as file:
                writer = csv.writer(file)
                writer.writerow(["method", "run", "checkpoint", "step", *map(csv_text, columns)])
                for method, run, found in self.checkpoints:
                    values = [found.scores[name].value for name in columns]
                    writer.writerow(
                        [*map(csv_text, (method, run, found.name)), found.step, *values]
                    )
        return Path(f"{stem}.png")


def _curves(task: str, grid: str, results: list[Result]) -> TrainingCurves:
    # A checkpoint is held to the others' task and grid, but is no seed of a method.
    entries = (our_entry(result.path or Path(result.source), result) for result in results)
    require_alike({str(number): [entry] for number, entry in enumerate(entries)})
    methods: dict[str, dict[str, list[Checkpoint]]] = {}
    for result in sorted(results, key=_order):
        runs = methods.setdefault(result.record.method, {})
        runs.setdefault(result.source, []).append(Checkpoint.of(result))
    return TrainingCurves(task, grid, unit_of(results[0]), methods)


def _order(result: Result) -> tuple[str, str, float, str]:
    step = result.record.train_step
    place = float("inf") if step is None else step
    return result.record.method, result.source, place, result.checkpoints[0]


def training_curves(results: Iterable[Result]) -> list[TrainingCurves]:
    """One for each task and grid, from what `evaluate_runs(..., checkpoint="all")` scored."""
    groups = defaultdict(list)
    for result in listed("results", results, Result, "Results"):
        record = result.record
        if record.checkpoint_rule != ALL_CHECKPOINTS:
            raise InputError("was not scored with the checkpoint rule 'all'", result.source)
        groups[record.task.env_id, record.provenance.grid.name].append(result)
    return [_curves(task, grid, group) for (task, grid), group in sorted(groups.items())]
