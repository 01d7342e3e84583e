"""A grid bound to a task: checked, and ready for any number of policies."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from rbench_jax.errors import located
from rbench_jax.protocol.grid import Grid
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
        nominal = Scenario.bind(_task(card), (), horizon, card.max_episode_steps, card.collision)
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


def _task(card: TaskCard) -> Task:
    with located(f"task {card.name or card.env_id!r}"):
        return task_of(card)


@dataclass(frozen=True)
class _Request:
    key: tuple[Any, ...]
    arguments: tuple[TaskCard, Grid, int | None] = field(compare=False)


@lru_cache(16)
def _remembered(request: _Request) -> Plan:
    return Plan.bind(*request.arguments)


def plan_for(card: TaskCard, grid: Grid, horizon: int | None) -> Plan:
    """Equal requests share a plan, across the runs of a batch and across calls from a training loop."""
    model_files = [Path(own.env_kwargs.get("xml_file", "")).expanduser() for own in grid.conditions if own.env_kwargs]
    edits = tuple(path.stat().st_mtime_ns for path in model_files if path.is_file())
    key = (
        repr(card),
        _task(card),
        grid.name,
        grid.source,
        grid.seed,
        grid.episodes,
        grid.diagnostic,
        repr(grid.written),
        horizon,
        edits,
    )
    return _remembered(_Request(key, (card, grid, horizon)))
