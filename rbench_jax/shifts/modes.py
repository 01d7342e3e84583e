"""The table of shift modes, and a shift as a user writes it."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import Field

from rbench_jax.errors import InputError, located, unknown
from rbench_jax.files.schema import Integer, Schema, Text, or_empty, validate
from rbench_jax.shifts import (
    action,
    dynamics,
    faults,
    latency,
    noise,
    observation,
    push,
    sequence,
)
from rbench_jax.shifts.schedule import Schedule
from rbench_jax.shifts.stage import Context, Effect, Mode
from rbench_jax.spec import Spec

MAX_SHIFTS = 100

Table = dict[str, type[Mode]]


def _with(mixin: type[Mode], modes: Table) -> Table:
    """The modes, each behind a mixin that adds the params and handling of their target."""
    return {
        name: type(mode.__name__, (mixin, mode), {"__doc__": mode.__doc__})
        for name, mode in modes.items()
    }


_NOISE: Table = {"gauss": noise.Gauss, "uniform": noise.Uniform, "shift": noise.Offset}
_FAULTS: Table = {"drop": faults.Drop, "stuck": faults.Stuck}
_STEERING: Table = {
    "oppose": action.Oppose,
    "rotate": action.Rotate,
    "oppose_goal": action.OpposeGoal,
    "adversarial": action.Adversarial,
}
#: Each target's modes, by the names that users write.
MODES: dict[str, Table] = {
    "dynamics": {
        "scale": dynamics.Scale,
        "gauss": dynamics.Gauss,
        "uniform": dynamics.Uniform,
        "loguniform": dynamics.LogUniform,
        "set": dynamics.Set,
        "translate": dynamics.Translate,
        "push": push.Push,
        "sequence": sequence.Forces,
    },
    "observation": _with(
        observation.OnObservation,
        {
            "sequence": sequence.Added,
            **_NOISE,
            "relative": observation.Relative,
            "bias": observation.Bias,
            "adversarial": observation.Attack,
            **_FAULTS,
        },
    ),
    "action": _with(action.OnAction, _NOISE | _STEERING | _FAULTS | {"sequence": sequence.Added}),
    "transition": {"gauss": noise.ProcessNoise},
    "latency": {
        "fixed": latency.FixedDelay,
        "buffer": latency.RandomDelay,
        **_with(observation.OnObservation, {"interp": latency.ObservationDelay}),
        "substep": latency.VariablePeriod,
        "delay": latency.RewardDelay,
    },
    "reward": {**_NOISE, "delay": latency.RewardDelay},
    "cost": _with(noise.OnCost, _NOISE),
}


class _Written(Schema):
    target: Text
    mode: Text
    params: Annotated[dict[str, object], or_empty(dict)] = Field(default_factory=dict)
    schedule: Schedule | None = None
    seed: Integer | None = None


@dataclass(frozen=True)
class Shift:
    """One shift of a condition, checked but not yet bound to an environment."""

    target: str
    mode: str
    params: Mode
    schedule: Schedule | None
    #: Kept only where it parts this shift's stream from another's in the condition.
    seed: int | None = None
    #: Read back from a result. It runs as it was scored, whatever defaults it leant on.
    stored: bool = field(default=False, compare=False)

    def as_written(self) -> dict[str, Any]:
        """A canonical form: two spellings of one shift give the same mapping."""
        written: dict[str, object] = {
            "target": self.target,
            "mode": self.mode,
            "params": self.params.model_dump(mode="json", exclude_defaults=True),
        }
        if self.schedule:
            written["schedule"] = self.schedule.model_dump()
        if self.seed is not None:
            written["seed"] = self.seed
        return written

    @property
    def stream_name(self) -> str:
        """What the benchmark seeds this shift's stream from."""
        parts = [
            self.target,
            self.mode,
            getattr(self.params, "param", None),
            getattr(self.params, "index", None),
        ]
        return "|".join("" if part is None else str(part) for part in parts)

    @property
    def salt(self) -> int:
        """Separates this shift's random stream from the others of the same episode."""
        label = self.stream_name if self.seed is None else f"{self.stream_name}|{self.seed}"
        hashed = hashlib.blake2b(label.encode(), digest_size=8).digest()
        return int.from_bytes(hashed, "big") % 2**31


