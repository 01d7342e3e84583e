"""Tables that span all of a method's tasks."""

from collections.abc import Iterator, Sequence

from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.sheets import Row, Sheet, comparisons, panel_sheets, rollup_estimates
from rbench_jax.reporting.statistics import Estimate
from rbench_jax.results.rollup import Mean, combine
from rbench_jax.tasks.versions import EARLIER

ALL_TASKS = "all tasks"
_PART_1 = "part1"
#: The protocol's Part 1 grids. The first is for the tasks that have none of their own.
_PART_1_GRIDS = (
    "part1_mujoco",
    "part1_pointmaze_open",
    "part1_pointmaze_umaze",
    "part1_door",
    "part1_fetchreach",
    "part1_lunarlander",
    "part1_carracing",
)


def _mean_of_tasks(parts: Sequence[Estimate]) -> Estimate:
    mean = combine(Mean(part.value, part.skipped, part.diverged) for part in parts)
    seeds = min(part.seeds for part in parts)
    return Estimate(mean.value, seeds, skipped=mean.skipped, diverged=mean.diverged)


def _span(task: str) -> str:
    """The tables that a task counts in. Those of an earlier version are kept apart."""
    return f"{ALL_TASKS} (v{EARLIER[task]})" if task in EARLIER else ALL_TASKS


def _task_means(panels: Sequence[Panel], grid: str, span: str) -> Iterator[Sheet]:
    per_task = [rollup_estimates(panel) for panel in panels]
    for title in ("by quartile", "by axis", "by channel"):
        if not all(title in tables for tables in per_task):
            continue
        parts: dict[str, dict[str, list[Estimate]]] = {}
        for tables in per_task:
            for method, row in tables[title].items():
                for column, estimate in row.items():
                    parts.setdefault(method, {}).setdefault(column, []).append(estimate)
        rows: dict[str, Row] = {
            method: {
                column: _mean_of_tasks(estimates) for column, estimates in parts[method].items()
            }
            for method in sorted(parts)
        }
        about = "score, mean of those of a method's tasks that have the column"
        yield Sheet(grid, span, title, about=about, rows=rows)


def _overall_sheets(panels: Sequence[Panel], span: str, notes: list[str]) -> Iterator[Sheet]:
    # A task's own Part 1 grid sorts last, and so wins.
    by_task = {panel.task: panel for panel in panels}
    scored = [panel for panel in by_task.values() if panel.measure == "score"]
    if len(scored) < 2:
        return
    grids = {panel.grid for panel in scored}
    grid = grids.pop() if len(grids) == 1 else _PART_1
    methods = sorted({method for panel in scored for method in panel.seeds})
    tasks = {
        method: [panel.task for panel in scored if method in panel.seeds] for method in methods
    }
    if partial := [method for method in methods if len(tasks[method]) < len(scored)]:
        notes.append(
            f"{grid}: '{span}' spans each method's own tasks, so compare rows only where "
            f"those are the same. Not scored on every task: {', '.join(partial)}"
        )
    if left_out := [f"{panel.task} on {panel.grid}" for panel in panels if panel not in scored]:
        notes.append(
            f"{grid}: '{span}' takes each task once, and only with a score range. "
            f"It leaves out {', '.join(left_out)}"
        )
    rows: dict[str, Row] = {method: {"tasks": ", ".join(tasks[method])} for method in methods}
    about = "the tasks that each method was scored on"
    yield Sheet(grid, span, "methods", about=about, rows=rows)
    yield from _task_means(scored, grid, span)
    yield from comparisons(scored, grid, span)


def build_sheets(panels: Sequence[Panel], notes: list[str]) -> Iterator[Sheet]:
    """Each task's tables, and after the tasks of a grid, or of Part 1, those that span them."""
    parts: dict[str | None, list[Panel]] = {}
    for panel in panels:
        parts.setdefault(None if panel.grid in _PART_1_GRIDS else panel.grid, []).append(panel)
    for part in parts.values():
        part.sort(key=lambda panel: panel.grid != _PART_1_GRIDS[0])
        for panel in part:
            yield from panel_sheets(panel)
        for span in sorted({_span(panel.task) for panel in part}):
            spanned = [panel for panel in part if _span(panel.task) == span]
            yield from _overall_sheets(spanned, span, notes)
