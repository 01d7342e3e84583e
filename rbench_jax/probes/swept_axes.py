"""The sweeps of a grid file, as axes for `margin`."""

from pathlib import Path
from typing import cast

from rbench_jax.config import sweep
from rbench_jax.config.grid import checked_grid
from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.job import why_no_attack
from rbench_jax.probes.axes import Ray
from rbench_jax.probes.context import ProbeContext, Shifts
from rbench_jax.shifts import audit, parameters
from rbench_jax.shifts.modes import parse_shifts
from rbench_jax.shifts.observation import Attack, lacks_ref_std

_FLAG = "--shifts"
_EXAMPLE = "sweep: {force: {from: 5, to: 200, count: 40}}"


class _Sweep:
    """An entry of the file, which gives a condition for any value of its one axis."""

    def __init__(self, context: ProbeContext, entry: dict[str, object]) -> None:
        axes = sweep.axes_of(entry)
        values = next(iter(axes.values()), [])
        if len(axes) != 1 or any(isinstance(value, str) for value in values):
            raise InputError(f"a margin lies along one axis of numbers, such as '{_EXAMPLE}'")
        if entry.get("env_id") or entry.get("env_kwargs"):
            raise InputError("a margin is in shifts alone. Put 'env_kwargs' in the task's card")
        self._context = context
        self._entry = entry
        (self._param,) = axes
        self._values = cast(list[float], list(dict.fromkeys(values)))
        for value in self._values:
            context.scenario(self.shifts_at(value))

    def shifts_at(self, value: float) -> Shifts:
        """With the spread that `relative` noise leaves out filled in."""
        context = self._context
        (cell,) = sweep.expand(self._entry, {self._param: [value]})
        written = cast(dict[str, Shifts], cell.written)["shifts"]
        for shift, parsed in zip(written, parse_shifts(written), strict=True):
            if lacks_ref_std(parsed.params):
                ref_std = context.observation_std.tolist()
                shift["params"] = (shift.get("params") or {}) | {"ref_std": ref_std}
            if isinstance(parsed.params, Attack):
                attacks_memory = context.job.options.attack_recurrent
                if reason := why_no_attack(context.policy, attacks_memory):
                    raise InputError(reason)
        return written

    def _idle_shifts(self, value: float) -> int:
        """How many of the shifts do nothing at this value."""
        try:
            scenario = self._context.scenario(self.shifts_at(value))
        except InputError:  # such as a mass of zero
            return 0
        findings = audit.findings(
            scenario.task, scenario.shifts, scenario.effects, scenario.horizon
        )
        return sum(finding.text == audit.NEUTRAL for finding in findings)

    def _neutral(self) -> float | None:
        """The value at which a shift does nothing: an amount of 0, a factor of 1 or the model's."""
        first, last = self._values[0], self._values[-1]
        candidates: list[float] = [0, 1]
        for effect in self._context.scenario(self.shifts_at(first)).effects:
            if effect.stage.signal == "model":
                nominal = parameters.nominal(self._context.task.model, effect.stage.key)
                candidates += nominal[effect.values["selected"]][:1].tolist()
        always_idle = min(self._idle_shifts(first), self._idle_shifts(last))
        return next((value for value in candidates if self._idle_shifts(value) > always_idle), None)

    def rays(self) -> list[Ray]:
        """Each way from the neutral value or, where there is none, in the order of the file."""
        neutral = self._neutral()
        values = self._values
        if neutral is None:
            ways = {"down" if values[-1] < values[0] else "up": values}
        else:
            ways = {
                "down": sorted((value for value in values if value < neutral), reverse=True),
                "up": sorted(value for value in values if value > neutral),
            }
        name = str(self._entry["name"])
        return [
            Ray(name, direction, self._param, self._param, neutral, rungs, self.shifts_at)
            for direction, rungs in ways.items()
            if rungs
        ]


def swept_rays(context: ProbeContext, grid: dict[str, object]) -> list[Ray]:
    """Of every entry that has shifts. So the file may also hold a nominal condition for `eval`."""
    rays: list[Ray] = []
    with located(_FLAG):
        checked_grid(grid, _FLAG, Path())
        for entry in cast(list[dict[str, object]], grid["grid"]):
            if entry.get("shifts") or "sweep" in entry:
                with located(f"condition {entry['name']!r}"):
                    if any(ray.axis == str(entry["name"]) for ray in rays):
                        raise InputError("two sweeps have this name. Give each its own")
                    rays += _Sweep(context, entry).rays()
        if not rays:
            raise InputError(f"no condition has shifts. Add some, with a '{_EXAMPLE}'")
    return rays
