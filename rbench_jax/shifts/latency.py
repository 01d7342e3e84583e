"""Late actions, observations and rewards, and a control period that varies."""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, JsonValue

from rbench_jax.errors import InputError
from rbench_jax.files.schema import Integer, NonNegative, Positive, require_order
from rbench_jax.shifts.stage import Context, Draw, Effect, Mode, Stage, StageInputs
from rbench_jax.spec import FRAME_SKIP, MODEL, Need, Spec

MAX_DELAY = 1000  # control steps
MAX_MEAN_SUBSTEPS = 1000
Delay = Annotated[Integer, Field(ge=0, le=MAX_DELAY)]
Resample = Literal["episode", "step"]


def _capacity(longest: int) -> int:
    """Room for now and `longest` earlier steps, rounded up so that nearby delays share code."""
    return max(8, 1 << longest.bit_length())


def _drawn_uniformly(
    name: str, low: float, high: float
) -> Callable[[np.ndarray], dict[str, JsonValue]]:
    return lambda draw: {name: (low + (high - low) * draw[..., 0]).tolist()}


def _pushed(history: Array, newest: Array) -> Array:
    return jnp.concatenate([newest[None], history[:-1]])


def delay_action(action: Array, now: StageInputs) -> tuple[Array, Array]:
    """Memory is the actions, newest first, beside a column that holds the delay in use."""
    wanted = now.values["low"] + now.draw[0]
    previous_delay = now.memory[0, -1]
    delay = jnp.where(now.t > 0, jnp.minimum(wanted, previous_delay + 1), wanted)
    history = _pushed(now.memory, jnp.append(action, delay))
    age = jnp.minimum(delay, now.t).astype(jnp.int32)
    return history[age, :-1], history


def _action_delay(context: Context, low: int, high: int, each_step: bool) -> Effect:
    def drawn(draw: np.ndarray) -> dict[str, JsonValue]:
        return {"steps": (low + draw[..., 0].astype(int)).tolist()}

    stage = Stage(
        "action",
        delay_action,
        episode_draw=Draw("integer", 1),
        step_draw=Draw("integer", 1) if each_step else Draw(),
        memory=(_capacity(high), context.spec.action_space.size + 1),
    )
    choices = high - low + 1
    return Effect(
        stage,
        {"low": low},
        has_strength=high > 0,
        integer_bounds=(choices, choices),
        drawn=None if each_step else drawn,
    )


class FixedDelay(Mode):
    """Applies the action of `steps` steps ago, and the first action until then."""

    takes_schedule: ClassVar[bool] = False
    steps: Delay = 1

    def bind(self, context: Context) -> Effect:
        return _action_delay(context, self.steps, self.steps, each_step=False)


class RandomDelay(Mode):
    """Delays the action by low to high steps, drawn per episode or, by `resample`, per step."""

    takes_schedule: ClassVar[bool] = False
    low: Delay = 0
    high: Delay = 1
    resample: Resample = "episode"

    def bind(self, context: Context) -> Effect:
        require_order(self.low, self.high)
        return _action_delay(context, self.low, self.high, each_step=self.resample == "step")


def delay_observation(observation: Array, now: StageInputs) -> tuple[Array, Array]:
    """Memory is the observations, newest first, each beside the seconds since the one before it."""
    newest = jnp.append(observation, now.dt)
    history = jnp.where(now.t > 0, _pushed(now.memory, newest), newest[None])
    delay = now.k * (now.values["low"] + now.values["spread"] * now.draw[0])
    seen = history[:, :-1]
    gaps = history[:-1, -1]
    crossed = jnp.clip((delay - (jnp.cumsum(gaps) - gaps)) / gaps, 0, 1)
    return observation + jnp.sum(crossed[:, None] * jnp.diff(seen, axis=0), axis=0), history


