"""Given sequences of errors or forces, such as a probe finds."""

from typing import Annotated, ClassVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from rbench_jax.errors import InputError
from rbench_jax.files.schema import Number, Text
from rbench_jax.shifts.push import pushed_body, with_force
from rbench_jax.shifts.stage import Context, Effect, Mode, Signal, Stage, StageInputs
from rbench_jax.spec import MODEL, Need

MAX_ROWS = 10_000


def add_row(signal: Array, now: StageInputs) -> Array:
    """signal + k x row t. Past the last row, the rows repeat or nothing is added."""
    rows = now.values["rows"]
    playing = (now.t < len(rows)) | (now.values["repeat"] > 0)
    return signal + jnp.where(playing, now.k, 0) * rows[now.t.astype(jnp.int32) % len(rows)]


def push_row(forces: Array, now: StageInputs) -> Array:
    """Push the body with k x row t."""
    return with_force(forces, now.values["body"], add_row(jnp.zeros(3, forces.dtype), now))


class _Sequence(Mode):
    tunable: ClassVar[dict[str, str]] = {"values": "rows"}
    values: Annotated[tuple[tuple[Number, ...], ...], Field(min_length=1, max_length=MAX_ROWS)]
    repeat: bool = False

    def _rows(self, width: int) -> np.ndarray:
        if any(len(row) != width for row in self.values):
            raise InputError(f"each row of 'values' should have {width} numbers")
        return np.array(self.values)


class Added(_Sequence):
    """Adds k times row t of `values` at step t; then nothing or, with `repeat`, the rows again."""

    def bind(self, context: Context) -> Effect:
        rows = self._rows(context.signal_size)
        stage = Stage(cast(Signal, context.target), add_row, length=len(rows))
        return Effect(stage, {"rows": rows, "repeat": self.repeat}, has_strength=bool(rows.any()))


class Forces(_Sequence):
    """Pushes `body` with k times row t of `values`, in newtons along x, y and z, at step t."""

    needs: ClassVar[tuple[Need, ...]] = (MODEL,)
    body: Text = "torso"

    def bind(self, context: Context) -> Effect:
        rows = self._rows(3)
        body, reach = pushed_body(context, self.body)
        return Effect(
            Stage("push", push_row, length=len(rows)),
            {"rows": rows, "repeat": self.repeat, "body": body},
            has_strength=bool(rows.any()),
            reach=reach,
            peak_forces=np.outer(body, np.abs(rows).max(axis=0)),
        )
