"""The report's tables, before they are given any format."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from rbench_jax.reporting.cells import columns_of, fall_text, spelt_out
from rbench_jax.reporting.collect import Entry
from rbench_jax.reporting.league import League
from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.shifted_cells import compare
from rbench_jax.reporting.statistics import (
    FEWEST_SEEDS,
    Estimate,
    over_seeds,
)
from rbench_jax.results.model import ConditionEntry
from rbench_jax.results.rollup import ALL, Mean, Table, retention

Row = dict[str, Estimate | str]


@dataclass(frozen=True)
class Sheet:
    """One table of the report."""

    grid: str
    task: str
    title: str
    _: KW_ONLY
    #: What the cells hold, for the caption.
    about: str
    rows: dict[str, Row]
    #: The heading of the column of row names.
    corner: str = "method"
    decimals: int = 1
    #: The methods among which the highest value is marked.
    rivals: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        """The headings of the other columns."""
        return columns_of(self.rows.values())

    @property
    def best(self) -> Iterator[tuple[str, str]]:
        """The row and column of each cell that leads its rivals, or ties as it is printed."""
        if self.corner == "method":
            contests = [[(method, column) for method in self.rivals] for column in self.columns]
        else:
            contests = [[(row, method) for method in self.rivals] for row in self.rows]
        for places in contests:
            cells = {
                (row, column): (round(cell.value, self.decimals), len(cell.skipped))
                for row, column in places
                if isinstance(cell := self.rows.get(row, {}).get(column), Estimate)
                and cell.value is not None
            }
            # A mean that leaves out more conditions is of something else.
            fewest = min((skipped for _, skipped in cells.values()), default=0)
            values = {at: value for at, (value, skipped) in cells.items() if skipped == fewest}
            if len(values) > 1:
                yield from (at for at, value in values.items() if value == max(values.values()))


def spread_text(league: League) -> str:
    """What a value ± sd stands for, as the start of a caption."""
    if len(league.panels) == 1:
        return f"{league.measure}, mean ± sample sd over training seeds"
    return "score, mean over tasks ± its sd over training seeds, if each task has several"


def _flat_rollups(tables: dict[str, Table]) -> dict[str, dict[str, Mean]]:
    """Each roll-up as one row of named values, so that methods can be the rows."""
    flat = {}
    if "axis" in tables:
        *axes, (_, overall) = tables["axis"].items()
        flat["by quartile"] = overall
        flat["by axis"] = {axis: row[ALL] for axis, row in axes}
    if "channel" in tables:
        flat["by channel"] = {
            name: row["mean"] for name, row in spelt_out(tables["channel"]).items()
        }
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
    """By condition, then method."""
    return {
        name: {
            method: over_seeds([seed[name] for seed in seeds])
            for method, seeds in panel.cells.items()
        }
        for name in panel.conditions
    }


def _retention(estimates: dict[str, Estimate], unshifted: str) -> dict[str, Estimate]:
    """A ratio of means over seeds. A mean of ratios would let one weak seed decide it."""
    means = {
        name: Mean(cell.value, cell.skipped, cell.diverged) for name, cell in estimates.items()
    }
    nominal = means.pop(unshifted)
    row = {}
    for name, columns in retention(nominal, means).items():
        (kept,) = columns.values()
        cell = estimates.get(name, Estimate(None, estimates[unshifted].seeds))
        sd = 100 * cell.sd / nominal.value if cell.sd is not None and nominal.value else None
        row[name] = Estimate(
            kept.value, cell.seeds, sd, skipped=kept.skipped, diverged=kept.diverged
        )
    return spelt_out(row)


def retention_estimates(panel: Panel) -> dict[str, dict[str, Estimate]]:
    """By method, then condition, for a grid that has `nominal` and `compound`."""
    if "compound" not in panel.labels or not panel.nominal:
        return {}
    estimates = condition_estimates(panel)
    rows = {}
    for method in panel.seeds:
        of_method = {name: cells[method] for name, cells in estimates.items()}
        if row := _retention(of_method, panel.nominal):
            rows[method] = row
    return rows


def _what_was_scored(seeds: list[Entry]) -> Row:
    engines = {entry.record.engine if entry.record else "RobustRLlib" for entry in seeds}
    return {
        "seeds": str(len(seeds)),
        "checkpoint rule": str(seeds[0].content.checkpoint_rule),
        "episodes": str(seeds[0].content.episodes),
        "engine": ", ".join(sorted(engines)),
    }


def _as_rows(estimates: dict[str, dict[str, Estimate]]) -> dict[str, Row]:
    return {name: dict(row) for name, row in estimates.items()}


def task_sheets(league: League) -> Iterator[Sheet]:
    """The tables of a league of one task, besides its ranking."""
    (panel,) = league.panels
    sheet = partial(Sheet, panel.grid, panel.task, rivals=league.methods)
    spread = spread_text(league)
    for title, rows in rollup_estimates(panel).items():
        yield sheet(title, about=f"{spread}; nominal is not counted", rows=_as_rows(rows))

    if kept := retention_estimates(panel):
        about = (
            f"mean {panel.measure} ± sample sd over training seeds, as a share of the nominal mean"
        )
        yield sheet("retention, % of nominal", about=about, rows=_as_rows(kept))
    estimates = spelt_out(condition_estimates(panel))
    yield sheet("by condition", about=spread, rows=_as_rows(estimates), corner="condition")

    if falls := _falls(panel):
        about = "share of episodes that fell, and through which predicate"
        yield sheet("falls", about=about, rows=falls, corner="condition")
    yield from comparisons(league)
    methods = {method: _what_was_scored(seeds) for method, seeds in panel.seeds.items()}
    yield sheet("methods", about="what was scored", rows=methods)


def _mean_falls(seeds: list[ConditionEntry]) -> str:
    rates = [seed.fall_rate for seed in seeds if seed.fall_rate is not None]
    if len(rates) < len(seeds):
        return ""
    causes = {
        name: float(np.mean([seed.fall_causes.get(name) or 0.0 for seed in seeds]))
        for name in seeds[0].fall_causes
    }
    return fall_text(float(np.mean(rates)), causes)


def _falls(panel: Panel) -> dict[str, Row]:
    rows: dict[str, Row] = {
        name: {
            method: _mean_falls([entry.content.conditions[name] for entry in entries])
            for method, entries in panel.seeds.items()
        }
        for name in panel.conditions
    }
    return spelt_out(rows) if any(any(row.values()) for row in rows.values()) else {}


def comparisons(league: League) -> Iterator[Sheet]:
    """The interquartile means and the probabilities of improvement, over all its tasks together."""
    sheet = partial(Sheet, league.grid, league.task)
    methods = league.methods
    measure = league.measure
    enough = (
        f"from {FEWEST_SEEDS} seeds on"
        if measure == "score"
        else "if the seeds are enough to bound it"
    )
    about = f"{measure} over seeds and shifted conditions [95% interval, {enough}]"
    means: dict[str, Row] = {
        method: {"IQM": mean} for method, mean in league.interquartile_means.items()
    }
    yield sheet("interquartile mean", about=about, rows=means, rivals=league.rivals)
    if len(methods) > 1:
        beats: dict[str, Row] = {method: dict.fromkeys(methods, "") for method in methods}
        for first, second in itertools.combinations(methods, 2):
            estimate = compare(league.panels, first, second)
            beats[first][second] = estimate
            beats[second][first] = _complement(estimate)
        where = ", on the tasks that both have" if len(league.panels) > 1 else ""
        about = f"the chance that the row beats the column{where} [95% interval over seeds]"
        yield sheet("probability of improvement", about=about, rows=beats, decimals=2)


def _complement(chance: Estimate) -> Estimate:
    if chance.value is None:
        return chance
    if chance.interval is None:
        return chance._replace(value=1 - chance.value)
    low, high = chance.interval
    return chance._replace(value=1 - chance.value, interval=(1 - high, 1 - low))
