"""Try a condition's shifts on the host: refuse impossible models, and find shifts that cannot change anything."""

import copy
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.physics.engine import APPLIED_FORCE
from rbench_jax.physics.pairs import colliding_pairs
from rbench_jax.physics.warnings import quiet_mujoco
from rbench_jax.shifts import consistent, parameters
from rbench_jax.shifts.latency import ObservationDelay, states_step_length
from rbench_jax.shifts.modes import Shift
from rbench_jax.shifts.stage import Effect, StageInputs
from rbench_jax.tasks.task import Task

Fields = dict[str, np.ndarray]

NEUTRAL = "has zero strength, so it changes nothing"
_TRIAL_STATES = 64
# Where a standard draw is tried: at its ends or, if it has none, well out.
_DRAW_ENDS = {"uniform": (0.0, 1.0), "normal": (-3.0, 3.0)}


class Finding(NamedTuple):
    shift: int  # counted from 1
    text: str


def edited_fields(
    model: mujoco.MjModel, effects: Sequence[Effect], draw_end: int | None, schedule_end: int
) -> Fields:
    """The edited fields at one end of the draws (None: normal ones at their mean) and of the schedules."""
    edits = [effect for effect in effects if effect.stage.signal == "model"]
    fields = {
        name: parameters.nominal(model, name)
        for name in consistent.fields_for({edit.stage.key for edit in edits})
    }
    for effect in edits:
        stage = effect.stage
        draw = max(stage.episode_draw, stage.step_draw, key=operator.attrgetter("size"))
        value = np.full(draw.size, 0.0 if draw_end is None else _DRAW_ENDS[draw.kind][draw_end])
        k = effect.schedule.extremes[schedule_end] if effect.schedule else 1.0
        now = StageInputs(effect.values, k, t=0, episode_draw=value, step_draw=np.zeros(0))
        fields[stage.key] = stage.apply(fields[stage.key], now)
    return fields


def corners(model: mujoco.MjModel, effects: Sequence[Effect]) -> Iterator[Fields]:
    """The real model fields at the extremes that the effects reach, pushes included."""
    for draw_end, schedule_end in itertools.product((0, 1), (0, -1)):
        fields = consistent.real_fields(
            model, edited_fields(model, effects, draw_end, schedule_end)
        )
        forces = np.zeros((model.nbody, 6))
        for push in (effect for effect in effects if effect.stage.signal == "push"):
            k = push.schedule.extremes[schedule_end] if push.schedule else 1.0
            values = push.values
            force = (
                np.abs(values["rows"]).max(axis=0)
                if "rows" in values
                else values["force"] * np.array(values["direction"])
            )
            forces[:, :3] += k * np.outer(values["body"], force)
        yield fields | {APPLIED_FORCE: forces}


class _Bench:
    """C MuJoCo on fixed random states, many of them in contact or past a joint limit."""

    def __init__(self, task: Task) -> None:
        self.nominal, self.model = task.model, copy.copy(task.model)
        self.data, self._written = mujoco.MjData(self.model), set[str]()
        self.reads = task.reads
        generator, model = np.random.default_rng(0), task.model
        spread = np.linspace(1.5, 0.02, _TRIAL_STATES)[:, None]
        self.qpos = model.qpos0 + spread * generator.normal(size=(_TRIAL_STATES, model.nq))
        self.qvel = generator.normal(size=(_TRIAL_STATES, model.nv))
        self.ctrl = generator.uniform(task.action_low, task.action_high, (_TRIAL_STATES, model.nu))

    def responses(self, fields: Fields, states: range) -> np.ndarray:
        """The accelerations, and whatever else the task reads."""
        for name in (self._written | fields.keys()) - {APPLIED_FORCE}:
            operator.attrgetter(name)(self.model)[:] = fields.get(
                name, operator.attrgetter(name)(self.nominal)
            )
        self._written = set(fields)
        mujoco.mj_setConst(self.model, self.data)
        self.data.xfrc_applied = fields[APPLIED_FORCE]
        results = []
        for state in states:
            self.data.qpos, self.data.qvel, self.data.ctrl = (
                self.qpos[state],
                self.qvel[state],
                self.ctrl[state],
            )
            mujoco.mj_forward(self.model, self.data)
            results.append(
                np.concatenate([getattr(self.data, name).ravel() for name in ("qacc", *self.reads)])
            )
        return np.array(results)

    def tells_apart(self, one: Fields, other: Fields) -> bool:
        try:
            for states in (
                range(1),
                range(1, _TRIAL_STATES),
            ):  # the first state is nearly always enough
                first, second = self.responses(one, states), self.responses(other, states)
                if not (
                    np.abs(first - second) <= 1e-9 * np.abs(first).max(axis=1, keepdims=True)
                ).all():
                    return True
        except mujoco.FatalError:
            return True
        return False


_bench = functools.lru_cache(8)(_Bench)


