"""Dropped and stuck sensors and actuators."""

from typing import Annotated, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from rbench_jax.files.schema import NonNegative
from rbench_jax.shifts.selection import Index, names_of, select
from rbench_jax.shifts.stage import Context, Draw, Effect, Mode, Signal, Stage, StageInputs


def _failing(now: StageInputs) -> Array:
    return now.step_draw < now.k * now.values["probability"]


def drop(signal: Array, now: StageInputs) -> Array:
    return jnp.where(_failing(now), 0, signal)


def stick(signal: Array, now: StageInputs) -> tuple[Array, Array]:
    held = jnp.where(_failing(now) & (now.t > 0), now.memory, signal)
    return held, held


class _Fault(Mode):
    index: Index | tuple[Index, ...]
    probability: Annotated[NonNegative, Field(le=1)] = 1.0

    def _effect(self, context: Context, holds: bool) -> Effect:
        size, signal = context.signal_size, cast(Signal, context.target)
        names = names_of(context.task.model, "actuator") if signal == "action" else [""] * size
        chosen = np.zeros(size, bool)
        for index in self.index if isinstance(self.index, tuple) else (self.index,):
            chosen[select(names, index, "actuator" if signal == "action" else "feature")] = True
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
            bool(chosen.any() and self.probability),
        )


class Drop(_Fault):
    """At each step, each entry in `index` reads zero with probability k probability."""

    def bind(self, context: Context) -> Effect:
        return self._effect(context, holds=False)


class Stuck(_Fault):
    """At each step, each entry in `index` keeps its previous value with probability k probability."""

    def bind(self, context: Context) -> Effect:
        return self._effect(context, holds=True)
