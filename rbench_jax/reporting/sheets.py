"""The report's tables, before they are given any format."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.statistics import (
    FEWEST_SEEDS,
    NO_SCALE,
    SCORE_SCALE,
    Estimate,
    interquartile_mean,
    over_seeds,
    probability_of_improvement,
)
from rbench_jax.results.rollup import ALL, Mean, combine, retention

Row = dict[str, Estimate | str]

_SPREAD = "mean ± sample sd over training seeds"


@dataclass(frozen=True)
class Sheet:
    grid: str
    task: str
    title: str
    about: str
    corner: str
    rows: dict[str, Row]
    decimals: int = 1

    @property
    def columns(self) -> list[str]:
        return list(
            dict.fromkeys(
                column
                for row in sorted(self.rows.values(), key=len, reverse=True)
                for column in row
            )
        )


def _flat_rollups(tables: dict[str, dict[str, dict[str, Mean]]]) -> dict[str, dict[str, Mean]]:
    """Each roll-up as one row of named values, so that methods can be the rows."""
    flat = {}
    if "axis" in tables:
        *axes, (_, overall) = tables["axis"].items()
        flat["by quartile"] = overall
        flat["by axis"] = {axis: row[ALL] for axis, row in axes}
    if "channel" in tables:
        flat["by channel"] = {name: row["mean"] for name, row in tables["channel"].items()}
    if "across" in tables:
        *axes, (_, overall) = tables["across"].items()
        flat["across conditions"] = overall | {
            f"area, {axis}": row["area"] for axis, row in axes if "area" in row
        }
    return flat


def rollup_estimates(panel: Panel) -> dict[str, dict[str, dict[str, Estimate]]]:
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
        name: {
            method: over_seeds([seed[name] for seed in seeds])
            for method, seeds in panel.cells.items()
        }
        for name in panel.labels
    }


def _retention(estimates: dict[str, Estimate]) -> Row:
    """A ratio of means over seeds. A mean of ratios would let one weak seed decide it."""
    means = {
        name: Mean(cell.value, cell.skipped, cell.diverged) for name, cell in estimates.items()
    }
    if "nominal" not in means:
        return {}
    nominal = means.pop("nominal")
    row: Row = {}
    for name, columns in retention(nominal, means).items():
        (kept,) = columns.values()
        cell = estimates.get(name, Estimate(None, estimates["nominal"].seeds))
        sd = 100 * cell.sd / nominal.value if cell.sd is not None and nominal.value else None
        row[name] = Estimate(
            kept.value, cell.seeds, sd, skipped=kept.skipped, diverged=kept.diverged
        )
    return row


def panel_sheets(panel: Panel) -> Iterator[Sheet]:
    """All the tables of one task on one grid."""
    place, about = (panel.grid, panel.task), f"{panel.measure}, {_SPREAD}"
    methods: dict[str, Row] = {
        method: {
            "seeds": str(len(entries)),
            "checkpoint rule": str(entries[0].result.data.get("checkpoint_rule")),
            "episodes": str(entries[0].result.data.get("episodes")),
            "engine": ", ".join(
                sorted({entry.result.data.get("engine", "RobustRLlib") for entry in entries})
            ),
        }
        for method, entries in panel.seeds.items()
    }
    yield Sheet(*place, "methods", "what was scored", "method", methods)
    for title, rows in rollup_estimates(panel).items():
        yield Sheet(
            *place,
            title,
            f"{about}; nominal is not counted",
            "method",
            {method: dict(row) for method, row in rows.items()},
        )
    estimates = condition_estimates(panel)
    kept = {
        method: row
        for method in panel.seeds
        if (row := _retention({name: cells[method] for name, cells in estimates.items()}))
    }
    if kept:
        ratio = (
            f"mean {panel.measure} ± sample sd over training seeds, as a share of the nominal mean"
        )
        yield Sheet(*place, "retention, % of nominal", ratio, "method", kept)
    yield Sheet(
        *place,
        "by condition",
        about,
        "condition",
        {name: dict(row) for name, row in estimates.items()},
    )
    if falls := _falls(panel):
        yield Sheet(
            *place,
            "falls",
            "share of episodes that fell, and through which predicate",
            "condition",
            falls,
        )
    yield from comparisons([panel], *place)


def _falls(panel: Panel) -> dict[str, Row]:
    def shares(cells: list[dict[str, Any]]) -> str:
        if any(cell.get("fall_rate") is None for cell in cells):
            return ""
        causes = {
            name: np.mean([cell["fall_causes"][name] for cell in cells])
            for name in cells[0]["fall_causes"]
        }
        listed = ", ".join(f"{name} {share:.0%}" for name, share in causes.items() if share)
        return f"{np.mean([cell['fall_rate'] for cell in cells]):.0%}" + f" ({listed})" * bool(
            listed
        )

    rows: dict[str, Row] = {
        name: {
            method: shares([entry.result[name] for entry in entries])
            for method, entries in panel.seeds.items()
        }
        for name in panel.labels
    }
    return rows if any(any(row.values()) for row in rows.values()) else {}


def _scores(panel: Panel, method: str) -> np.ndarray:
    """Seeds x shifted conditions, with NaN where there is no score."""
    return np.array(
        [[seed[name].value for name in _shifted(panel)] for seed in panel.cells[method]], float
    )


def _shifted(panel: Panel) -> list[str]:
    return [name for name in panel.labels if name != "nominal"] or list(panel.labels)


def _compare(panels: Sequence[Panel], *methods: str) -> Estimate:
    """One method's interquartile mean, or its chance to beat a second, on the tasks of both."""
    shared = [panel for panel in panels if all(method in panel.seeds for method in methods)]
    missing = combine(
        seed[name]
        for method in methods
        for panel in shared
        for seed in panel.cells[method]
        for name in _shifted(panel)
    )
    tasks = []
    for panel in shared:
        sides = [_scores(panel, method) for method in methods]
        usable = ~np.isnan(np.vstack(sides)).any(axis=0)
        tasks.append([side[:, usable] for side in sides])
    if missing.diverged or not tasks or not all(sides[0].size for sides in tasks):
        estimate = Estimate(None, 0)
    elif len(methods) == 1:
        scale = SCORE_SCALE if shared[0].measure == "score" else NO_SCALE
        estimate = interquartile_mean([scores for (scores,) in tasks], scale)
    else:
        estimate = probability_of_improvement([(first, second) for first, second in tasks])
    return estimate._replace(skipped=missing.skipped, diverged=missing.diverged)


