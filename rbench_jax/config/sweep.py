"""Sweeps: one entry of a grid that stands for a condition per combination of values."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from rbench_jax.errors import InputError, located, unknown
from rbench_jax.files.schema import Integer, Number, Positive, Schema, validate

MAX_CONDITIONS = 20_000

Value = int | float | str
Point = dict[str, Value]


class Cell(NamedTuple):
    """One condition of a grid entry, as if it had been written out."""

    written: object
    #: The sweep's name and this condition's values. A plain condition has none.
    place: dict[str, str | Point] | None = None


class _Range(Schema):
    first: Number = Field(alias="from")
    last: Number = Field(alias="to")
    count: Annotated[Integer, Field(ge=2, le=MAX_CONDITIONS)] | None = None
    step: Positive | None = None
    spacing: Literal["linear", "log"] = "linear"


def _values(axis: object) -> list[Value]:
    if isinstance(axis, list) and axis and all(isinstance(value, Value) for value in axis):
        return axis
    if not isinstance(axis, dict):
        raise InputError(
            "should be a list of numbers or names, or a range such as "
            "{from: 0.5, to: 1.5, count: 11}"
        )
    span = validate(_Range, axis)
    if (span.count is None) == (span.step is None):
        raise InputError("give exactly one of 'count' and 'step'")
    if span.spacing == "log" and (span.step or min(span.first, span.last) <= 0):
        raise InputError("log spacing needs 'count', and 'from' and 'to' above zero")
    count = abs(span.last - span.first) / span.step + 1 if span.step else span.count or 0
    refuse_too_many(count)
    if not math.isclose(count, round(count), abs_tol=1e-6):
        raise InputError(f"steps of {span.step:g} from {span.first:g} do not land on {span.last:g}")
    if span.spacing == "log":
        values = np.geomspace(span.first, span.last, round(count))
        noise = 0.0
    else:
        values = np.linspace(span.first, span.last, round(count))
        noise = 1e-13 * np.abs(values).max()
    # Rounding gives the 0.3 and the 0 that were meant, in place of their binary neighbours.
    return [float(f"{value:.12g}") if abs(value) > noise else 0.0 for value in values]


def refuse_too_many(conditions: float) -> None:
    """Refuse a grid past the limit, before it is written out."""
    if conditions > MAX_CONDITIONS:
        raise InputError(
            f"{conditions:,.0f} conditions is past the limit of {MAX_CONDITIONS:,} for a grid. "
            "Split it, or take fewer values"
        )


def _substituted(template: object, point: Point, used: set[str]) -> object:
    if isinstance(template, dict):
        return {key: _substituted(value, point, used) for key, value in template.items()}
    if isinstance(template, list):
        return [_substituted(value, point, used) for value in template]
    if not (isinstance(template, str) and template.startswith("$")):
        return template
    if template[1:] not in point:
        raise InputError(unknown("sweep axis", template, (f"${axis}" for axis in point)))
    used.add(template[1:])
    return point[template[1:]]


def _shown(value: Value) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def axes_of(entry: object) -> dict[str, list[Value]]:
    """The values along each axis of a grid entry; nothing for a plain condition."""
    if not isinstance(entry, dict) or "sweep" not in entry:
        return {}
    if not isinstance(entry["sweep"], dict) or not entry["sweep"] or "name" not in entry:
        raise InputError(
            "a sweep needs a 'name', and under 'sweep' a mapping from each axis to its values"
        )
    axes = {}
    for axis, values in entry["sweep"].items():
        with located(f"sweep axis {axis!r}"):
            axes[axis] = _values(values)
    return axes


def expand(entry: object, axes: dict[str, list[Value]]) -> Iterator[Cell]:
    """The conditions that a grid entry with these axes stands for."""
    if not (axes and isinstance(entry, dict)):
        yield Cell(entry)
        return
    name = entry["name"]
    template = {key: value for key, value in entry.items() if key not in ("name", "sweep")}
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        used: set[str] = set()
        condition = {key: _substituted(value, point, used) for key, value in template.items()}
        if unused := axes.keys() - used:
            axis = min(unused)
            raise InputError(
                f"sweep axis {axis!r} is never used. Write ${axis} where its value goes"
            )
        labels = {}
        if len(axes) == 1:
            suffix = _shown(values[0])
            labels["axis"] = name
            if not isinstance(values[0], str):
                labels["severity"] = values[0]
        else:
            suffix = "_".join(f"{axis}={_shown(value)}" for axis, value in point.items())
        written = labels | condition | {"name": f"{name}_{suffix}"}
        yield Cell(written, {"name": name, "values": point})
