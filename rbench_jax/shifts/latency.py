"""Late actions, observations and rewards, and a control period that varies."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import jax.numpy as jnp
from jax import Array
from pydantic import Field

from rbench_jax.errors import InputError
from rbench_jax.files.schema import Integer, NonNegative, Positive, require_order
from rbench_jax.shifts.stage import Context, Draw, Effect, Mode, Stage, StageInputs
from rbench_jax.tasks.task import Task

MAX_DELAY = 1000  # control steps
MAX_MEAN_SUBSTEPS = 1000
Delay = Annotated[Integer, Field(ge=0, le=MAX_DELAY)]
Resample = Literal["episode", "step"]


def _capacity(longest: int) -> int:
    """Room for the present and `longest` earlier steps, rounded up so that nearby delays share compiled code."""
    return max(8, 1 << longest.bit_length())


def _uniform(name: str, low: float, high: float) -> Callable[[Any], dict[str, Any]]:
    return lambda draw: {name: (low + (high - low) * draw[..., 0]).tolist()}


def _pushed(history: Array, newest: Array) -> Array:
    return jnp.concatenate([newest[None], history[:-1]])


def delay_action(action: Array, now: StageInputs) -> tuple[Array, Array]:
    """Memory is the actions, newest first, beside a column that holds the delay in use."""
    draw = jnp.concatenate([now.step_draw, now.episode_draw])[0]
    wanted = now.values["low"] + draw
    delay = jnp.where(now.t > 0, jnp.minimum(wanted, now.memory[0, -1] + 1), wanted)
    history = _pushed(now.memory, jnp.append(action, delay))
    return history[jnp.minimum(delay, now.t).astype(jnp.int32), :-1], history


def _action_delay(context: Context, low: int, high: int, each_step: bool) -> Effect:
    draw, memory = Draw("integer", 1), (_capacity(high), context.task.action_size + 1)
    stage = Stage(
        "action",
        delay_action,
        episode_draw=draw,
        step_draw=draw if each_step else Draw(),
        memory=memory,
    )
    drawn = None if each_step else lambda draw: {"steps": (low + draw[..., 0].astype(int)).tolist()}
    return Effect(stage, {"low": low}, high > 0, integer_bounds=(high - low + 1,) * 2, drawn=drawn)


class FixedDelay(Mode):
    """Applies the action of `steps` steps ago, and the first action until then."""

    takes_schedule: ClassVar[bool] = False
    steps: Delay = 1

    def bind(self, context: Context) -> Effect:
        return _action_delay(context, self.steps, self.steps, each_step=False)


class RandomDelay(Mode):
    """The same, with the delay drawn from low to high per episode or, with `resample: step`, per step."""

    takes_schedule: ClassVar[bool] = False
    low: Delay = 0
    high: Delay = 1
    resample: Resample = "episode"

    def bind(self, context: Context) -> Effect:
        require_order(self.low, self.high)
        return _action_delay(context, self.low, self.high, self.resample == "step")


def delay_observation(observation: Array, now: StageInputs) -> tuple[Array, Array]:
    """Memory is the observations, newest first, each beside the seconds since the one before it."""
    newest = jnp.append(observation, now.dt)
    history = jnp.where(now.t > 0, _pushed(now.memory, newest), newest[None])
    draw = jnp.concatenate([now.step_draw, now.episode_draw])[0]
    delay = now.k * (now.values["low"] + now.values["spread"] * draw)
    seen, gaps = history[:, :-1], history[:-1, -1]
    crossed = jnp.clip((delay - (jnp.cumsum(gaps) - gaps)) / gaps, 0, 1)
    return observation + jnp.sum(crossed[:, None] * jnp.diff(seen, axis=0), axis=0), history


def states_step_length(task: Task) -> bool:
    """Whether the Gymnasium environment has a `dt`. PointMaze has none."""
    return hasattr(task.env, "dt")


class ObservationDelay(Mode):
    """Shows the observation of k uniform(low, high) seconds ago, linear between control steps."""

    acts_on_every_entry: ClassVar[bool] = True
    low: NonNegative = 0.0
    high: NonNegative
    resample: Resample = "episode"
    #: What a control step counts as, where the environment states no step length. 1 unless given.
    control_dt: Positive | None = None

    def _seconds_per_unit(self, task: Task) -> float:
        """The simulated time that a delay of 1 stands for."""
        step = task.model.opt.timestep * task.frame_skip
        if not states_step_length(task):
            return step / (self.control_dt or 1.0)
        if self.control_dt and not math.isclose(self.control_dt, step):
            raise InputError(f"'control_dt' is never read: a step lasts {step:g} s here. Remove it")
        return 1.0

    def bind(self, context: Context) -> Effect:
        require_order(self.low, self.high)
        task = context.task
        if min(context.intensities) < 0:
            raise InputError(
                "the schedule makes the delay negative. Keep its 'start' and 'end' at 0 or above"
            )
        shortest_step = task.model.opt.timestep * (1 if context.varying_period else task.frame_skip)
        unit = self._seconds_per_unit(task)
        longest = unit * self.high * max(context.intensities)
        if longest > MAX_DELAY * shortest_step:
            raise InputError(
                f"'high' gives a delay of {longest / unit:g} s, past the limit of "
                f"{MAX_DELAY * shortest_step / unit:g} s. It is in seconds"
            )
        draws = (
            (Draw(), Draw("uniform", 1))
            if self.resample == "step"
            else (Draw("uniform", 1), Draw())
        )
        memory = (_capacity(math.ceil(longest / shortest_step)), context.signal_size + 1)
        stage = Stage("observation", delay_observation, "", *draws, memory, draws_at_reset=True)
        return Effect(
            stage,
            {"low": unit * self.low, "spread": unit * (self.high - self.low)},
            self.high > 0,
            drawn=_uniform("seconds", self.low, self.high),
        )


def vary_period(_substeps: Array, now: StageInputs) -> Array:
    rate = now.values["low"] + now.values["spread"] * now.episode_draw[0]
    return jnp.maximum(
        1, jnp.round((now.values["dt0"] + now.k * now.step_draw[0] / rate) / now.values["timestep"])
    )


class VariablePeriod(Mode):
    """Each control step lasts dt0 + k exponential(1 / rate) seconds, with the rate drawn per episode."""

    lambda_low: Positive = 125.0
    lambda_high: Positive = 1000.0
    dt0: NonNegative | None = None

    def bind(self, context: Context) -> Effect:
        require_order(self.lambda_low, self.lambda_high, "lambda_low is above lambda_high")
        timestep = context.task.model.opt.timestep
        dt0 = timestep * context.task.frame_skip if self.dt0 is None else self.dt0
        if dt0 + max(context.intensities) / self.lambda_low > MAX_MEAN_SUBSTEPS * timestep:
            raise InputError(
                f"'dt0' and 'lambda_low' give a mean period past the limit of {MAX_MEAN_SUBSTEPS} physics steps"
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
            drawn=_uniform("rate", self.lambda_low, self.lambda_high),
        )


def release_in_lumps(reward: Array, now: StageInputs) -> tuple[Array, Array]:
    owed, due = now.memory + reward, now.last | (now.t % now.values["steps"] == 0)
    return jnp.where(due, owed, 0), jnp.where(due, 0, owed)


def release_late(reward: Array, now: StageInputs) -> tuple[Array, Array]:
    history, age = _pushed(now.memory, reward[0]), jnp.arange(len(now.memory))
    due = jnp.where(now.last, age <= now.values["steps"], age == now.values["steps"])
    return jnp.sum(jnp.where(due, history, 0), keepdims=True), history


class RewardDelay(Mode):
    """Hands reward over in lumps of `steps` steps or, with `release: shift`, that many steps late."""

    takes_schedule: ClassVar[bool] = False
    steps: Delay = 1
    release: Literal["interval", "shift"] = "interval"

    def bind(self, context: Context) -> Effect:
        if self.release == "interval":
            return Effect(
                Stage("reward", release_in_lumps, memory=(1,)),
                {"steps": max(self.steps, 1)},
                self.steps > 1,
            )
        return Effect(
            Stage("reward", release_late, memory=(_capacity(self.steps),)),
            {"steps": self.steps},
            self.steps > 0,
        )