def refuse_unphysical(task: Task, shifts: Sequence[Shift], effects: Sequence[Effect]) -> None:
    """Normal draws are tried at their mean. An episode that draws an impossible value counts as diverged."""
    for number, (shift, effect) in enumerate(zip(shifts, effects, strict=True), 1):
        if effect.stage.signal != "model":
            continue
        bounded = "uniform" in (effect.stage.episode_draw.kind, effect.stage.step_draw.kind)
        # A translation builds on the fixed edits before it; any other edit stands alone.
        same_field = (
            earlier for earlier in effects[: number - 1] if earlier.stage.key == effect.stage.key
        )
        own = [
            *(
                earlier
                for earlier in same_field
                if effect.values["kept"] and not earlier.values["spread"]
            ),
            effect,
        ]
        for draw_end, schedule_end in itertools.product(
            (0, 1) if bounded else (None,), (0, -1) if effect.schedule else (0,)
        ):
            values = edited_fields(task.model, own, draw_end, schedule_end)[effect.stage.key]
            if not parameters.is_physical(task.model, effect.stage.key, values):
                name = shift.params.model_dump()["param"]
                keys = [
                    repr(key)
                    for key in ("factor", "value", "offset", "mu", "low")
                    if hasattr(shift.params, key)
                ]
                remedy = " and ".join([*keys, "the schedule"] if effect.schedule else keys)
                least, sign = values[effect.values["selected"]].min(), parameters.find(name).sign
                raise InputError(
                    f"{name} would reach {least + 0.0:g}, but must be {sign}. Check {remedy}",
                    f"shift {number}",
                )


def _friction_is_overridden(
    model: mujoco.MjModel, effects: Sequence[Effect], effect: Effect
) -> bool:
    pairs = np.array(
        [pair for pair in colliding_pairs(model) if model.geom_condim[list(pair)].max() > 1], int
    ).reshape(-1, 2)
    own, other = np.concatenate([pairs, pairs[:, ::-1]]).T
    edited = effect.values["selected"][own, 0]
    frictions = np.array([fields["geom_friction"][:, 0] for fields in corners(model, effects)])
    return bool(edited.any() and (frictions[:, own] < frictions[:, other])[:, edited].all())


def _why_no_dynamics_change(task: Task, effects: Sequence[Effect], position: int) -> str | None:
    effect, model = effects[position], task.model
    others = [*effects[:position], *effects[position + 1 :]]
    if effect.stage.key == "geom_friction" and _friction_is_overridden(model, effects, effect):
        return "sets a friction that never applies: a contact takes the larger of its two geoms' frictions"
    with quiet_mujoco():
        if any(map(_bench(task).tells_apart, corners(model, effects), corners(model, others))):
            return None
    field, reason = (
        effect.stage.key,
        "the motion does not depend on it (a value out of the robot's plane, say)",
    )
    if effect.stage.signal == "model":
        nominal = parameters.nominal(model, field)
        alone = [
            edited_fields(model, [effect], *ends)[field]
            for ends in itertools.product((0, 1), (0, -1))
        ]
        if all(np.array_equal(values, nominal) for values in alone):
            if (
                nominal[effect.values["selected"]].any()
                or effect.values["kept"]
                or not np.array_equal(effect.values["slope"], nominal)
            ):
                return NEUTRAL
            reason = "it scales a value of zero. Check 'index', or use mode 'set'"
        elif any(
            other.stage.key == field and other.values["selected"][effect.values["selected"]].all()
            for other in others[position:]
        ):
            reason = "a later shift overwrites it"
        elif field == "opt.wind":
            reason = "wind acts through a fluid, and this model has none"
    return f"cannot change anything: {reason}"


def findings(task: Task, shifts: Sequence[Shift], effects: Sequence[Effect]) -> Iterator[Finding]:
    for position, (shift, effect) in enumerate(zip(shifts, effects, strict=True)):
        number, stage = position + 1, effect.stage
        if isinstance(shift.params, ObservationDelay) and not (
            shift.params.control_dt or states_step_length(task)
        ):
            yield Finding(
                number,
                f"counts its delay in control steps, since {task.env_id} states no step length. "
                "Give 'control_dt' to say how long a step is",
            )
        switched_off = (
            effect.schedule and not any(effect.schedule.extremes) and not effect.values.get("mean")
        )
        if not effect.has_strength or (
            switched_off and stage.signal not in ("start", "model", "period")
        ):
            yield Finding(number, NEUTRAL)
        elif stage.signal in ("reward", "cost"):
            yield Finding(
                number,
                f"changes only the {stage.signal}, which cannot change what a frozen policy does. It is for training",
            )
        elif stage.signal in ("model", "push") and (
            why := _why_no_dynamics_change(task, effects, position)
        ):
            yield Finding(number, why)
        if stage.signal == "model" and not effect.values["kept"]:
            for earlier, other in enumerate(effects[:position], 1):
                if other.stage.key == stage.key and np.array_equal(
                    other.values["selected"], effect.values["selected"]
                ):
                    yield Finding(
                        number,
                        f"names the same values as shift {earlier}. They do not multiply: the later one wins",
                    )
