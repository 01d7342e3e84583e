"""Tables that span all of a method's tasks."""

from collections.abc import Iterator
from functools import partial

from rbench_jax.reporting.league import League
from rbench_jax.reporting.ranking import SHIFTED, headlines
from rbench_jax.reporting.sheets import Row, Sheet, comparisons, rollup_estimates, spread_text
from rbench_jax.reporting.statistics import Estimate, over_tasks


def _by_task(league: League) -> dict[str, Row]:
    return {
        method: {
            panel.task: headlines(panel, method).get(SHIFTED, "") if method in panel.seeds else ""
            for panel in league.panels
        }
        for method in league.methods
    }


def _task_means(league: League) -> Iterator[tuple[str, dict[str, Row]]]:
    per_task = [rollup_estimates(panel) for panel in league.panels]
    for title in ("by quartile", "by axis", "by channel"):
        if not all(title in tables for tables in per_task):
            continue
        parts: dict[str, dict[str, list[Estimate]]] = {method: {} for method in league.methods}
        for tables in per_task:
            for method, row in tables[title].items():
                for column, estimate in row.items():
                    parts[method].setdefault(column, []).append(estimate)
        rows: dict[str, Row] = {
            method: {column: over_tasks(tasks) for column, tasks in row.items()}
            for method, row in parts.items()
        }
        yield title, rows


def overall_sheets(league: League) -> Iterator[Sheet]:
    """The tables of a league of several tasks, besides its ranking."""
    sheet = partial(Sheet, league.grid, league.task)
    by_task = _by_task(league)
    if any(any(row.values()) for row in by_task.values()):
        about = f"shifted {spread_text(League.of_one(league.panels[0]))}"
        yield sheet("by task", about=about, rows=by_task, rivals=league.methods)
    about = f"{spread_text(league)}; a column spans those of a method's tasks that have it"
    for title, rows in _task_means(league):
        yield sheet(title, about=about, rows=rows, rivals=league.rivals)
    yield from comparisons(league)
    tasks: dict[str, Row] = {
        method: {"tasks": ", ".join(panel.task for panel in league.panels_of(method))}
        for method in league.methods
    }
    yield sheet("methods", about="the tasks that each method was scored on", rows=tasks)
