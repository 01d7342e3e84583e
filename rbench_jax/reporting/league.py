"""The tasks over which methods are ranked together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.shifted_cells import compare
from rbench_jax.reporting.statistics import Estimate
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


@dataclass(frozen=True)
class League:
    """The panels of a grid, or of Part 1, whose scores can be averaged. Or else a single panel."""

    grid: str
    task: str
    panels: list[Panel]
    #: In the report's order.
    methods: list[str]

    @classmethod
    def of_one(cls, panel: Panel) -> League:
        """One task by itself."""
        return cls(panel.grid, panel.task, [panel], list(panel.seeds))

    @property
    def measure(self) -> str:
        """What the tables show: "score" or "return"."""
        return self.panels[0].measure

    @property
    def rivals(self) -> list[str]:
        """The methods that were scored on every task. Only their means can be compared."""
        return [name for name in self.methods if self.panels_of(name) == self.panels]

    @cached_property
    def interquartile_means(self) -> dict[str, Estimate]:
        """By method, over its seeds and shifted conditions on all its tasks."""
        return {method: compare(self.panels, method) for method in self.methods}

    def shared(self) -> League | None:
        """The tasks on which every method was scored, if those are some but not all."""
        panels = [panel for panel in self.panels if len(panel.seeds) == len(self.methods)]
        if len(panels) in (0, len(self.panels)):
            return None
        if len(panels) == 1:
            return League.of_one(panels[0])
        return League(self.grid, self.task.replace("all", "shared"), panels, self.methods)

    def panels_of(self, method: str) -> list[Panel]:
        """The tasks that it was scored on."""
        return [panel for panel in self.panels if method in panel.seeds]


def _span(task: str) -> str:
    """The tables that a task counts in. Those of an earlier version are kept apart."""
    return f"{ALL_TASKS} (v{EARLIER[task]})" if task in EARLIER else ALL_TASKS


def _leagues_of_part(
    panels: Sequence[Panel], span: str, methods: Sequence[str], notes: list[str]
) -> Iterator[League]:
    # A task's own Part 1 grid comes last, and so wins.
    by_task = {panel.task: panel for panel in panels}
    scored = [panel for panel in by_task.values() if panel.measure == "score"]
    if len(scored) < 2:
        yield from map(League.of_one, panels)
        return
    grids = {panel.grid for panel in scored}
    grid = grids.pop() if len(grids) == 1 else _PART_1
    present = [name for name in methods if any(name in panel.seeds for panel in scored)]
    league = League(grid, span, scored, present)
    if partial := [name for name in present if name not in league.rivals]:
        notes.append(
            f"{grid}: '{span}' spans each method's own tasks, so compare rows only where "
            f"those are the same. Not scored on every task: {', '.join(partial)}"
        )
    if left_out := [panel for panel in panels if panel not in scored]:
        notes.append(
            f"{grid}: '{span}' takes each task once, and only with a score range. It leaves out "
            + ", ".join(f"{panel.task} on {panel.grid}" for panel in left_out)
        )
    yield league
    yield from map(League.of_one, left_out)


def leagues_of(panels: Sequence[Panel], methods: Sequence[str], notes: list[str]) -> list[League]:
    """Each panel is in one league. Part 1 comes first."""
    parts: dict[tuple[str, str], list[Panel]] = {}
    for panel in sorted(panels, key=lambda panel: panel.grid != _PART_1_GRIDS[0]):
        part = "" if panel.grid in _PART_1_GRIDS else panel.grid
        parts.setdefault((part, _span(panel.task)), []).append(panel)
    return [
        league
        for (_, span), members in sorted(parts.items())
        for league in _leagues_of_part(members, span, methods, notes)
    ]
