"""Additive noise on observations, actions, rewards, costs and the state."""

from dataclasses import replace
from typing import ClassVar, Self, cast

import numpy as np
from jax import Array
from pydantic import model_validator

from rbench_jax.errors import InputError
from rbench_jax.files.schema import NonNegative, Number, Text, require_order
from rbench_jax.shifts.schedule import Schedule
from rbench_jax.shifts.stage import Context, Draw, Effect, Mode, Signal, Stage, StageInputs
from rbench_jax.spec import LOOSE_JOINTS, MODEL, Need


def add_noise(signal: Array, now: StageInputs) -> Array:
    """signal + mean + k (offset + spread x draw), drawn per step, per episode or not at all."""
    draw = now.draw
    noise = now.values["offset"] + (now.values["spread"] * draw if draw.size else 0)
    return signal + now.values["mean"] + now.k * noise


def noise_effect(
    stage: Stage, *, mean: float = 0, offset: float | np.ndarray = 0, spread: float | np.ndarray = 0
) -> Effect:
    """The effect of a stage that applies `add_noise`."""
    size = max(stage.step_draw.size, stage.episode_draw.size)
    return Effect(
        stage,
        {"mean": mean, "offset": offset, "spread": np.broadcast_to(spread, size)},
        has_strength=bool(mean or np.any(offset) or np.any(spread)),
        drawn=lambda draw: {"bias": (offset + spread * draw).tolist()},
    )


class _Additive(Mode):
    def _stage(self, context: Context, draw: Draw) -> Stage:
        return Stage(
            cast(Signal, context.target),
            add_noise,
            key=getattr(self, "info_key", ""),
            step_draw=draw,
            draws_at_reset=context.target == "observation",
        )


class Gauss(_Additive):
    """Adds normal(mu, k sigma) at each step."""

    tunable: ClassVar[dict[str, str]] = {"mu": "mean", "sigma": "spread"}
    mu: Number = 0.0
    sigma: NonNegative = 0.05

    def bind(self, context: Context) -> Effect:
        stage = self._stage(context, Draw("normal", context.signal_size))
        return noise_effect(stage, mean=self.mu, spread=self.sigma)


class Uniform(_Additive):
    """Adds uniform(k low, k high) at each step; low and high default to -range and range."""

    range: NonNegative = 0.1
    low: Number | None = None
    high: Number | None = None

    def refuse_unmeant(self, schedule: Schedule | None) -> None:
        if self.low is not None and self.high is not None:
            self._refuse_unread({"range"}, "beside 'low' and 'high'")

    def bind(self, context: Context) -> Effect:
        low = -self.range if self.low is None else self.low
        high = self.range if self.high is None else self.high
        require_order(low, high)
        stage = self._stage(context, Draw("uniform", context.signal_size))
        return noise_effect(stage, offset=low, spread=high - low)


class Offset(_Additive):
    """Adds k shift (or `value`), one number or one per entry, at each step."""

    tunable: ClassVar[dict[str, str]] = {"shift": "offset", "value": "offset"}
    shift: Number | tuple[Number, ...] | None = None
    value: Number | tuple[Number, ...] | None = None

    @model_validator(mode="after")
    def _one_spelling(self) -> Self:
        if (self.shift is None) == (self.value is None):
            raise InputError("give exactly one of 'shift' and 'value'")
        return self

    def bind(self, context: Context) -> Effect:
        given = np.asarray(self.value if self.shift is None else self.shift)
        size = context.signal_size
        if given.size not in (1, size):
            raise InputError(
                f"'shift' has {given.size} values, but the {context.target} has {size}"
            )
        return noise_effect(self._stage(context, Draw()), offset=np.broadcast_to(given, size))


class OnCost(Mode):
    """A mixin that names the entry of `info` to shift."""

    info_key: Text = "cost"


class ProcessNoise(Mode):
    """Adds normal(0, k q_sigma) to qpos and normal(0, k v_sigma) to qvel; both default to sigma."""

    needs: ClassVar[tuple[Need, ...]] = (MODEL, LOOSE_JOINTS)
    sigma: NonNegative = 0.0
    q_sigma: NonNegative | None = None
    v_sigma: NonNegative | None = None

    def refuse_unmeant(self, schedule: Schedule | None) -> None:
        if self.q_sigma is not None and self.v_sigma is not None:
            self._refuse_unread({"sigma"}, "beside 'q_sigma' and 'v_sigma'")

    def bind(self, context: Context) -> Effect:
        sigmas = [self.sigma if sigma is None else sigma for sigma in (self.q_sigma, self.v_sigma)]
        spread = np.repeat(sigmas, [context.model.nq, context.model.nv])
        stage = Stage("state", add_noise, step_draw=Draw("normal", len(spread)))

        def consumes(_: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return np.broadcast_to(spread > 0, (len(rows), len(spread)))

        return replace(noise_effect(stage, spread=spread), consumes=consumes)
