"""Try a condition's shifts on the host, to refuse impossible models and find inert shifts."""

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
from rbench_jax.physics.named_readings import take_reading
from rbench_jax.physics.pairs import colliding_pairs
from rbench_jax.physics.warnings import quiet_mujoco
from rbench_jax.shifts import actuators, consistent, dynamics, parameters
from rbench_jax.shifts.modes import Shift
from rbench_jax.shifts.schedule import intensity
from rbench_jax.shifts.stage import Effect
from rbench_jax.tasks.task import Task

Fields = dict[str, np.ndarray]

NEUTRAL = "has zero strength, so it changes nothing"
_INERT = "cannot change anything"
_UNFELT = f"{_INERT}: the motion does not depend on it (a value out of the robot's plane, say)"
_SLIDING = 0  # the column of `geom_friction`
_TRIAL_STATES = 64
# Where a standard draw is tried: at its ends or, if it has none, well out.
_DRAW_ENDS = {"uniform": (0.0, 1.0), "normal": (-3.0, 3.0)}
#: Each end of the draws with each end of the schedules.
_CORNERS = tuple(itertools.product((0, 1), (0, -1)))


class Finding(NamedTuple):
    """A warning about one shift. The text follows the words "this shift"."""

    shift: int  # counted from 1
    text: str


def _extreme_intensity(effect: Effect, end: int) -> float:
    return effect.schedule.extremes[end] if effect.schedule else 1.0


def edited_fields(
    model: mujoco.MjModel, effects: Sequence[Effect], draw_end: int | None, schedule_end: int
) -> Fields:
    """The edited fields at one end of the draws (None: at a draw of 0) and of the schedules."""
    edits = [effect for effect in effects if effect.stage.signal == "model"]
    fields = {
        name: parameters.nominal(model, name)
        for name in consistent.fields_for({edit.stage.key for edit in edits})
    }
    for effect in edits:
        stage = effect.stage
        draw = max(stage.episode_draw, stage.step_draw, key=operator.attrgetter("size"))
        value = _DRAW_ENDS[draw.kind][draw_end] if draw.size and draw_end is not None else 0.0
        k = _extreme_intensity(effect, schedule_end)
        fields[stage.key] = dynamics.edited(
            fields[stage.key], effect.values, np.array(k), np.array(value)
        )
    return fields


def corners(model: mujoco.MjModel, effects: Sequence[Effect]) -> Iterator[Fields]:
    """The real model fields at the extremes that the effects reach, pushes included."""
    for draw_end, schedule_end in _CORNERS:
        edited = edited_fields(model, effects, draw_end, schedule_end)
        forces = np.zeros((model.nbody, 3))
        for effect in effects:
            if effect.peak_forces is not None:
                forces += _extreme_intensity(effect, schedule_end) * effect.peak_forces
        with_torques = np.hstack([forces, np.zeros_like(forces)])
        yield consistent.real_fields(model, edited) | {APPLIED_FORCE: with_torques}


class _Trial:
    """C MuJoCo on fixed random states, many of them in contact or past a joint limit."""

    def __init__(self, task: Task) -> None:
        model = task.model
        self.nominal = model
        self.model = copy.copy(model)
        self.data = mujoco.MjData(self.model)
        self.reads = task.reads
        self._written: set[str] = set()
        generator = np.random.default_rng(0)
        spread = np.linspace(1.5, 0.02, _TRIAL_STATES)[:, None]
        self.qpos = model.qpos0 + spread * generator.normal(size=(_TRIAL_STATES, model.nq))
        self.qvel = generator.normal(size=(_TRIAL_STATES, model.nv))
        is_limited = model.actuator_ctrllimited[:, None]
        low, high = np.where(is_limited, model.actuator_ctrlrange, [-np.pi, np.pi]).T
        self.ctrl = generator.uniform(low, high, (_TRIAL_STATES, model.nu))

    def responses(self, fields: Fields, states: range) -> np.ndarray:
        """The accelerations, and whatever else the task reads."""
        for name in (self._written | fields.keys()) - {APPLIED_FORCE}:
            field_of = operator.attrgetter(name)
            field_of(self.model)[:] = fields.get(name, field_of(self.nominal))
        self._written = set(fields)
        mujoco.mj_setConst(self.model, self.data)
        self.data.xfrc_applied = fields[APPLIED_FORCE]
        results = []
        for state in states:
            self.data.qpos = self.qpos[state]
            self.data.qvel = self.qvel[state]
            self.data.ctrl = self.ctrl[state]
            mujoco.mj_forward(self.model, self.data)
            readings = (take_reading(self.model, self.data, name) for name in ("qacc", *self.reads))
            results.append(np.concatenate(list(map(np.ravel, readings))))
        return np.array(results)

    def tells_apart(self, one: Fields, other: Fields) -> bool:
        """Whether the two models respond differently in any of the states."""
        try:
            # The first state is nearly always enough.
            for states in (range(1), range(1, _TRIAL_STATES)):
                first = self.responses(one, states)
                second = self.responses(other, states)
                tolerance = 1e-9 * np.abs(first).max(axis=1, keepdims=True)
                if not (np.abs(first - second) <= tolerance).all():
                    return True
        except mujoco.FatalError:
            return True
        return False


