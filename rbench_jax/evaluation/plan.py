"""A grid bound to a task: checked, and ready for any number of policies."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache

from rbench_jax.config.grid import TASK_GRIDS, Condition, Grid, load_grid
from rbench_jax.errors import InputError, located
from rbench_jax.hosted.engine import HostedEngine
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.shifts import actuators, audit
from rbench_jax.tasks.card import HostedCard, TaskCard
from rbench_jax.tasks.registry import is_hosted, task_of
from rbench_jax.tasks.task import Task

_LISTED_CONDITIONS = 3


def _nominal_task(card: TaskCard) -> Task:
    with located(f"task {card.name or card.env_id!r}"):
        return task_of(card)


def default_grid(card: TaskCard) -> Grid:
    """The task's Part 1. That scales gears, so a model with position servos gets `robot`."""
    if "part2" in TASK_GRIDS.get(card.env_id, {}):  # it has no part in Part 1
        return load_grid(TASK_GRIDS[card.env_id]["part2"])
    task = _nominal_task(card)
    if task.spec.model is None:
        return load_grid(TASK_GRIDS.get(card.env_id, {}).get("part1", "nominal"))
    if actuators.position_servos(task.model).any() and not task.gears_servos:
        return load_grid("robot")
    return load_grid(TASK_GRIDS.get(card.env_id, {}).get("part1", "part1"))


class Plan:
    """Plans are equal where their cards, grids, horizons, compiled models and task code are."""

    def __init__(self, card: TaskCard, grid: Grid, horizon: int | None) -> None:
        #: One runner plays a whole plan, so this is true if it is for any condition.
        self.is_hosted = any(
            is_hosted(_card_of(condition, card)) for condition in grid.conditions
        ) or is_hosted(card)
        self.card = HostedCard.of(card) if self.is_hosted else card
        self.grid = grid
        task = _nominal_task(self.card)
        if self.is_hosted and horizon and horizon > task.time_limit:
            raise InputError(
                f"{task.env_id} ends its episodes after {task.time_limit} steps. "
                "For longer ones, give a card with 'max_episode_steps'",
                "--horizon",
            )
        self._tasks = _tasks_by_condition(self.card, grid, task)
        self.nominal = Scenario.bind(task, (), horizon, card.max_episode_steps, card.collision)
        self._identity = (repr(card), grid.content, horizon, task, *self._tasks)

    @classmethod
    def bind(
        cls, card: TaskCard, grid: Grid, horizon: int | None = None, engine: str = "auto"
    ) -> Plan:
        """Check every condition, unless an equal plan was bound a short while ago.

        So the runs of a batch share one plan, and so do the calls from a training loop.
        Equal hosted tasks can make other environments, so their plans are never shared.
        """
        plan = cls(HostedCard.of(card) if engine == HostedEngine.name else card, grid, horizon)
        return _checked(plan) if plan.is_hosted else _checked_once(plan)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def scenarios(self) -> list[Scenario]:
        """One for each condition."""
        horizon = self.nominal.horizon
        time_limit = self.nominal.time_limit
        scenarios = []
        for condition, task in zip(self.grid.conditions, self._tasks, strict=True):
            with located(self.grid.source), located(f"condition {condition.name!r}"):
                scenarios.append(
                    Scenario.bind(task, condition.shifts, horizon, time_limit, self.card.collision)
                )
        return scenarios

    @cached_property
    def tasks(self) -> dict[Task, list[int]]:
        """The tasks that differ in structure, each with the positions of its conditions."""
        positions = defaultdict(list)
        for position, task in enumerate(self._tasks):
            positions[task].append(position)
        return dict(positions)

    @cached_property
    def model_digests(self) -> list[str]:
        """Of the conditions' models, and of any code of the user's."""
        return sorted({task.model_digest for task in self._tasks})

    @cached_property
    def findings(self) -> list[list[audit.Finding]]:
        """Per condition, the shifts that cannot do what their author probably meant."""
        return [
            list(audit.findings(scenario.task, scenario.shifts, scenario.effects, scenario.horizon))
            for scenario in self.scenarios
        ]

    def warnings(self) -> Iterator[str]:
        """One line for each finding, however many conditions share it."""
        sharing: dict[tuple[audit.Finding, str], list[str]] = defaultdict(list)
        for condition, findings in zip(self.grid.conditions, self.findings, strict=True):
            for finding in findings:
                # A sweep may well pass through zero strength.
                if finding.text != audit.NEUTRAL or "sweep" not in condition.labels:
                    shift = condition.shifts[finding.shift - 1]
                    sharing[finding, f"{shift.target}/{shift.mode}"].append(repr(condition.name))
        for (finding, mode), names in sharing.items():
            listed = ", ".join(names[:_LISTED_CONDITIONS])
            if len(names) > _LISTED_CONDITIONS:
                listed += f" and {len(names) - _LISTED_CONDITIONS} more"
            yield (
                f"{self.grid.source}, condition {listed}: "
                f"shift {finding.shift} ({mode}) {finding.text}"
            )


def _checked(plan: Plan) -> Plan:
    plan.scenarios  # noqa: B018 (this binds them, and raises for a bad one)
    return plan


_checked_once = lru_cache(16)(_checked)


def _card_of(condition: Condition, card: TaskCard) -> TaskCard:
    changes: dict[str, object] = {"env_kwargs": card.env_kwargs | condition.env_kwargs}
    if condition.env_id:
        changes |= {"env_id": condition.env_id} | (
            {"make": None} if isinstance(card, HostedCard) else {}
        )
    return card.model_copy(update=changes)


def _tasks_by_condition(card: TaskCard, grid: Grid, nominal: Task) -> list[Task]:
    made = {repr((None, {})): nominal}
    tasks = []
    for condition in grid.conditions:
        key = repr((condition.env_id, condition.env_kwargs))
        if key not in made:
            with located(grid.source), located(f"condition {condition.name!r}"):
                made[key] = task_of(_card_of(condition, card))
        tasks.append(made[key])
    return tasks
