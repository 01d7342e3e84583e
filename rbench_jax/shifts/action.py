"""Shifts that only actions take, and the clipping around every action shift."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.files.schema import NonNegative, Number, validate
from rbench_jax.shifts.stage import Context, Effect, Mode, Stage, StageInputs
from rbench_jax.tasks.task import Task

_SHORTEST = 1e-8


@dataclass(frozen=True)
class _Clipped:
    inner: Callable[[Array, StageInputs], Any]

    def __call__(self, action: Array, now: StageInputs) -> Any:
        low, high = now.values["action_box"]
        shifted = self.inner(
            jnp.where(now.values["clip_first"] > 0, jnp.clip(action, low, high), action), now
        )
        return (
            (jnp.clip(shifted[0], low, high), shifted[1])
            if isinstance(shifted, tuple)
            else jnp.clip(shifted, low, high)
        )


class OnAction(Mode):
    """Mixed in before another mode: the action is clipped after the shift, and also before it with `clip_first`."""

    clip_first: bool = False

    def bind(self, context: Context) -> Effect:
        effect = super().bind(context)
        box = np.stack([context.task.action_low, context.task.action_high])
        values = effect.values | {"action_box": box, "clip_first": self.clip_first}
        return replace(
            effect, stage=replace(effect.stage, apply=_Clipped(effect.stage.apply)), values=values
        )


def oppose(action: Array, now: StageInputs) -> Array:
    """Shorten the action by a fixed length: a - k eps a / |a|."""
    squared = action @ action
    moving = squared > _SHORTEST**2
    return action - jnp.where(moving, now.k * now.values["eps"], 0) * action / jnp.sqrt(
        jnp.where(moving, squared, 1)
    )


def oppose_goal(action: Array, now: StageInputs) -> Array:
    """a - k eps (a·g) g, with g the unit vector towards the goal."""
    along = (
        now.to_goal * (action @ now.to_goal) / jnp.maximum(now.to_goal @ now.to_goal, _SHORTEST**2)
    )
    return action - now.k * now.values["eps"] * along


def rotate(action: Array, now: StageInputs) -> Array:
    angle = now.k * now.values["radians"]
    return jnp.cos(angle) * action + jnp.sin(angle) * jnp.stack([-action[1], action[0]])


class Oppose(Mode):
    """Shortens the action by k eps."""

    tunable: ClassVar[dict[str, str]] = {"eps": "eps"}
    eps: NonNegative = 0.2

    def bind(self, context: Context) -> Effect:
        return Effect(Stage("action", oppose), {"eps": self.eps}, self.eps > 0)


class Rotate(Mode):
    """Turns a 2-D action anticlockwise by k degrees."""

    degrees: Number = 60.0

    def bind(self, context: Context) -> Effect:
        if context.signal_size != 2:
            raise InputError(
                f"'rotate' needs a 2-D action, but {context.task.env_id} has {context.signal_size} dimensions"
            )
        return Effect(
            Stage("action", rotate), {"radians": np.radians(self.degrees)}, self.degrees != 0
        )


class OpposeGoal(Mode):
    """Takes away k eps of the action's component towards the goal."""

    eps: NonNegative = 1.0

    def bind(self, context: Context) -> Effect:
        if type(context.task).towards_goal is Task.towards_goal:
            raise InputError(
                f"'oppose_goal' needs a task with a goal position, and {context.task.env_id} has none"
            )
        return Effect(Stage("action", oppose_goal), {"eps": self.eps}, self.eps > 0)


class Adversarial(Mode):
    """One of oppose, rotate and oppose_goal, by `kind`."""

    kind: Literal["oppose", "rotate", "oppose_goal"] = "oppose"
    eps: NonNegative | None = None
    degrees: Number | None = None

    def bind(self, context: Context) -> Effect:
        modes: dict[str, type[Mode]] = {
            "oppose": Oppose,
            "rotate": Rotate,
            "oppose_goal": OpposeGoal,
        }
        return validate(
            modes[self.kind], self.model_dump(include={"eps", "degrees"}, exclude_none=True)
        ).bind(context)
