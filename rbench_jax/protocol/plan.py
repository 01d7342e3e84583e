"""A grid bound to a task: checked, and ready for any number of policies."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from rbench_jax.errors import located
from rbench_jax.protocol.grid import Grid
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.shifts import audit
from rbench_jax.tasks.card import TaskCard
from rbench_jax.tasks.registry import make_task, task_of

_LISTED_CONDITIONS = 3


@dataclass(frozen=True, eq=False)
class Plan:
    card: TaskCard
    grid: Grid
    nominal: Scenario
    scenarios: list[Scenario]  # one per condition

    @classmethod
    def bind(cls, card: TaskCard, grid: Grid, horizon: int | None = None) -> "Plan":
        with located(f"task {card.name or card.env_id!r}"):
            nominal = Scenario.bind(task_of(card), (), horizon, card.max_episode_steps, card.collision)
        scenarios = []
        for condition in grid.conditions:
            with located(grid.source), located(f"condition {condition.name!r}"):
                task = nominal.task
                if condition.env_id or condition.env_kwargs:
                    task = make_task(
                        condition.env_id or task.env_id, card.env_kwargs | condition.env_kwargs, card.observation_keys
                    )
                scenarios.append(
                    Scenario.bind(task, condition.shifts, nominal.horizon, nominal.time_limit, card.collision)
                )
        return cls(card, grid, nominal, scenarios)

    @cached_property
    def findings(self) -> list[list[audit.Finding]]:
        """Per condition, the shifts that cannot do what their author probably meant."""
        return [list(audit.findings(scenario.task, scenario.shifts, scenario.effects)) for scenario in self.scenarios]

    def warnings(self) -> Iterator[str]:
        """One line per finding, however many conditions share it. A sweep may pass through zero strength."""
        sharing: dict[tuple[audit.Finding, str], list[str]] = {}
        for condition, findings in zip(self.grid.conditions, self.findings, strict=True):
            for finding in findings:
                if finding.text != audit.NEUTRAL or "sweep" not in condition.labels:
                    shift = condition.shifts[finding.shift - 1]
                    sharing.setdefault((finding, f"{shift.target}/{shift.mode}"), []).append(repr(condition.name))
        for (finding, mode), names in sharing.items():
            more = f" and {len(names) - _LISTED_CONDITIONS} more" if len(names) > _LISTED_CONDITIONS else ""
            yield (
                f"{self.grid.source}, condition {', '.join(names[:_LISTED_CONDITIONS])}{more}: shift "
                f"{finding.shift} ({mode}) {finding.text}"
            )