_trial = functools.lru_cache(8)(_Trial)


def refuse_unphysical(task: Task, shifts: Sequence[Shift], effects: Sequence[Effect]) -> None:
    """Refuse an edit that reaches an impossible value, such as a negative mass.

    Normal draws are tried at their mean. An episode that draws such a value counts as diverged.
    """
    for position, (shift, effect) in enumerate(zip(shifts, effects, strict=True)):
        if effect.stage.signal != "model":
            continue
        field = effect.stage.key
        for values in _values_reached(task.model, effect, effects[:position]):
            if not parameters.is_physical(task.model, field, values):
                raise InputError(
                    _why_unphysical(task, shift, effect, values), f"shift {position + 1}"
                )


def _values_reached(
    model: mujoco.MjModel, effect: Effect, earlier: Sequence[Effect]
) -> Iterator[np.ndarray]:
    """An edit's field at its extremes. Only a translation builds on the fixed edits before it."""
    stage = effect.stage
    edits = [effect]
    if effect.values["kept"]:
        same_field = [other for other in earlier if other.stage.key == stage.key]
        edits = [*(other for other in same_field if not other.values["spread"]), effect]
    is_bounded = "uniform" in (stage.episode_draw.kind, stage.step_draw.kind)
    for draw_end in (0, 1) if is_bounded else (None,):
        for schedule_end in (0, -1) if effect.schedule else (0,):
            yield edited_fields(model, edits, draw_end, schedule_end)[stage.key]


def _why_unphysical(task: Task, shift: Shift, effect: Effect, values: np.ndarray) -> str:
    params = shift.params.model_dump()
    suspects = [repr(key) for key in ("factor", "value", "offset", "mu", "low") if key in params]
    if effect.schedule:
        suspects.append("the schedule")
    name = params["param"]
    least = values[effect.values["selected"]].min() + 0.0  # never -0
    sign = parameters.find(name, task.model).sign
    return f"{name} would reach {least:g}, but must be {sign}. Check {' and '.join(suspects)}"


def _friction_is_overridden(
    model: mujoco.MjModel, effects: Sequence[Effect], effect: Effect
) -> bool:
    """Whether every geom that the effect edits only ever meets geoms of higher friction."""
    rubbing = [pair for pair in colliding_pairs(model) if model.geom_condim[list(pair)].max() > 1]
    pairs = np.array(rubbing, int).reshape(-1, 2)
    geom, partner = np.concatenate([pairs, pairs[:, ::-1]]).T
    edited = effect.values["selected"][geom, _SLIDING]
    frictions = np.array(
        [fields["geom_friction"][:, _SLIDING] for fields in corners(model, effects)]
    )
    is_lower = frictions[:, geom] < frictions[:, partner]
    return bool(edited.any() and is_lower[:, edited].all())


def _discards_a_draw(task: Task, effect: Effect) -> bool:
    """Whether an edit replaces values that the task's reset draws, as even a factor of 1 does."""
    field = effect.stage.key
    if field not in task.drawn_fields or effect.values["kept"]:
        return False
    is_drawn = getattr(task.simulation.model, field) != getattr(task.model, field)
    return bool(is_drawn[effect.values["selected"]].any())


def _why_no_dynamics_change(task: Task, effects: Sequence[Effect], position: int) -> str | None:
    """Why an edit or a push leaves the motion as the other effects have it, if it does."""
    model = task.model
    effect = effects[position]
    later = effects[position + 1 :]
    if effect.stage.key == "actuator_gear" and actuators.has_mocap_gain(model):
        return _why_edit_is_inert(model, effect, later)
    if parameters.is_world(model):
        return _why_world_is_unchanged(model, effects, position)
    if _discards_a_draw(task, effect):
        return None
    unfelt = _UNFELT
    if effect.stage.key == "geom_friction":
        if model.npair or model.geom_priority.any():
            unfelt = (
                "sets a friction that never applies: a listed pair or a geom of higher priority "
                "overrides it. Use 'param: contact_friction'"
            )
        elif _friction_is_overridden(model, effects, effect):
            return (
                "sets a friction that never applies: "
                "a contact takes the larger of its two geoms' frictions"
            )
    without = corners(model, [*effects[:position], *later])
    with quiet_mujoco():
        if any(map(_trial(task).tells_apart, corners(model, effects), without)):
            return None
    if effect.stage.signal != "model":
        return unfelt
    return _why_edit_is_inert(model, effect, later) or unfelt


