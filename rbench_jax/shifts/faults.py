"""Dropped and stuck sensors and actuators."""

from typing import Annotated, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from rbench_jax.files.schema import NonNegative
from rbench_jax.shifts.selection import Index, select
from rbench_jax.shifts.stage import Context, Draw, Effect, Mode, Signal, Stage, StageInputs


def _failing(now: StageInputs) -> Array:
    return now.step_draw < now.k * now.values["probability"]


def drop(signal: Array, now: StageInputs) -> Array:
    """Zero the entries that fail at this step."""
    return jnp.where(_failing(now), 0, signal)


def stick(signal: Array, now: StageInputs) -> tuple[Array, Array]:
    """Memory is the last signal given, which failing entries repeat."""
    held = jnp.where(_failing(now) & (now.t > 0), now.memory, signal)
    return held, held


class _Fault(Mode):
    index: Index | tuple[Index, ...]
    probability: Annotated[NonNegative, Field(le=1)] = 1.0

    def _chosen(self, context: Context) -> np.ndarray:
        """A mask of the entries in `index`. Only a model's actuators have names."""
        kind = "actuator" if context.target == "action" else "feature"
        names = [""] * context.signal_size
        if kind == "actuator" and context.spec.action_names:
            names = list(context.spec.action_names)
        chosen = np.zeros(context.signal_size, bool)
        for index in self.index if isinstance(self.index, tuple) else (self.index,):
            chosen[select(names, index, kind)] = True
        return chosen

    def _effect(self, context: Context, holds: bool) -> Effect:
        size = context.signal_size
        signal = cast(Signal, context.target)
        chosen = self._chosen(context)
        stage = Stage(
            signal,
            stick if holds else drop,
            step_draw=Draw("uniform", size),
            memory=(size,) if holds else None,
            draws_at_reset=signal == "observation",
        )
        return Effect(
            stage,
            {"probability": chosen * self.probability},
            has_strength=bool(chosen.any() and self.probability),
        )


class Drop(_Fault):
    """At each step, each entry in `index` reads zero with probability k probability."""

    def bind(self, context: Context) -> Effect:
        return self._effect(context, holds=False)


class Stuck(_Fault):
    """At each step, each entry in `index` keeps its last value with probability k probability."""

    def bind(self, context: Context) -> Effect:
        return self._effect(context, holds=True)
