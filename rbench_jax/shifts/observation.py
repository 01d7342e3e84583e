"""Shifts that only observations take: scaled noise, a fixed bias and the gradient attack."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from pydantic import Field

from rbench_jax.errors import InputError
from rbench_jax.files.schema import Integer, NonNegative, Number, Text, require_order
from rbench_jax.shifts.noise import add_noise, noise_effect
from rbench_jax.shifts.schedule import Schedule, intensity
from rbench_jax.shifts.stage import Applied, Context, Draw, Effect, Mode, Stage, StageInputs
from rbench_jax.spec import Kind

MAX_ATTACK_STEPS = 1000


class Relative(Mode):
    """Adds normal(0, k frac ref_std) per feature; ref_std is measured on nominal unless given."""

    frac: NonNegative = 0.05
    ref_std: tuple[NonNegative, ...] | None = None

    def bind(self, context: Context) -> Effect:
        size = context.signal_size
        if self.ref_std is not None and len(self.ref_std) != size:
            raise InputError(
                f"'ref_std' has {len(self.ref_std)} values, but {context.spec.env_id} "
                f"observes {size}. Leave it out, and it is measured"
            )
        stage = Stage("observation", add_noise, step_draw=Draw("normal", size), draws_at_reset=True)
        # NaN until it is measured, so that a forgotten measurement cannot pass for a score.
        ref_std = np.asarray(np.nan if self.ref_std is None else self.ref_std)
        return noise_effect(stage, spread=self.frac * ref_std)


@dataclass(frozen=True)
class _AsPixels:
    """Casts levels back to uint8 as the benchmark does, so that 256 becomes 0."""

    inner: Callable[[Array, StageInputs], Applied]

    def __call__(self, observation: Array, now: StageInputs) -> Applied:
        applied = self.inner(observation, now)
        shifted, memory = applied if isinstance(applied, tuple) else (applied, now.memory)
        return jnp.where(now.values["is_pixel"] > 0, jnp.trunc(shifted) % 256, shifted), memory


class OnObservation(Mode):
    """A mixin that shifts, of a dict observation, the entries in `keys`."""

    keys: tuple[Text, ...] | None = None

    def bind(self, context: Context) -> Effect:
        spec = context.spec
        if (spec.entries or spec.frames) and lacks_ref_std(self):
            observed = "a dict observation" if spec.entries else "a stacked image"
            raise InputError(f"{observed} needs 'ref_std', with one value per shifted number")
        keys = self.keys or (tuple(spec.entries) if self.acts_on_every_entry else ())
        columns = spec.columns(keys) if keys else spec.shifted_columns
        effect = super().bind(context._replace(columns=columns))
        kinds = np.zeros(0) if spec.kinds is None else spec.kinds[list(columns)]
        if Kind.DISCRETE in kinds:
            raise InputError(
                f"a shift of the observation needs real numbers or pixels, but {spec.env_id} "
                "observes whole numbers or choices. Remove it, or name other entries in 'keys'"
            )
        stage = replace(effect.stage, columns=columns) if spec.entries else effect.stage
        if Kind.PIXEL not in kinds:
            return replace(effect, stage=stage)
        values = effect.values | {"is_pixel": kinds == Kind.PIXEL}
        return replace(effect, stage=replace(stage, apply=_AsPixels(stage.apply)), values=values)


def lacks_ref_std(mode: Mode) -> bool:
    """Whether the mode still waits for the observation's spread to be measured."""
    return isinstance(mode, Relative) and mode.ref_std is None


class Bias(Mode):
    """Adds k times one vector per episode: normal(0, sigma), or else uniform(low, high)."""

    sigma: NonNegative = 0.0
    low: Number = -0.05
    high: Number = 0.05

    def refuse_unmeant(self, schedule: Schedule | None) -> None:
        # Bounds of zero may stand beside any sigma, so that a sweep of sigma can start at no bias.
        if self.sigma and (self.low or self.high):
            self._refuse_unread({"low", "high"}, "when 'sigma' is above 0")
        if not self.sigma and self.model_fields_set & {"sigma", "low", "high"} == {"sigma"}:
            raise InputError(
                f"with 'sigma' at 0 the bias would be uniform({self.low:g}, {self.high:g}). "
                "For no bias, add 'low: 0' and 'high: 0'"
            )

    def bind(self, context: Context) -> Effect:
        require_order(self.low, self.high)
        draw = Draw("normal" if self.sigma else "uniform", context.signal_size)
        stage = Stage("observation", add_noise, episode_draw=draw)
        if self.sigma:
            return noise_effect(stage, spread=self.sigma)
        return noise_effect(stage, offset=self.low, spread=self.high - self.low)


def attack(observation: Array, now: StageInputs) -> Array:
    """Projected gradient ascent on |actor(o + d) - actor(o)|², inside |d| <= eps."""
    if now.actor is None:
        raise InputError(
            "the adversarial observation shift needs the policy: pass `actor` to reset and step"
        )
    actor = now.actor
    steps = now.values["steps"]
    eps = jnp.maximum(now.k * now.values["eps"], 0)
    clean = actor(observation)
    ascent = jax.grad(lambda error: jnp.sum((actor(observation + error) - clean) ** 2))

    def climb(_: Array, error: Array) -> Array:
        return jnp.clip(error + 2.5 * eps / steps * jnp.sign(ascent(error)), -eps, eps)

    rounds = (steps * now.values["active"]).astype(jnp.int32)
    return observation + lax.fori_loop(0, rounds, climb, eps * (2 * now.step_draw - 1))


class Attack(Mode):
    """Moves the observation, by at most k eps per feature, to where the action changes most."""

    eps: NonNegative = 0.05
    steps: Annotated[Integer, Field(ge=1, le=MAX_ATTACK_STEPS)] = 10

    def bind(self, context: Context) -> Effect:
        size = context.signal_size
        schedule = context.schedule

        def consumes(_: np.ndarray, rows: np.ndarray) -> np.ndarray:
            k = intensity(schedule.as_array(), rows) if schedule else np.ones(len(rows))
            return np.broadcast_to((k * self.eps > 0)[:, None], (len(rows), size))

        stage = Stage(
            "observation", attack, step_draw=Draw("uniform", size), costly=True, draws_at_reset=True
        )
        values = {"eps": self.eps, "steps": self.steps}
        return Effect(stage, values, has_strength=self.eps > 0, consumes=consumes)