def _why_world_is_unchanged(
    model: mujoco.MjModel, effects: Sequence[Effect], position: int
) -> str | None:
    effect = effects[position]
    field = effect.stage.key
    if field in ("wind_power", "turbulence_power"):
        has_wind = parameters.nominal(model, "enable_wind").any()
        if not (has_wind or any(other.stage.key == "enable_wind" for other in effects)):
            return f"{_INERT}: the wind is off. Set 'enable_wind' to 1"
    # Any friction is given to every fixture, and a sweep of the wind may pass its nominal power.
    if field in ("gravity", "engine_power"):
        return _why_edit_is_inert(model, effect, effects[position + 1 :])
    return None


def _why_edit_is_inert(
    model: mujoco.MjModel, effect: Effect, later: Sequence[Effect]
) -> str | None:
    field = effect.stage.key
    selected = effect.values["selected"]
    nominal = parameters.nominal(model, field)
    alone = (edited_fields(model, [effect], *ends)[field] for ends in _CORNERS)
    if all(np.array_equal(values, nominal) for values in alone):
        scales = not effect.values["kept"] and np.array_equal(effect.values["slope"], nominal)
        if scales and not nominal[selected].any():
            return f"{_INERT}: it scales a value of zero. Check 'index', or use mode 'set'"
        return NEUTRAL
    if any(
        other.stage.key == field and other.values["selected"][selected].all() for other in later
    ):
        return f"{_INERT}: a later shift overwrites it"
    if field == "opt.wind":
        return f"{_INERT}: wind acts through a fluid, and this model has none"
    return None


def _why_inert(task: Task, effects: Sequence[Effect], position: int) -> str | None:
    effect = effects[position]
    signal = effect.stage.signal
    # These signals differ from nominal even at k = 0, and so does noise with a mean.
    acts_at_zero = signal in ("start", "model", "period") or effect.values.get("mean")
    is_switched_off = effect.schedule and not any(effect.schedule.extremes) and not acts_at_zero
    if is_switched_off or not effect.has_strength:
        return NEUTRAL
    if signal in ("reward", "cost"):
        return (
            f"changes only the {signal}, which cannot change what a frozen policy does. "
            "It is for training"
        )
    if signal in ("model", "push"):
        return _why_no_dynamics_change(task, effects, position)
    return None


def _overwrites(effect: Effect, earlier: Effect) -> bool:
    return (
        effect.stage.signal == "model"
        and not effect.values["kept"]
        and earlier.stage.key == effect.stage.key
        and np.array_equal(earlier.values["selected"], effect.values["selected"])
    )


def _why_never_started(effect: Effect, horizon: int) -> str | None:
    """Why a schedule that should move keeps its first intensity to the end, if it does."""
    schedule = effect.schedule
    if not schedule or schedule.type not in ("step", "linear") or schedule.start == schedule.end:
        return None
    # The last observation is acted on by no policy, so only these are felt at t = horizon.
    last = horizon if effect.stage.signal in ("reward", "cost", "state") else horizon - 1
    if intensity(schedule.as_array(), np.array(last)) != schedule.start:
        return None
    key = "t1" if schedule.type == "step" else "t0"
    return (
        f"has a schedule that never starts: {key!r} is {getattr(schedule, key):g}, but an episode "
        f"has {horizon} steps, so the intensity stays at {schedule.start:g}. Lower {key!r}"
    )


def findings(
    task: Task, shifts: Sequence[Shift], effects: Sequence[Effect], horizon: int
) -> Iterator[Finding]:
    """Warnings about shifts that will not do what their author is likely to have meant."""
    for position, effect in enumerate(effects):
        number = position + 1
        if effect.caveat:
            yield Finding(number, effect.caveat)
        if why := _why_inert(task, effects, position):
            yield Finding(number, why)
        if why := _why_never_started(effect, horizon):
            yield Finding(number, why)
        for earlier, other in enumerate(effects[:position], 1):
            if _overwrites(effect, other):
                yield Finding(
                    number,
                    f"names the same values as shift {earlier}. "
                    "They do not multiply: the later one wins",
                )
