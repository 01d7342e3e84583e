"""Shifts that only actions take, and the clipping around every action shift."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.files.schema import NonNegative, Number, validate
from rbench_jax.shifts.stage import Applied, Context, Effect, Mode, Stage, StageInputs
from rbench_jax.spec import CONTINUOUS_ACTIONS, GOAL, PLANAR_ACTIONS, Box, Need

_SHORTEST = 1e-8


@dataclass(frozen=True)
class _Clipped:
    inner: Callable[[Array, StageInputs], Applied]

    def __call__(self, action: Array, now: StageInputs) -> Applied:
        low, high = now.values["action_box"]
        action = jnp.where(now.values["clip_first"] > 0, jnp.clip(action, low, high), action)
        applied = self.inner(action, now)
        if isinstance(applied, tuple):
            shifted, memory = applied
            return jnp.clip(shifted, low, high), memory
        return jnp.clip(applied, low, high)


class OnAction(Mode):
    """A mixin that clips the action after the shift and, with `clip_first`, before it too."""

    needs: ClassVar[tuple[Need, ...]] = (CONTINUOUS_ACTIONS,)
    clip_first: bool = False

    def bind(self, context: Context) -> Effect:
        effect = super().bind(context)
        box = np.stack(cast(Box, context.spec.action_space))
        values = effect.values | {"action_box": box, "clip_first": self.clip_first}
        stage = replace(effect.stage, apply=_Clipped(effect.stage.apply))
        return replace(effect, stage=stage, values=values)


def oppose(action: Array, now: StageInputs) -> Array:
    """Shorten the action by a fixed length: a - k eps a / |a|."""
    squared = action @ action
    moving = squared > _SHORTEST**2
    shortening = jnp.where(moving, now.k * now.values["eps"], 0)
    return action - shortening * action / jnp.sqrt(jnp.where(moving, squared, 1))


def oppose_goal(action: Array, now: StageInputs) -> Array:
    """a - k eps (a·g) g, with g the unit vector towards the goal."""
    goal = now.to_goal
    along = goal * (action @ goal) / jnp.maximum(goal @ goal, _SHORTEST**2)
    return action - now.k * now.values["eps"] * along


def rotate(action: Array, now: StageInputs) -> Array:
    """Turn a 2-D action anticlockwise by k times the angle."""
    angle = now.k * now.values["radians"]
    return jnp.cos(angle) * action + jnp.sin(angle) * jnp.stack([-action[1], action[0]])


class Oppose(Mode):
    """Shortens the action by k eps."""

    tunable: ClassVar[dict[str, str]] = {"eps": "eps"}
    eps: NonNegative = 0.2

    def bind(self, context: Context) -> Effect:
        return Effect(Stage("action", oppose), {"eps": self.eps}, has_strength=self.eps > 0)


class Rotate(Mode):
    """Turns a 2-D action anticlockwise by k degrees."""

    needs: ClassVar[tuple[Need, ...]] = (PLANAR_ACTIONS,)
    degrees: Number = 60.0

    def bind(self, context: Context) -> Effect:
        values = {"radians": np.radians(self.degrees)}
        return Effect(Stage("action", rotate), values, has_strength=self.degrees != 0)


class OpposeGoal(Mode):
    """Takes away k eps of the action's component towards the goal."""

    needs: ClassVar[tuple[Need, ...]] = (GOAL,)
    eps: NonNegative = 1.0

    def bind(self, context: Context) -> Effect:
        return Effect(Stage("action", oppose_goal), {"eps": self.eps}, has_strength=self.eps > 0)


_KINDS: dict[str, type[Mode]] = {"oppose": Oppose, "rotate": Rotate, "oppose_goal": OpposeGoal}


class Adversarial(Mode):
    """One of oppose, rotate and oppose_goal, by `kind`."""

    kind: Literal["oppose", "rotate", "oppose_goal"] = "oppose"
    eps: NonNegative | None = None
    degrees: Number | None = None

    def all_needs(self) -> list[Need]:
        return [*super().all_needs(), *_KINDS[self.kind].needs]

    def bind(self, context: Context) -> Effect:
        params = self.model_dump(include={"eps", "degrees"}, exclude_none=True)
        return validate(_KINDS[self.kind], params).bind(context)
