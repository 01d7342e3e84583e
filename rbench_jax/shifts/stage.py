"""The parts of a shift: its `Mode` (what the user wrote), its `Stage` (structure) and its `Effect` (data)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.files.schema import Schema
from rbench_jax.shifts.schedule import Schedule
from rbench_jax.tasks.task import Task

#: What a stage transforms, in the order of a control step.
Signal = Literal[
    "start", "model", "push", "period", "action", "observation", "reward", "cost", "state"
]


class Draw(NamedTuple):
    """Standard random numbers. Stages scale them, so that a shift's strength is data."""

    kind: Literal["normal", "uniform", "exponential", "integer"] = "normal"
    size: int = 0


class StageInputs(NamedTuple):
    """What a stage sees of one lane at one step."""

    values: dict[str, Array]
    k: Array
    t: Array
    episode_draw: Array
    step_draw: Array
    memory: Array = None
    dt: Array = None  # the length of the step just taken, in seconds
    last: Array = None  # whether that step ended the episode
    to_goal: Array = None
    actor: Callable[[Array], Array] | None = None


@dataclass(frozen=True)
class Stage:
    """Conditions that share a stage share its compiled code."""

    signal: Signal
    #: (signal, moment) to the new signal, or to (signal, memory) if the stage has memory.
    apply: Callable[[Any, StageInputs], Any]
    key: str = ""  # the model field or info entry, where the signal has several
    episode_draw: Draw = Draw()  # noqa: RUF009
    step_draw: Draw = Draw()  # noqa: RUF009
    memory: tuple[int, ...] | None = None
    #: Of a sequence among its values, which the compiled shapes depend on.
    length: int = 0
    #: The entries of the signal that it acts on, if not all.
    columns: tuple[int, ...] | None = None
    scheduled: bool = False
    #: Costly stages are skipped by blocks of lanes that do not use them.
    costly: bool = False
    #: Whether the step draw is also taken at the reset.
    draws_at_reset: bool = False


@dataclass(frozen=True)
class Effect:
    """One shift, bound to a task."""

    stage: Stage
    values: dict[str, Any]
    #: False if these values leave the signal as it was.
    has_strength: bool = True
    #: For model edits and pushes, the entries that this can make non-zero.
    reach: np.ndarray | None = None
    #: Integer draws lie below these: the episode's, and each step's.
    integer_bounds: tuple[int, int] = (1, 1)
    #: (episode draw, row numbers) to the step draws that take a number from the stream. Row t + 1 is step t.
    consumes: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    #: An episode's draw in the shift's own terms, for its record. Given seeds x size draws, each
    #: entry is a list with one item to a seed.
    drawn: Callable[[np.ndarray], dict[str, Any]] | None = None
    schedule: Schedule | None = None
    salt: int = 0

    @property
    def takes_draws(self) -> bool:
        """A whole number below 1 is zero, and needs no stream."""
        draws = zip(
            (self.stage.episode_draw, self.stage.step_draw), self.integer_bounds, strict=True
        )
        return any(draw.size and (draw.kind != "integer" or bound > 1) for draw, bound in draws)


class Context(NamedTuple):
    """What a mode needs to know of its surroundings."""

    task: Task
    target: str
    schedule: Schedule | None
    varying_period: bool
    #: Where a shift acts on only part of an observation.
    columns: tuple[int, ...] | None = None

    @property
    def intensities(self) -> tuple[float, ...]:
        return self.schedule.extremes if self.schedule else (1.0,)

    @property
    def signal_size(self) -> int:
        return (
            len(self.columns)
            if self.columns
            else {"action": self.task.action_size}.get(self.target, 1)
        )


class Mode(Schema):
    """A mode's fields are its `params`, and its docstring's first line describes it to users."""

    takes_schedule: ClassVar[bool] = True
    #: Whether it acts on all of a dict observation, and not only on the entry `observation`.
    acts_on_every_entry: ClassVar[bool] = False
    #: The params that a rollout can be differentiated by, each with the name of the stage's value that holds it.
    tunable: ClassVar[dict[str, str]] = {}

    def bind(self, context: Context) -> Effect:
        raise NotImplementedError

    def refuse_unmeant(self, schedule: Schedule | None) -> None:
        """Refuse a key that the other keys leave unread, and a default that nobody means."""

    def _refuse_unread(self, keys: set[str], when: str) -> None:
        given = sorted(
            key for key in keys & self.model_fields_set if getattr(self, key) is not None
        )
        if given:
            raise InputError(f"{given[0]!r} is never read {when}. Remove one or the other")
