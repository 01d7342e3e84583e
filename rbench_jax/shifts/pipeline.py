"""One sequence of stages that holds every condition's shifts in order. Lanes switch stages on."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbench_jax.shifts.schedule import intensity
from rbench_jax.shifts.stage import Draw, Effect, Signal, Stage, StageInputs

#: For each stage, the values of one lane or, with a leading axis, of many.
StageValues = list[dict[str, Array]]


def _in_running_order(effects: Sequence[Effect]) -> list[Effect]:
    """Shifts wrap the environment, so actions meet them in reverse. Different keys commute."""
    ordered = []
    for signal in get_args(Signal):
        on_signal = [effect for effect in effects if effect.stage.signal == signal]
        on_signal.sort(key=lambda effect: effect.stage.key)
        ordered += on_signal[::-1] if signal == "action" else on_signal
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
    """The stages of one compiled program, in the order that they run."""

    stages: tuple[Stage, ...]

    @classmethod
    def covering(cls, conditions: Sequence[Sequence[Effect]]) -> Pipeline:
        """A short common supersequence of the conditions' stages."""
        stages: list[Stage] = []
        sequences = (
            tuple(effect.stage for effect in _in_running_order(effects)) for effects in conditions
        )
        for wanted in dict.fromkeys(sequences):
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
        placed = {}
        position = -1
        for effect in _in_running_order(effects):
            position = self.stages.index(effect.stage, position + 1)
            placed[position] = effect
        return placed

    def values(self, conditions: Sequence[dict[int, Effect]]) -> list[list[dict[str, np.ndarray]]]:
        """Each condition's values for every stage.

        A stage that a condition lacks borrows another's, so that what it discards is still finite.
        """
        borrowed = {
            position: effect for placed in conditions for position, effect in placed.items()
        }
        return [
            [_values(placed.get(i, borrowed[i]), i in placed) for i in range(len(self.stages))]
            for placed in conditions
        ]

    @cached_property
    def episode_columns(self) -> list[slice]:
        """Where each stage's numbers lie among a lane's episode draws."""
        return _columns([stage.episode_draw for stage in self.stages])

    @cached_property
    def step_columns(self) -> list[slice]:
        """Where each stage's numbers lie among a lane's draws for one step."""
        return _columns([stage.step_draw for stage in self.stages])

    @cached_property
    def draw_sizes(self) -> tuple[int, int]:
        """How many numbers a lane takes per episode, and per step."""
        per_episode = sum(stage.episode_draw.size for stage in self.stages)
        per_step = sum(stage.step_draw.size for stage in self.stages)
        return per_episode, per_step

    def positions(self, signal: Signal) -> list[int]:
        """The stages that act on this signal."""
        return [position for position, stage in enumerate(self.stages) if stage.signal == signal]

    def blank_memory(self, lanes: int, dtype: np.dtype) -> list[Array]:
        """Each stage's memory at the start of an episode."""
        return [
            jnp.zeros((lanes, *((0,) if stage.memory is None else stage.memory)), dtype)
            for stage in self.stages
        ]

    def run[Carried: (Array, dict[str, Array])](
        self,
        signal: Signal,
        value: Carried,
        inputs: Inputs,
        memory: list[Array],
        actor: LaneActor | None = None,
    ) -> Carried:
        """Pass `value` through the signal's stages, and update `memory` in place."""
        for position in self.positions(signal):
            run_stage = partial(self._run_stage, position, inputs, memory[position], actor)
            if isinstance(value, dict):
                key = self.stages[position].key
                shifted, memory[position] = run_stage(value[key])
                value = value | {key: shifted}
            else:
                value, memory[position] = run_stage(value)
        return value

    def _run_stage(
        self, position: int, inputs: Inputs, memory: Array, actor: LaneActor | None, signal: Array
    ) -> tuple[Array, Array]:
        """The signal and the stage's memory after one stage, on all lanes."""
        values = inputs.values[position]

        def on_lanes() -> tuple[Array, Array]:
            on_lane = jax.vmap(partial(self._run_on_lane, position, actor))
            lanes = jnp.arange(len(signal))
            return on_lane(lanes, signal, memory, values, inputs._replace(values=[]))

        if not self.stages[position].costly:
            return on_lanes()
        is_used = jnp.any((values["active"] > 0) & inputs.running)
        return lax.cond(is_used, on_lanes, lambda: (signal, memory))

    def _run_on_lane(
        self,
        position: int,
        actor: LaneActor | None,
        lane: Array,
        signal: Array,
        memory: Array,
        values: dict[str, Array],
        inputs: Inputs,
    ) -> tuple[Array, Array]:
        stage = self.stages[position]
        columns = np.array(stage.columns or (), int)

        def with_part(part: Array) -> Array:
            return signal.at[columns].set(part) if stage.columns else part

        k = (
            intensity(values["schedule"], inputs.t)
            if stage.scheduled
            else jnp.ones((), signal.dtype)
        )
        now = StageInputs(
            values=values,
            k=k,
            t=inputs.t,
            episode_draw=inputs.episode_draws[self.episode_columns[position]],
            step_draw=inputs.step_draws[self.step_columns[position]],
            memory=memory,
            dt=inputs.dt,
            last=inputs.last,
            to_goal=jnp.zeros(0, signal.dtype) if inputs.to_goal is None else inputs.to_goal,
            actor=None if actor is None else lambda part: actor(with_part(part), lane),
        )
        applied = stage.apply(signal[columns] if stage.columns else signal, now)
        shifted, memory = applied if isinstance(applied, tuple) else (applied, memory)
        return jnp.where(values["active"] > 0, with_part(shifted), signal), memory


def _rank(stage: Stage) -> tuple[int, str]:
    return get_args(Signal).index(stage.signal), stage.key


def _values(effect: Effect, active: bool) -> dict[str, np.ndarray]:
    values = effect.values | {"active": active, "integer_bounds": effect.integer_bounds}
    if effect.schedule:
        values["schedule"] = effect.schedule.as_array()
    return {name: np.asarray(value, float) for name, value in values.items()}