class ObservationDelay(Mode):
    """Shows the observation of k uniform(low, high) seconds ago, linear between control steps."""

    acts_on_every_entry: ClassVar[bool] = True
    low: NonNegative = 0.0
    high: NonNegative
    resample: Resample = "episode"
    #: What a control step counts as, where the environment states no step length. 1 unless given.
    control_dt: Positive | None = None

    def _seconds_per_unit(self, spec: Spec) -> float:
        """The simulated time that a delay of 1 stands for."""
        if spec.step_length is None:
            return spec.dt / (self.control_dt or 1.0)
        if self.control_dt and not math.isclose(self.control_dt, spec.dt):
            raise InputError(
                f"'control_dt' is never read: a step lasts {spec.dt:g} s here. Remove it"
            )
        return 1.0

    def _caveat(self, spec: Spec) -> str | None:
        if self.control_dt or spec.step_length:
            return None
        return (
            f"counts its delay in control steps, since {spec.env_id} states no step length. "
            "Give 'control_dt' to say how long a step is"
        )

    def bind(self, context: Context) -> Effect:
        require_order(self.low, self.high)
        spec = context.spec
        if min(context.intensities) < 0:
            raise InputError(
                "the schedule makes the delay negative. Keep its 'start' and 'end' at 0 or above"
            )
        shortest_step = spec.dt
        if context.varying_period and spec.model is not None:
            shortest_step = spec.model.opt.timestep
        unit = self._seconds_per_unit(spec)
        longest = unit * self.high * max(context.intensities)
        if longest > MAX_DELAY * shortest_step:
            raise InputError(
                f"'high' gives a delay of {longest / unit:g} s, past the limit of "
                f"{MAX_DELAY * shortest_step / unit:g} s. It is in seconds"
            )
        draw = Draw("uniform", 1)
        stage = Stage(
            "observation",
            delay_observation,
            episode_draw=draw if self.resample == "episode" else Draw(),
            step_draw=draw if self.resample == "step" else Draw(),
            memory=(_capacity(math.ceil(longest / shortest_step)), context.signal_size + 1),
            draws_at_reset=True,
        )
        return Effect(
            stage,
            {"low": unit * self.low, "spread": unit * (self.high - self.low)},
            has_strength=self.high > 0,
            caveat=self._caveat(spec),
            drawn=_drawn_uniformly("seconds", self.low, self.high),
        )


def vary_period(_substeps: Array, now: StageInputs) -> Array:
    """The physics steps in dt0 + k exponential(1 / rate) seconds, and at least one."""
    rate = now.values["low"] + now.values["spread"] * now.episode_draw[0]
    seconds = now.values["dt0"] + now.k * now.step_draw[0] / rate
    return jnp.maximum(1, jnp.round(seconds / now.values["timestep"]))


class VariablePeriod(Mode):
    """Each control step lasts dt0 + k exponential(1 / rate) seconds, at a rate per episode."""

    needs: ClassVar[tuple[Need, ...]] = (MODEL, FRAME_SKIP)
    varies_period: ClassVar[bool] = True
    lambda_low: Positive = 125.0
    lambda_high: Positive = 1000.0
    dt0: NonNegative | None = None

    def bind(self, context: Context) -> Effect:
        require_order(self.lambda_low, self.lambda_high, "lambda_low is above lambda_high")
        timestep = context.model.opt.timestep
        dt0 = context.spec.dt if self.dt0 is None else self.dt0
        if dt0 + max(context.intensities) / self.lambda_low > MAX_MEAN_SUBSTEPS * timestep:
            raise InputError(
                "'dt0' and 'lambda_low' give a mean period past the limit of "
                f"{MAX_MEAN_SUBSTEPS} physics steps"
            )
        stage = Stage(
            "period",
            vary_period,
            episode_draw=Draw("uniform", 1),
            step_draw=Draw("exponential", 1),
            costly=True,
        )
        return Effect(
            stage,
            {
                "low": self.lambda_low,
                "spread": self.lambda_high - self.lambda_low,
                "dt0": dt0,
                "timestep": timestep,
            },
            drawn=_drawn_uniformly("rate", self.lambda_low, self.lambda_high),
        )


def release_in_lumps(reward: Array, now: StageInputs) -> tuple[Array, Array]:
    """Memory is the reward that is owed. It is paid every so many steps, and at the last."""
    owed = now.memory + reward
    due = now.last | (now.t % now.values["steps"] == 0)
    return jnp.where(due, owed, 0), jnp.where(due, 0, owed)


def release_late(reward: Array, now: StageInputs) -> tuple[Array, Array]:
    """Memory is the rewards, newest first. The last step pays all that is still owed."""
    history = _pushed(now.memory, reward[0])
    age = jnp.arange(len(now.memory))
    due = jnp.where(now.last, age <= now.values["steps"], age == now.values["steps"])
    return jnp.sum(jnp.where(due, history, 0), keepdims=True), history


class RewardDelay(Mode):
    """Hands reward over in lumps of `steps` steps or, with `release: shift`, that many late."""

    takes_schedule: ClassVar[bool] = False
    steps: Delay = 1
    release: Literal["interval", "shift"] = "interval"

    def bind(self, context: Context) -> Effect:
        if self.release == "interval":
            stage = Stage("reward", release_in_lumps, memory=(1,))
            return Effect(stage, {"steps": max(self.steps, 1)}, has_strength=self.steps > 1)
        stage = Stage("reward", release_late, memory=(_capacity(self.steps),))
        return Effect(stage, {"steps": self.steps}, has_strength=self.steps > 0)
