"""One sequence of stages that holds every condition's shifts in their own order. Lanes switch stages on."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbench_jax.shifts.schedule import intensity
from rbench_jax.shifts.stage import Draw, Effect, Signal, Stage, StageInputs

#: For each stage, one lane's values.
StageValues = list[dict[str, Any]]


def _in_running_order(effects: Sequence[Effect]) -> list[Effect]:
    """Shifts wrap the environment, so actions meet them in reverse. Edits of different fields commute."""
    ordered = []
    for signal in get_args(Signal):
        own = sorted(
            (effect for effect in effects if effect.stage.signal == signal),
            key=lambda effect: effect.stage.key,
        )
        ordered += own[::-1] if signal == "action" else own
    return ordered


def _columns(draws: list[Draw]) -> list[slice]:
    ends = itertools.accumulate((draw.size for draw in draws), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


class Inputs(NamedTuple):
    """What the stages read at one point of a step, lanes first."""

    values: StageValues
    episode_draws: Array
    step_draws: Array
    t: Array
    dt: Array
    last: Array
    #: Lanes that have finished do not call for costly stages.
    running: Array
    to_goal: Array | None = None


#: A function of one lane's observation and the lane's number.
LaneActor = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Pipeline:
    stages: tuple[Stage, ...]

    @classmethod
    def covering(cls, conditions: Sequence[Sequence[Effect]]) -> "Pipeline":
        """A short common supersequence of the conditions' stages."""
        stages: list[Stage] = []
        for wanted in dict.fromkeys(
            tuple(effect.stage for effect in _in_running_order(effects)) for effects in conditions
        ):
            position = 0
            for stage in wanted:
                if stage not in stages[position:]:
                    later = (
                        i for i in range(position, len(stages)) if _rank(stages[i]) > _rank(stage)
                    )
                    stages.insert(next(later, len(stages)), stage)
                position = stages.index(stage, position) + 1
        return cls(tuple(stages))

    def place(self, effects: Sequence[Effect]) -> dict[int, Effect]:
        """Which stage runs each of a condition's effects."""
        placed, position = {}, -1
        for effect in _in_running_order(effects):
            position = self.stages.index(effect.stage, position + 1)
            placed[position] = effect
        return placed

    def values(self, conditions: Sequence[dict[int, Effect]]) -> list[StageValues]:
        """A stage that a condition lacks borrows another's values, so that what it discards is still finite."""
        borrowed = {
            position: effect for placed in conditions for position, effect in placed.items()
        }
        return [
            [_values(placed.get(i, borrowed[i]), i in placed) for i in range(len(self.stages))]
            for placed in conditions
        ]

    @cached_property
    def episode_columns(self) -> list[slice]:
        return _columns([stage.episode_draw for stage in self.stages])

    @cached_property
    def step_columns(self) -> list[slice]:
        return _columns([stage.step_draw for stage in self.stages])

    @cached_property
    def draw_sizes(self) -> tuple[int, int]:
        """How many numbers a lane takes per episode, and per step."""
        return sum(stage.episode_draw.size for stage in self.stages), sum(
            stage.step_draw.size for stage in self.stages
        )

    def positions(self, signal: Signal) -> list[int]:
        return [position for position, stage in enumerate(self.stages) if stage.signal == signal]

    def blank_memory(self, lanes: int, dtype: np.dtype) -> list[Array]:
        return [
            jnp.zeros((lanes, *((0,) if stage.memory is None else stage.memory)), dtype)
            for stage in self.stages
        ]

    def run(
        self,
        signal: Signal,
        value: Any,
        inputs: Inputs,
        memory: list[Array],
        actor: LaneActor | None = None,
    ) -> Any:
        """Pass `value` through the signal's stages, updating `memory` in place. Keyed stages take a dict."""
        for position in self.positions(signal):
            key = self.stages[position].key
            shifted, memory[position] = self._run_stage(
                position, value[key] if key else value, inputs, memory[position], actor
            )
            value = value | {key: shifted} if key else shifted
        return value

    def _run_stage(
        self, position: int, signal: Array, inputs: Inputs, memory: Array, actor: LaneActor | None
    ) -> tuple[Array, Array]:
        stage, values = self.stages[position], inputs.values[position]

        def on_lane(
            lane: Array, signal: Array, memory: Array, given: Inputs
        ) -> tuple[Array, Array]:
            own, columns = given.values[0], np.array(stage.columns or (), int)

            def with_part(part: Array) -> Array:
                return signal.at[columns].set(part) if stage.columns else part

            now = StageInputs(
                values=own,
                k=intensity(own["schedule"], given.t)
                if stage.scheduled
                else jnp.ones((), signal.dtype),
                t=given.t,
                episode_draw=given.episode_draws[self.episode_columns[position]],
                step_draw=given.step_draws[self.step_columns[position]],
                memory=memory,
                dt=given.dt,
                last=given.last,
                to_goal=given.to_goal,
                actor=None if actor is None else lambda part: actor(with_part(part), lane),
            )
            part = signal[columns] if stage.columns else signal
            shifted, memory = (
                (stage.apply(part, now), memory) if stage.memory is None else stage.apply(part, now)
            )
            return jnp.where(own["active"] > 0, with_part(shifted), signal), memory

        def on_lanes() -> tuple[Array, Array]:
            return jax.vmap(on_lane)(
                jnp.arange(len(signal)), signal, memory, inputs._replace(values=[values])
            )

        if stage.costly:
            return lax.cond(
                jnp.any((values["active"] > 0) & inputs.running), on_lanes, lambda: (signal, memory)
            )
        return on_lanes()


def _rank(stage: Stage) -> tuple[int, str]:
    return get_args(Signal).index(stage.signal), stage.key


def _values(effect: Effect, active: bool) -> dict[str, Any]:
    values = effect.values | {"active": active, "integer_bounds": effect.integer_bounds}
    if effect.schedule:
        values["schedule"] = effect.schedule.as_array()
    return {name: np.asarray(value, float) for name, value in values.items()}
