"""A grid bound to a task: checked, and ready for any number of policies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from rbench_jax.config.grid import Grid
from rbench_jax.errors import located
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.shifts import audit
from rbench_jax.tasks.card import TaskCard
from rbench_jax.tasks.registry import make_task, task_of
from rbench_jax.tasks.task import Task

_LISTED_CONDITIONS = 3


@dataclass(frozen=True, eq=False)
class Plan:
    card: TaskCard
    grid: Grid
    nominal: Scenario
    scenarios: list[Scenario]  # one per condition

    @classmethod
    def bind(cls, card: TaskCard, grid: Grid, horizon: int | None = None) -> "Plan":
        return cls.on_tasks(card, grid, horizon, _tasks(card, grid))

    @classmethod
    def on_tasks(
        cls, card: TaskCard, grid: Grid, horizon: int | None, tasks: Sequence[Task]
    ) -> "Plan":
        """`tasks` are the card's, and then each condition's."""
        nominal = Scenario.bind(tasks[0], (), horizon, card.max_episode_steps, card.collision)
        scenarios = []
        for condition, task in zip(grid.conditions, tasks[1:], strict=True):
            with located(grid.source), located(f"condition {condition.name!r}"):
                scenarios.append(
                    Scenario.bind(
                        task, condition.shifts, nominal.horizon, nominal.time_limit, card.collision
                    )
                )
        return cls(card, grid, nominal, scenarios)

    @cached_property
    def findings(self) -> list[list[audit.Finding]]:
        """Per condition, the shifts that cannot do what their author probably meant."""
        return [
            list(audit.findings(scenario.task, scenario.shifts, scenario.effects))
            for scenario in self.scenarios
        ]

    def warnings(self) -> Iterator[str]:
        """One line per finding, however many conditions share it. A sweep may pass through zero strength."""
        sharing: dict[tuple[audit.Finding, str], list[str]] = {}
        for condition, findings in zip(self.grid.conditions, self.findings, strict=True):
            for finding in findings:
                if finding.text != audit.NEUTRAL or "sweep" not in condition.labels:
                    shift = condition.shifts[finding.shift - 1]
                    sharing.setdefault((finding, f"{shift.target}/{shift.mode}"), []).append(
                        repr(condition.name)
                    )
        for (finding, mode), names in sharing.items():
            more = (
                f" and {len(names) - _LISTED_CONDITIONS} more"
                if len(names) > _LISTED_CONDITIONS
                else ""
            )
            yield (
                f"{self.grid.source}, condition {', '.join(names[:_LISTED_CONDITIONS])}{more}: shift "
                f"{finding.shift} ({mode}) {finding.text}"
            )


def _tasks(card: TaskCard, grid: Grid) -> tuple[Task, ...]:
    """The card's task, and then each condition's."""
    with located(f"task {card.name or card.env_id!r}"):
        nominal = task_of(card)
    made = {repr((None, {})): nominal}
    tasks = [nominal]
    for condition in grid.conditions:
        key = repr((condition.env_id, condition.env_kwargs))
        if key not in made:
            with located(grid.source), located(f"condition {condition.name!r}"):
                arguments = card.env_kwargs | condition.env_kwargs
                made[key] = make_task(
                    condition.env_id or nominal.env_id, arguments, card.observation_keys
                )
        tasks.append(made[key])
    return tuple(tasks)


@dataclass(frozen=True)
class _Request:
    """Equal where the content is. Tasks are equal where their compiled models and code are."""

    content: str
    tasks: tuple[Task, ...]
    horizon: int | None
    card: TaskCard = field(compare=False)
    grid: Grid = field(compare=False)


@lru_cache(16)
def _remembered(request: _Request) -> Plan:
    return Plan.on_tasks(request.card, request.grid, request.horizon, request.tasks)


def plan_for(card: TaskCard, grid: Grid, horizon: int | None) -> Plan:
    """Equal requests share a plan, across the runs of a batch and across calls from a training loop."""
    content = repr(
        [card, grid.name, grid.source, grid.seed, grid.episodes, grid.diagnostic, grid.written]
    )
    return _remembered(_Request(content, _tasks(card, grid), horizon, card, grid))