def comparisons(panels: Sequence[Panel], grid: str, task: str) -> Iterator[Sheet]:
    """The interquartile means and the probabilities of improvement, over these panels together."""
    methods = sorted({method for panel in panels for method in panel.seeds})
    measure = panels[0].measure
    enough = (
        f"from {FEWEST_SEEDS} seeds on"
        if measure == "score"
        else "if the seeds are enough to bound it"
    )
    about = f"{measure} over seeds and shifted conditions [95% interval, {enough}]"
    means: dict[str, Row] = {method: {"IQM": _compare(panels, method)} for method in methods}
    yield Sheet(grid, task, "interquartile mean", about, "method", means)
    if len(methods) > 1:
        beats: dict[str, Row] = {method: dict.fromkeys(methods, "") for method in methods}
        for first, second in itertools.combinations(methods, 2):
            beats[first][second] = estimate = _compare(panels, first, second)
            beats[second][first] = _complement(estimate)
        where = ", on the tasks that both have" if len(panels) > 1 else ""
        about = f"that the row beats the column{where} [95% interval over seeds]"
        yield Sheet(grid, task, "probability of improvement", about, "method", beats, decimals=2)


def _complement(chance: Estimate) -> Estimate:
    interval = chance.interval and (1 - chance.interval[1], 1 - chance.interval[0])
    return (
        chance
        if chance.value is None
        else chance._replace(value=1 - chance.value, interval=interval)
    )
