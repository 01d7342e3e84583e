"""The parts of a shift: `Mode` is what the user wrote, `Stage` its structure, `Effect` its data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import JsonValue

from rbench_jax.errors import InputError
from rbench_jax.files.schema import Schema
from rbench_jax.shifts.schedule import Schedule
from rbench_jax.spec import Need, Spec

if TYPE_CHECKING:
    from mujoco import MjModel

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
    k: Array  # the schedule's intensity
    t: Array  # control steps so far
    episode_draw: Array
    step_draw: Array
    memory: Array
    dt: Array  # the length of the step just taken, in seconds
    last: Array  # whether that step ended the episode
    to_goal: Array  # empty, but for the actions of an environment with a goal
    actor: Callable[[Array], Array] | None

    @property
    def draw(self) -> Array:
        """Its random numbers, for a stage that draws either per step or per episode."""
        return jnp.concatenate([self.step_draw, self.episode_draw])


#: The new signal or, from a stage with memory, the new signal and memory.
Applied = Array | tuple[Array, Array]


@dataclass(frozen=True)
class Stage:
    """Conditions that share a stage share its compiled code."""

    signal: Signal
    apply: Callable[[Array, StageInputs], Applied]
    key: str = ""  # the model field or info entry, where the signal has several
    episode_draw: Draw = Draw()  # noqa: RUF009
    step_draw: Draw = Draw()  # noqa: RUF009
    #: The shape of what it keeps from step to step, which starts as zeros.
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
    """One shift, bound to an environment."""

    stage: Stage
    #: Numbers and arrays, which reach the stage as `now.values`.
    values: dict[str, Any]
    #: False if these values leave the signal as it was.
    has_strength: bool = True
    #: For model edits and pushes, the entries that this can make non-zero.
    reach: np.ndarray | None = None
    #: For pushes, the strongest force on each body at k = 1, as bodies x 3.
    peak_forces: np.ndarray | None = None
    #: A warning about how this environment reads the shift. It follows the words "this shift".
    caveat: str | None = None
    #: Integer draws lie below these: the episode's, and each step's.
    integer_bounds: tuple[int, int] = (1, 1)
    #: (episode draw, row numbers) to the step draws that take a number from the stream.
    #: Row t + 1 is step t.
    consumes: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    #: An episode's draw in the shift's own terms, for its record. Given seeds x size draws, each
    #: entry is a list with one item to a seed.
    drawn: Callable[[np.ndarray], dict[str, JsonValue]] | None = None
    schedule: Schedule | None = None
    salt: int = 0

    @property
    def takes_draws(self) -> bool:
        """A whole number below 1 is zero, and needs no stream."""
        draws = (self.stage.episode_draw, self.stage.step_draw)
        return any(
            draw.size and (draw.kind != "integer" or bound > 1)
            for draw, bound in zip(draws, self.integer_bounds, strict=True)
        )


class Context(NamedTuple):
    """What a mode needs to know of its surroundings."""

    spec: Spec
    target: str
    schedule: Schedule | None
    #: Whether a shift of this condition varies the length of a control step.
    varying_period: bool
    #: Whether the shift is read back from a result, and may lean on any default.
    stored: bool
    #: The columns that it acts on, for a shift of the observation.
    columns: tuple[int, ...] | None = None

    @property
    def model(self) -> MjModel:
        """The nominal model, for a mode that needs one."""
        model = self.spec.world if self.spec.model is None else self.spec.model
        assert model is not None, "list MODEL among the mode's needs"
        return model

    @property
    def intensities(self) -> tuple[float, ...]:
        """The extremes of k."""
        return self.schedule.extremes if self.schedule else (1.0,)

    @property
    def signal_size(self) -> int:
        """How many numbers the shift acts on. A reward or a cost is one."""
        if self.columns:
            return len(self.columns)
        return self.spec.action_space.size if self.target == "action" else 1


class Mode(Schema):
    """A mode's fields are its `params`, and its one-line docstring describes it to users."""

    #: What the environment must have, besides all that the mode's base classes need.
    needs: ClassVar[tuple[Need, ...]] = ()
    takes_schedule: ClassVar[bool] = True
    varies_period: ClassVar[bool] = False
    #: Whether it acts on all of a dict observation, and not only on the entry `observation`.
    acts_on_every_entry: ClassVar[bool] = False
    #: The params that a rollout can be differentiated by, each with its name among the values.
    tunable: ClassVar[dict[str, str]] = {}

    def bind(self, context: Context) -> Effect:
        """What the shift does in an environment that meets its needs."""
        raise NotImplementedError

    def all_needs(self) -> list[Need]:
        """The needs of its class and of every base class."""
        return [need for base in type(self).__mro__ for need in vars(base).get("needs", ())]

    def refuse_unmeant(self, schedule: Schedule | None) -> None:
        """Refuse a key that the other keys leave unread, and a default that nobody means."""

    def _refuse_unread(self, keys: set[str], when: str) -> None:
        given = sorted(
            key for key in keys & self.model_fields_set if getattr(self, key) is not None
        )
        if given:
            raise InputError(f"{given[0]!r} is never read {when}. Remove one or the other")
