"""Periodic pushes on a body."""

from typing import Annotated, Any, ClassVar, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, field_validator

from rbench_jax.errors import InputError, unknown
from rbench_jax.files.schema import Integer, Number, Text
from rbench_jax.shifts.selection import names_of, select
from rbench_jax.shifts.stage import Context, Draw, Effect, Mode, Stage, StageInputs
from rbench_jax.tasks.card import MAX_HORIZON

_RANDOM = {"random_xy": Draw("uniform", 1), "random_x": Draw("integer", 1)}


def push(forces: Array, now: StageInputs) -> tuple[Array, Array]:
    """Memory is the heading drawn at the latest onset. With a fixed direction, `turn` is zero."""
    since_first = now.t - now.episode_draw[0]
    phase = since_first % now.values["interval"]
    heading = jnp.where(phase == 0, now.values["turn"] * now.step_draw.sum(), now.memory)
    direction = jnp.cos(heading) * now.values["direction"] + jnp.sin(heading) * jnp.array(
        [0.0, 1.0, 0.0]
    )
    strength = jnp.where(
        (since_first >= 0) & (phase < now.values["duration"]), now.k * now.values["force"], 0
    )
    return forces + jnp.outer(now.values["body"], jnp.pad(strength * direction, (0, 3))), heading


def pushed_body(context: Context, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the body, and of the applied forces that any push can reach."""
    model = context.task.model
    chosen = select(names_of(model, "body"), int(name) if name.isdecimal() else name, "body")
    return np.isin(np.arange(model.nbody), chosen), np.outer(
        np.arange(model.nbody) > 0, np.arange(6) < 3
    )


class Push(Mode):
    """Pushes `body` with k force newtons for `duration` steps, every `interval` steps."""

    tunable: ClassVar[dict[str, str]] = {"force": "force"}
    force: Number = 50.0
    body: Text = "torso"
    duration: Annotated[Integer, Field(ge=0, le=MAX_HORIZON)] = 10
    interval: Annotated[Integer, Field(ge=1, le=MAX_HORIZON)] = 200
    direction: tuple[Number, Number, Number] | Literal["random_xy", "random_x"] = "random_xy"

    @field_validator("direction", mode="before")
    @classmethod
    def _known_direction(cls, direction: Any) -> Any:
        if isinstance(direction, str) and direction not in _RANDOM:
            raise InputError(unknown("direction", direction, _RANDOM))
        if isinstance(direction, list | tuple) and not any(direction):
            raise InputError("a zero vector has no direction")
        return direction

    def bind(self, context: Context) -> Effect:
        body, reach = pushed_body(context, self.body)
        if isinstance(self.direction, str):
            # For random_x, draws of 0 and 1 turn -x by no turn and half a turn.
            direction, turn = (
                ([1, 0, 0], 2 * np.pi) if self.direction == "random_xy" else ([-1, 0, 0], np.pi)
            )
            draw = _RANDOM[self.direction]
        else:
            direction, turn, draw = (
                np.divide(self.direction, np.linalg.norm(self.direction)).tolist(),
                0.0,
                Draw(),
            )

        def consumes(first_onset: np.ndarray, rows: np.ndarray) -> np.ndarray:
            since_first = rows[:, None] - 1 - first_onset
            return (since_first >= 0) & (since_first % self.interval == 0)

        values = self.model_dump(include={"force", "duration", "interval"}) | {
            "body": body,
            "direction": direction,
            "turn": turn,
        }
        return Effect(
            Stage("push", push, episode_draw=Draw("integer", 1), step_draw=draw, memory=()),
            values,
            has_strength=bool(self.force and self.duration),
            reach=reach,
            integer_bounds=(self.interval, 2),
            consumes=consumes,
            drawn=lambda draw: {"first_onset": draw[..., 0].astype(int).tolist()},
        )