def _parse_shift(data: object, stored: bool) -> Shift:
    if isinstance(data, dict) and data.get("schedule") == {}:
        data = data | {"schedule": None}
    written = validate(_Written, data)
    if written.target == "appearance":
        raise InputError(
            "appearance shifts change only images of a MuJoCo model, which no bundled task "
            "observes. They are not implemented, so remove the shift"
        )
    if written.target not in MODES:
        raise InputError(unknown("target", written.target, MODES))
    if written.mode not in MODES[written.target]:
        raise InputError(unknown(f"{written.target} mode", written.mode, MODES[written.target]))
    params = validate(MODES[written.target][written.mode], written.params)
    shift = Shift(
        written.target, written.mode, params, written.schedule, seed=written.seed, stored=stored
    )
    if not stored:
        _refuse_unmeant(shift)
    return shift


def _refuse_unmeant(shift: Shift) -> None:
    if shift.schedule and not shift.params.takes_schedule:
        raise InputError(
            f"mode {shift.mode!r} never reads a schedule, and would act in full throughout. "
            "Remove the schedule, or use a mode that takes one"
        )
    shift.params.refuse_unmeant(shift.schedule)
    if shift.schedule:
        with located("schedule"):
            shift.schedule.refuse_unmeant()


def parse_shifts(data: Sequence[object], stored: bool = False) -> tuple[Shift, ...]:
    """One condition's shifts. Unless `stored` in a result, they must say what they mean."""
    if len(data) > MAX_SHIFTS:
        raise InputError(f"{len(data)} shifts is past the limit of {MAX_SHIFTS} for one condition")
    shifts = []
    for number, item in enumerate(data, 1):
        with located(f"shift {number}"):
            shifts.append(item if isinstance(item, Shift) else _parse_shift(item, stored))
    # A shift that is alone on its stream keeps the benchmark's draws, whatever its seed.
    users = Counter(shift.stream_name for shift in shifts)
    return tuple(
        shift if users[shift.stream_name] > 1 else replace(shift, seed=None) for shift in shifts
    )


def _refuse_shared_streams(shifts: tuple[Shift, ...], effects: list[Effect]) -> None:
    first_user: dict[int, int] = {}
    for number, (shift, effect) in enumerate(zip(shifts, effects, strict=True), 1):
        if shift.stored or not effect.takes_draws:
            continue
        first = first_user.setdefault(shift.salt, number)
        if first != number:
            raise InputError(
                f"would draw the same random numbers as shift {first}. "
                "Give each of them a different 'seed', as a key beside its 'target' and 'mode'",
                f"shift {number}",
            )


def _bind_shift(shift: Shift, spec: Spec, varying_period: bool) -> Effect:
    name = f"the {shift.target} mode {shift.mode!r}"
    spec.require(shift.params.all_needs(), name, "Remove the shift")
    schedule = shift.schedule if shift.params.takes_schedule else None
    context = Context(
        spec, shift.target, schedule, varying_period=varying_period, stored=shift.stored
    )
    effect = shift.params.bind(context)
    stage = replace(effect.stage, scheduled=schedule is not None)
    return replace(effect, stage=stage, schedule=schedule, salt=shift.salt)


def bind_shifts(shifts: tuple[Shift, ...], spec: Spec) -> list[Effect]:
    """What each of a condition's shifts does here. One that cannot be taken is refused by name."""
    varying_period = any(shift.params.varies_period for shift in shifts)
    effects = []
    for number, shift in enumerate(shifts, 1):
        with located(f"shift {number}"):
            effects.append(_bind_shift(shift, spec, varying_period))
    _refuse_shared_streams(shifts, effects)
    return effects
