"""The report's tables, before they are given any format."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rbench_jax.protocol.rollup import ALL, Mean, combine
from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.statistics import Estimate, interquartile_mean, over_seeds, probability_of_improvement

ALL_TASKS = "all tasks"
_SPREAD = "mean ± sample sd over training seeds"


@dataclass(frozen=True)
class Sheet:
    grid: str
    task: str
    title: str
    about: str
    corner: str
    rows: dict[str, dict[str, Estimate | str]]
    decimals: int = 1

    @property
    def columns(self) -> list[str]:
        return list(
            dict.fromkeys(column for row in sorted(self.rows.values(), key=len, reverse=True) for column in row)
        )


def _flat_rollups(tables: dict[str, dict[str, dict[str, Mean]]]) -> dict[str, dict[str, Mean]]:
    """Each roll-up as one row of named values, so that methods can be the rows."""
    flat = {}
    if "axis" in tables:
        *axes, (_, overall) = tables["axis"].items()
        flat["by quartile"] = overall
        flat["by axis"] = {axis: row[ALL] for axis, row in axes}
    for title, heading in (("channel", "by channel"), ("retention", "retention, % of nominal")):
        if title in tables:
            flat[heading] = {name: next(iter(row.values())) for name, row in tables[title].items()}
    if "across" in tables:
        *axes, (_, overall) = tables["across"].items()
        flat["across conditions"] = overall | {f"area, {axis}": row["area"] for axis, row in axes if "area" in row}
    return flat


def _rollups(panel: Panel) -> dict[str, dict[str, dict[str, Estimate]]]:
    """By title, then method, then column. Each is rolled up within a seed first."""
    tables: dict[str, dict[str, dict[str, Estimate]]] = {}
    for method, seeds in panel.rollups.items():
        flat = [_flat_rollups(seed) for seed in seeds]
        for title, columns in flat[0].items():
            if all(title in seed for seed in flat):
                tables.setdefault(title, {})[method] = {
                    column: over_seeds([seed[title][column] for seed in flat]) for column in columns
                }
    return tables


def condition_estimates(panel: Panel) -> dict[str, dict[str, Estimate]]:
    return {
        name: {method: over_seeds([seed[name] for seed in seeds]) for method, seeds in panel.cells.items()}
        for name in panel.labels
    }


def _panel_sheets(panel: Panel) -> Iterator[Sheet]:
    place, about = (panel.grid, panel.task), f"{panel.measure}, {_SPREAD}"
    methods: dict[str, dict[str, Estimate | str]] = {
        method: {
            "seeds": str(len(entries)),
            "checkpoint rule": str(entries[0].result.data.get("checkpoint_rule")),
            "episodes": str(entries[0].result.data.get("episodes")),
            "engine": ", ".join(sorted({entry.result.data.get("engine", "RobustRLlib") for entry in entries})),
        }
        for method, entries in panel.seeds.items()
    }
    yield Sheet(*place, "methods", "what was scored", "method", methods)
    for title, rows in _rollups(panel).items():
        yield Sheet(
            *place,
            title,
            f"{about}; nominal is not counted",
            "method",
            {method: dict(row) for method, row in rows.items()},
        )
    yield Sheet(
        *place,
        "by condition",
        about,
        "condition",
        {name: dict(row) for name, row in condition_estimates(panel).items()},
    )
    if falls := _falls(panel):
        yield Sheet(*place, "falls", "share of episodes that fell, and through which predicate", "condition", falls)


def _falls(panel: Panel) -> dict[str, dict[str, Estimate | str]]:
    def shares(cells: list[dict[str, Any]]) -> str:
        if any(cell.get("fall_rate") is None for cell in cells):
            return ""
        causes = {name: np.mean([cell["fall_causes"][name] for cell in cells]) for name in cells[0]["fall_causes"]}
        listed = ", ".join(f"{name} {share:.0%}" for name, share in causes.items() if share)
        return f"{np.mean([cell['fall_rate'] for cell in cells]):.0%}" + f" ({listed})" * bool(listed)

    rows: dict[str, dict[str, Estimate | str]] = {
        name: {method: shares([entry.result[name] for entry in entries]) for method, entries in panel.seeds.items()}
        for name in panel.labels
    }
    return rows if any(any(row.values()) for row in rows.values()) else {}


def _task_means(panels: Sequence[Panel], methods: list[str]) -> Iterator[Sheet]:
    per_task = [_rollups(panel) for panel in panels]
    for title in (
        title for title in ("by quartile", "by axis", "by channel") if all(title in tables for tables in per_task)
    ):
        rows: dict[str, dict[str, Estimate | str]] = {method: {} for method in methods}
        for method in methods:
            for column in (
                column for column in per_task[0][title][method] if all(column in t[title][method] for t in per_task)
            ):
                parts = [tables[title][method][column] for tables in per_task]
                mean = combine(Mean(part.value, part.skipped, part.diverged) for part in parts)
                rows[method][column] = Estimate(mean.value, min(part.seeds for part in parts), None, None, *mean[1:])
        yield Sheet(panels[0].grid, ALL_TASKS, title, "score, mean of the tasks", "method", rows)


def _scores(panel: Panel, method: str) -> np.ndarray:
    """Seeds x shifted conditions, with NaN where there is no score."""
    return np.array([[seed[name].value for name in _shifted(panel)] for seed in panel.cells[method]], float)


def _shifted(panel: Panel) -> list[str]:
    return [name for name in panel.labels if name != "nominal"] or list(panel.labels)


def _comparisons(panels: Sequence[Panel], methods: list[str], task: str) -> Iterator[Sheet]:
    scores = {method: [_scores(panel, method) for panel in panels] for method in methods}
    gaps = {
        method: combine(seed[name] for p in panels for seed in p.cells[method] for name in _shifted(p))
        for method in methods
    }

    def compare(*names: str) -> Estimate:
        missing = combine(gaps[name] for name in names)
        usable = [
            ~np.isnan(np.vstack(sides)).any(axis=0) for sides in zip(*(scores[name] for name in names), strict=True)
        ]
        sides = [[task[:, keep] for task, keep in zip(scores[name], usable, strict=True)] for name in names]
        if missing.diverged or not all(keep.any() for keep in usable):
            estimate = Estimate(None, 0)
        else:
            estimate = (
                interquartile_mean(sides[0])
                if len(names) == 1
                else probability_of_improvement(list(zip(*sides, strict=True)))
            )
        return estimate._replace(skipped=missing.skipped, diverged=missing.diverged)

    place, interval = (panels[0].grid, task), "[95% stratified bootstrap interval over seeds]"
    about = f"{panels[0].measure} over seeds and shifted conditions {interval}"
    yield Sheet(*place, "interquartile mean", about, "method", {method: {"IQM": compare(method)} for method in methods})
    if len(methods) > 1:
        beats: dict[str, dict[str, Estimate | str]] = {method: dict.fromkeys(methods, "") for method in methods}
        for first, second in itertools.combinations(methods, 2):
            beats[first][second] = estimate = compare(first, second)
            beats[second][first] = _complement(estimate)
        yield Sheet(
            *place, "probability of improvement", f"that the row beats the column {interval}", "method", beats, 2
        )


def _complement(chance: Estimate) -> Estimate:
    interval = chance.interval and (1 - chance.interval[1], 1 - chance.interval[0])
    return chance if chance.value is None else chance._replace(value=1 - chance.value, interval=interval)


def build_sheets(panels: Sequence[Panel], notes: list[str]) -> Iterator[Sheet]:
    for grid, same_grid in itertools.groupby(panels, lambda panel: panel.grid):
        tasks = list(same_grid)
        for panel in tasks:
            yield from _panel_sheets(panel)
            yield from _comparisons([panel], list(panel.seeds), panel.task)
        scored = [panel for panel in tasks if panel.measure == "score"]
        if len(scored) > 1:
            everywhere = sorted(set.intersection(*(set(panel.seeds) for panel in scored)))
            if partial := sorted({method for panel in scored for method in panel.seeds} - set(everywhere)):
                notes.append(f"{grid}: not scored on every task, so left out of '{ALL_TASKS}': {', '.join(partial)}")
            if everywhere:
                yield from _task_means(scored, everywhere)
                yield from _comparisons(scored, everywhere, ALL_TASKS)
