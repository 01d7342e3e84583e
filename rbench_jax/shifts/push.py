"""Periodic pushes on a body."""

from typing import Annotated, ClassVar, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, field_validator

from rbench_jax.errors import InputError, unknown
from rbench_jax.files.schema import Integer, Number, Text
from rbench_jax.limits import MAX_HORIZON
from rbench_jax.shifts.selection import rows_of
from rbench_jax.shifts.stage import Context, Draw, Effect, Mode, Stage, StageInputs
from rbench_jax.spec import MODEL, Need


class _Heading(NamedTuple):
    """A push goes along `direction`, turned about z by `turn` radians times the draw."""

    direction: list[float]
    turn: float
    draw: Draw


_RANDOM = {
    "random_xy": _Heading([1, 0, 0], 2 * np.pi, Draw("uniform", 1)),
    # Draws of 0 and 1 turn -x by no turn and half a turn.
    "random_x": _Heading([-1, 0, 0], np.pi, Draw("integer", 1)),
}


def push(forces: Array, now: StageInputs) -> tuple[Array, Array]:
    """Memory is the heading drawn at the latest onset. With a fixed direction, `turn` is zero."""
    since_first = now.t - now.episode_draw[0]
    phase = since_first % now.values["interval"]
    heading = jnp.where(phase == 0, now.values["turn"] * now.step_draw.sum(), now.memory)
    y_axis = jnp.array([0.0, 1.0, 0.0])
    direction = jnp.cos(heading) * now.values["direction"] + jnp.sin(heading) * y_axis
    pushing = (since_first >= 0) & (phase < now.values["duration"])
    strength = jnp.where(pushing, now.k * now.values["force"], 0)
    return with_force(forces, now.values["body"], strength * direction), heading


def with_force(forces: Array, body: Array, force: Array) -> Array:
    """`xfrc_applied` with a force, and no torque, added on the body that the mask `body` picks."""
    return forces + jnp.outer(body, jnp.pad(force, (0, 3)))


def pushed_body(context: Context, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the body, and of the applied forces that any push can reach."""
    chosen = rows_of(context.model, "body", int(name) if name.isdecimal() else name)
    bodies = np.arange(context.model.nbody)
    is_force = np.arange(6) < 3
    return np.isin(bodies, chosen), np.outer(bodies > 0, is_force)


class Push(Mode):
    """Pushes `body` with k force newtons for `duration` steps, every `interval` steps."""

    needs: ClassVar[tuple[Need, ...]] = (MODEL,)
    tunable: ClassVar[dict[str, str]] = {"force": "force"}
    force: Number = 50.0
    body: Text = "torso"
    duration: Annotated[Integer, Field(ge=0, le=MAX_HORIZON)] = 10
    interval: Annotated[Integer, Field(ge=1, le=MAX_HORIZON)] = 200
    direction: tuple[Number, Number, Number] | Literal["random_xy", "random_x"] = "random_xy"

    @field_validator("direction", mode="before")
    @classmethod
    def _known_direction(cls, direction: object) -> object:
        if isinstance(direction, str) and direction not in _RANDOM:
            raise InputError(unknown("direction", direction, _RANDOM))
        if isinstance(direction, list | tuple) and not any(direction):
            raise InputError("a zero vector has no direction")
        return direction

    def _heading(self) -> _Heading:
        if isinstance(self.direction, str):
            return _RANDOM[self.direction]
        unit = np.divide(self.direction, np.linalg.norm(self.direction))
        return _Heading(unit.tolist(), turn=0.0, draw=Draw())

    def bind(self, context: Context) -> Effect:
        body, reach = pushed_body(context, self.body)
        direction, turn, draw = self._heading()

        def consumes(first_onset: np.ndarray, rows: np.ndarray) -> np.ndarray:
            since_first = rows[:, None] - 1 - first_onset
            return (since_first >= 0) & (since_first % self.interval == 0)

        values = {
            "force": self.force,
            "duration": self.duration,
            "interval": self.interval,
            "body": body,
            "direction": direction,
            "turn": turn,
        }
        return Effect(
            Stage("push", push, episode_draw=Draw("integer", 1), step_draw=draw, memory=()),
            values,
            has_strength=bool(self.force and self.duration),
            reach=reach,
            peak_forces=np.outer(body, self.force * np.array(direction)),
            integer_bounds=(self.interval, 2),
            consumes=consumes,
            drawn=lambda draw: {"first_onset": draw[..., 0].astype(int).tolist()},
        )
