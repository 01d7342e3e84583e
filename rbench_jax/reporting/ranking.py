"""The report's answer: the methods of a league, ranked by their mean under shifts."""

from rbench_jax.reporting.league import League
from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.sheets import Row, Sheet, spread_text
from rbench_jax.reporting.statistics import Estimate, over_seeds, over_tasks
from rbench_jax.results.rollup import ALL, Mean, by_axis, combine

SHIFTED = "shifted"
_NOMINAL = "nominal"


def _headlines_of_seed(panel: Panel, cells: dict[str, Mean]) -> dict[str, Mean]:
    shifted = {name: cell for name, cell in cells.items() if name != panel.nominal}
    nominal = {_NOMINAL: cells[panel.nominal]} if panel.nominal else {}
    if not shifted:
        return nominal
    mean = combine(shifted.values())
    if all("axis" in panel.labels[name] for name in shifted):
        *_, overall = by_axis(shifted, panel.labels).values()
        mean = overall[ALL]
    return {SHIFTED: mean, **nominal, "worst shift": combine(shifted.values(), min)}


def headlines(panel: Panel, method: str) -> dict[str, Estimate]:
    """By column, over the conditions that no method skipped."""
    seeds = [_headlines_of_seed(panel, cells) for cells in panel.shared_cells[method]]
    return {column: over_seeds([seed[column] for seed in seeds]) for column in seeds[0]}


def _seeds_text(league: League, method: str) -> str:
    counts = [len(panel.seeds[method]) for panel in league.panels_of(method)]
    return str(min(counts)) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"


def _means(league: League, method: str) -> dict[str, Estimate]:
    tasks = [headlines(panel, method) for panel in league.panels_of(method)]
    return {
        column: over_tasks([task[column] for task in tasks])
        for column in tasks[0]
        if all(column in task for task in tasks)
    }


def _ranks(league: League, deciding: dict[str, Estimate]) -> dict[str, int]:
    """By method, with the best first. Equals share a rank."""
    values = {
        method: mean.value
        for method, mean in deciding.items()
        if method in league.rivals and mean.value is not None
    }
    if len(values) == 1 < len(league.methods):  # it would seem to have beaten the others
        return {}
    return {
        method: 1 + sum(other > values[method] for other in values.values())
        for method in sorted(values, key=values.__getitem__, reverse=True)
    }


def _ranking(league: League) -> Sheet:
    """A method that lacks a task, or diverged, follows the others without a rank."""
    means = {method: _means(league, method) for method in league.methods}
    deciding = SHIFTED if any(SHIFTED in row for row in means.values()) else _NOMINAL
    ranks = _ranks(league, {name: row[deciding] for name, row in means.items() if deciding in row})
    rows: dict[str, Row] = {}
    for method in [*ranks, *(name for name in means if name not in ranks)]:
        rank = str(ranks.get(method, "none"))
        rows[method] = {"rank": rank, **means[method], "seeds": _seeds_text(league, method)}
        if len(league.panels) > 1:
            rows[method]["tasks"] = f"{len(league.panels_of(method))} of {len(league.panels)}"
    about = f"{spread_text(league)}; ranked by the {deciding} {league.measure}"
    if len(ranks) < len(rows):
        about += ", where two or more methods have one on every task"
    if len(league.panels) > 1:
        about += f". Tasks: {', '.join(panel.task for panel in league.panels)}"
    return Sheet(league.grid, league.task, "ranking", about=about, rows=rows, rivals=league.rivals)


def rankings(league: League) -> list[Sheet]:
    """Over all its tasks and, if some method lacks some, over those that all methods share."""
    shared = league.shared()
    if shared is None:
        return [_ranking(league)]
    # The one that ranks anything comes first.
    return list(map(_ranking, [league, shared] if len(league.rivals) > 1 else [shared, league]))
