"""Schedules: a shift's intensity k at control step t."""

from typing import Literal, get_args

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.files.schema import Number, Positive, Schema, require_order
from rbench_jax.spec import NumpyOrJax

Kind = Literal["constant", "linear", "step", "sine"]
_KEYS_READ: dict[Kind, tuple[str, ...]] = {
    "constant": ("start",),
    "linear": ("start", "end", "t0", "t1"),
    "step": ("start", "end", "t1"),
    "sine": ("start", "end", "period"),
}


class Schedule(Schema):
    """How a shift's intensity moves from `start` to `end` during an episode."""

    type: Kind = "constant"
    start: Number = 0.0
    end: Number = 1.0
    t0: Number = 0.0
    t1: Number = 1.0
    period: Positive = 1000.0

    @property
    def extremes(self) -> tuple[float, ...]:
        """The intensities that all its others lie between."""
        return (self.start,) if self.type == "constant" else (self.start, self.end)

    def refuse_unmeant(self) -> None:
        """Refuse a key that this type never reads, and a default that undoes the schedule."""
        given = self.model_fields_set
        self._refuse_unread_keys()
        if self.type == "constant" and "start" not in given:
            raise InputError("'start' is missing, so the shift would be off. Give it")
        if "t1" in _KEYS_READ[self.type] and "t1" not in given:
            raise InputError("'t1' is missing. Give the step at which the intensity reaches 'end'")
        if self.type != "constant" and "end" not in given and self.start == self.end:
            raise InputError("'end' is missing, so the intensity would stay at 1. Give 'end'")
        if self.type == "linear":
            require_order(self.t0, self.t1, "'t0' is after 't1'")

    def _refuse_unread_keys(self) -> None:
        read = _KEYS_READ[self.type]
        given = self.model_fields_set
        if given == set(Schedule.model_fields):
            # A result records every key, and its grid can be copied from there.
            given = set(self.model_dump(exclude_defaults=True))
        unread = sorted(given - {"type", *read})
        if unread:
            default = "" if "type" in given else ", which is the default,"
            raise InputError(
                f"the type {self.type!r}{default} never reads {unread[0]!r}. "
                f"It takes {', '.join(map(repr, read))}: remove the key, or give another 'type'"
            )

    def as_array(self) -> np.ndarray:
        """The schedule as data, in the order that `intensity` reads."""
        return np.array(
            [get_args(Kind).index(self.type), self.start, self.end, self.t0, self.t1, self.period]
        )


def intensity(schedule: NumpyOrJax, t: NumpyOrJax) -> NumpyOrJax:
    """k(t), in NumPy or JAX according to `schedule`."""
    xp = schedule.__array_namespace__()
    kind, start, end, t0, t1, period = schedule
    linear = xp.clip((t - t0) / xp.maximum(t1 - t0, 1e-8), 0, 1)
    sine = (1 + xp.sin(2 * xp.pi * (t % period) / period)) / 2
    # `kind` is 0 for a constant schedule, which makes no progress, and 1 for a linear one.
    step = get_args(Kind).index("step")
    progress = xp.where(kind < step, kind * linear, xp.where(kind == step, t >= t1, sine))
    return start + (end - start) * progress
