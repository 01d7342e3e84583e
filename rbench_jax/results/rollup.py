"""The protocol's roll-ups of one result.

A skipped cell is left out and named, and a diverged one leaves no value.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rbench_jax.results.model import Label

#: By condition, then label.
Labels = dict[str, dict[str, Label]]
ALL = "All"


class Mean(NamedTuple):
    """A figure, with the conditions that it leaves out and those that leave it without a value."""

    value: float | None
    skipped: tuple[str, ...] = ()
    diverged: tuple[str, ...] = ()

    @classmethod
    def of_cell(cls, name: str, value: float | None, skipped: bool) -> Mean:
        """One condition's score."""
        if skipped:
            return cls(None, skipped=(name,))
        if value is None or not math.isfinite(value):
            return cls(None, diverged=(name,))
        return cls(value)


#: By row, then column.
Table = dict[str, dict[str, Mean]]


def combine(
    parts: Iterable[Mean], reduce: Callable[[Sequence[float]], float | None] = statistics.fmean
) -> Mean:
    """Reduce the parts' values, and keep the names of what they lack."""
    parts = list(parts)
    skipped = tuple(dict.fromkeys(name for part in parts for name in part.skipped))
    diverged = tuple(dict.fromkeys(name for part in parts for name in part.diverged))
    values = [part.value for part in parts if part.value is not None]
    return Mean(reduce(values) if values and not diverged else None, skipped, diverged)


def _heading(label: str, value: object) -> str:
    """Spellings that print alike, such as the quartiles 1, "1" and "Q1", are one group."""
    return f"Q{str(value).lstrip('Qq')}" if label == "quartile" else str(value)


def _grouped(names: Iterable[str], labels: Labels, label: str) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        if label in labels[name]:
            groups.setdefault(_heading(label, labels[name][label]), []).append(name)
    return groups


def by_axis(cells: dict[str, Mean], labels: Labels) -> Table:
    """The mean within each axis and then of the axes, for each quartile and for all together."""
    rows: Table = {}
    for axis, names in _grouped(cells, labels, "axis").items():
        quartiles = _grouped(names, labels, "quartile")
        columns = dict(sorted(quartiles.items())) | {ALL: names}
        rows[axis] = {
            column: combine(cells[name] for name in members) for column, members in columns.items()
        }
    if rows:
        headings = sorted(
            {column for row in rows.values() for column in row},
            key=lambda column: (column == ALL, column),
        )
        overall = {
            column: combine(row[column] for row in rows.values() if column in row)
            for column in headings
        }
        rows[ALL if ALL not in rows else "All axes"] = overall
    return rows


def by_channel(cells: dict[str, Mean], labels: Labels) -> Table:
    """The mean of each channel's conditions."""
    return {
        channel: {"mean": combine(cells[name] for name in names)}
        for channel, names in _grouped(cells, labels, "channel").items()
    }


def retention(nominal: Mean, cells: dict[str, Mean]) -> Table:
    """Percent of the nominal score that is kept, beside what independent channels would keep."""
    if "compound" not in cells or (nominal.value is not None and nominal.value <= 0):
        return {}
    kept = {
        name: combine(
            [nominal, cell], lambda pair: 100 * pair[1] / pair[0] if len(pair) == 2 else None
        )
        for name, cell in cells.items()
    }
    singles = [share for name, share in kept.items() if name != "compound"]
    if singles:
        kept["product of single channels"] = combine(
            singles, lambda shares: 100 * math.prod(share / 100 for share in shares)
        )
    return {name: {"retention %": share} for name, share in kept.items()}


def _area(cells: dict[str, Mean], severities: dict[str, float]) -> Mean:
    """The trapezoid area under score against severity, divided by the range of severity."""
    names = sorted(severities, key=severities.__getitem__)
    points = [severities[name] for name in names if cells[name].value is not None]

    def area(values: Sequence[float]) -> float | None:
        slices = (
            (x1 - x0) * (y0 + y1) / 2
            for (x0, y0), (x1, y1) in itertools.pairwise(zip(points, values, strict=True))
        )
        return sum(slices) / (points[-1] - points[0]) if points[-1] > points[0] else None

    return combine((cells[name] for name in names), area)


def across(cells: dict[str, Mean], labels: Labels) -> Table:
    """The mean, worst and area of each axis, and in the last row of all conditions."""
    rows: Table = {}
    axes = _grouped(cells, labels, "axis")
    overall = "all shifted" if "all shifted" not in axes else "all axes"
    for title, names in [*axes.items(), (overall, list(cells))]:
        rows[title] = {
            "mean": combine(cells[name] for name in names),
            "worst": combine((cells[name] for name in names), min),
        }
        severities = {
            name: severity
            for name in names
            if isinstance(severity := labels[name].get("severity"), int | float)
        }
        is_one_axis = len({labels[name].get("axis") for name in names}) == 1
        if is_one_axis and len(severities) == len(names) > 1:
            rows[title]["area"] = _area(cells, severities)
    return rows


def roll_up(cells: dict[str, Mean], labels: Labels, nominal: str | None) -> dict[str, Table]:
    """Every table that the labels and names call for. None counts the nominal condition."""
    shifted = {name: cell for name, cell in cells.items() if name != nominal}
    tables = {
        "axis": by_axis(shifted, labels),
        "channel": by_channel(shifted, labels),
        "retention": retention(cells[nominal], shifted) if nominal else {},
        "across": across(shifted, labels) if len(shifted) > 1 else {},
    }
    return {title: table for title, table in tables.items() if table}
