"""Schedules: a shift's intensity k at control step t."""

from typing import Any, Literal, get_args

import numpy as np

from rbench_jax.files.schema import Number, Positive, Schema

Kind = Literal["constant", "linear", "step", "sine"]


class Schedule(Schema):
    type: Kind = "constant"
    start: Number = 0.0
    end: Number = 1.0
    t0: Number = 0.0
    t1: Number = 1.0
    period: Positive = 1000.0

    @property
    def extremes(self) -> tuple[float, ...]:
        return (self.start,) if self.type == "constant" else (self.start, self.end)

    def as_array(self) -> np.ndarray:
        return np.array([get_args(Kind).index(self.type), self.start, self.end, self.t0, self.t1, self.period])


def intensity(schedule: Any, t: Any) -> Any:
    """k(t), in NumPy or JAX according to `schedule`."""
    xp = schedule.__array_namespace__()
    kind, start, end, t0, t1, period = schedule
    linear = xp.clip((t - t0) / xp.maximum(t1 - t0, 1e-8), 0, 1)
    sine = (1 + xp.sin(2 * xp.pi * (t % period) / period)) / 2
    progress = xp.where(kind < 2, kind * linear, xp.where(kind == 2, t >= t1, sine))
    return start + (end - start) * progress
