"""Conditions bound to their tasks, and the one environment that can run several of them."""

import copy
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import jax
import mujoco
import numpy as np

from rbench_jax.physics.engine import APPLIED_FORCE, Engine
from rbench_jax.rollout.environment import Environment, Setting
from rbench_jax.shifts import audit, consistent, parameters
from rbench_jax.shifts.modes import Shift, bind_shifts
from rbench_jax.shifts.pipeline import Pipeline, StageValues
from rbench_jax.shifts.stage import Effect
from rbench_jax.tasks.bystanders import LEVELS
from rbench_jax.tasks.task import Arguments, Task


@dataclass(frozen=True, eq=False)
class Scenario:
    """One condition's shifts, bound to its task."""

    task: Task
    shifts: tuple[Shift, ...]
    effects: list[Effect]
    horizon: int
    time_limit: int
    collision: str

    @classmethod
    def bind(
        cls,
        task: Task,
        shifts: tuple[Shift, ...],
        horizon: int | None = None,
        time_limit: int | None = None,
        collision: str | None = None,
    ) -> Scenario:
        """Bind the shifts, and refuse any that the task cannot take."""
        effects = bind_shifts(shifts, task.spec)
        audit.refuse_unphysical(task, shifts, effects)
        time_limit = time_limit or task.time_limit
        return cls(
            task=task,
            shifts=shifts,
            effects=effects,
            horizon=horizon or time_limit,
            time_limit=time_limit,
            collision=collision or "end",
        )

    def needs_more_than(self, engine: type[Engine], dtype: np.dtype) -> bool:
        """Whether any extreme of the shifts is too ill-conditioned for this engine and dtype."""
        nominal = self.task.model
        corners = {
            b"".join(values.tobytes() for values in fields.values()): fields
            for fields in audit.corners(nominal, self.effects)
        }
        for fields in corners.values():
            del fields[APPLIED_FORCE]
            if all(
                parameters.is_physical(nominal, name, values) for name, values in fields.items()
            ):
                model = copy.copy(nominal)
                for name, values in fields.items():
                    operator.attrgetter(name)(model)[:] = values
                mujoco.mj_setConst(model, mujoco.MjData(model))
                if engine.is_too_weak_for(model, np.dtype(dtype)):
                    return True
        return False

    def under(self, shifts: tuple[Shift, ...]) -> Scenario:
        """The same task and limits, under other shifts."""
        return Scenario.bind(self.task, shifts, self.horizon, self.time_limit, self.collision)


@dataclass(frozen=True, eq=False)
class ConditionBatch:
    """Scenarios of one task structure, as one environment and each scenario's data for it."""

    environment: Environment
    scenarios: Sequence[Scenario]
    placed: list[dict[int, Effect]]
    settings: list[Setting]

    @classmethod
    def of(
        cls, scenarios: Sequence[Scenario], engine: type[Engine], dtype: np.dtype
    ) -> ConditionBatch:
        """One environment whose pipeline covers the shifts of all the scenarios."""
        task = scenarios[0].task
        pipeline = Pipeline.covering([scenario.effects for scenario in scenarios])
        effects = [effect for scenario in scenarios for effect in scenario.effects]
        longest_skip = max(scenario.task.frame_skip for scenario in scenarios)
        environment = _shared_environment(
            task=task,
            pipeline=pipeline,
            pattern=_pattern(task, effects),
            engine_class=engine,
            most_substeps=None if pipeline.positions("period") else longest_skip,
            dtype=np.dtype(dtype),
        )
        placed = [pipeline.place(scenario.effects) for scenario in scenarios]
        settings = list(map(_setting, scenarios, pipeline.values(placed)))
        return cls(environment, scenarios, placed, settings)

    @functools.cached_property
    def setting_rows(self) -> np.ndarray:
        """Each setting's leaves, flattened into one row."""
        rows = [
            np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(setting)])
            for setting in self.settings
        ]
        return np.array(rows, self.environment.dtype)


# Equal environments are one object, so that its engine is built once.
_shared_environment = functools.lru_cache(32)(Environment)


def _setting(scenario: Scenario, shifts: list[dict[str, np.ndarray]]) -> Setting:
    """The scenario as data. Its leaves stay on the host until a runner lays them out in lanes."""
    return Setting(
        arguments=cast(Arguments, scenario.task.arguments),
        frame_skip=scenario.task.frame_skip,
        horizon=scenario.horizon,
        time_limit=scenario.time_limit,
        collision=LEVELS[scenario.collision],
        shifts=cast(StageValues, shifts),
    )


def _pattern(task: Task, effects: list[Effect]) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Each field that the effects change, with the flat positions where it can be non-zero."""
    model = task.model
    edited = {effect.stage.key for effect in effects if effect.stage.signal == "model"}
    masks = {
        field: parameters.nominal(model, field) != 0 for field in consistent.fields_for(edited)
    }
    for field in task.drawn_fields:
        masks[field] = np.ones_like(getattr(model, field), bool)
    for effect in effects:
        if effect.reach is not None:
            field = effect.stage.key or APPLIED_FORCE
            masks[field] = masks.get(field, False) | effect.reach
    if edited & consistent.DERIVED.keys():
        # Arbitrary values show which real entries the derived parameters can reach.
        generator = np.random.default_rng(0)
        trial = {
            field: mask * generator.uniform(1.1, 1.9, mask.shape)
            for field, mask in sorted(masks.items())
        }
        masks = {
            field: (values != 0) | masks[field]
            for field, values in consistent.real_fields(model, trial).items()
        }
    return tuple(
        (field, tuple(np.flatnonzero(mask).tolist())) for field, mask in sorted(masks.items())
    )
