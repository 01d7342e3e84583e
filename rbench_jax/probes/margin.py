"""Per axis and direction, the smallest shift at which the score falls under a threshold.

Every point of a fine ladder is tried, outwards from nominal, so a dip is found even if the score recovers
beyond it. Episodes go where the answer is still in doubt.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from rbench_jax.errors import InputError, unknown
from rbench_jax.files.schema import Number, Schema
from rbench_jax.probes.context import ProbeContext, Shifts, mean_and_error, shown
from rbench_jax.probes.finding import Finding, confirm
from rbench_jax.reporting import drawing

RUNGS = 40
_FIRST_EPISODES, _MOST_EPISODES, _RUNGS_AT_ONCE = 8, 96, 6
#: The largest chance that an interval misses its margin, half on each side.
MISS = 0.05
#: The shares of their wealth that four gamblers stake on each episode.
_STAKES = np.array([0.2, 0.5, 0.8, 0.99])


class Axis(NamedTuple):
    target: str
    mode: str
    key: str
    params: dict[str, Any]
    neutral: float
    ends: dict[str, float]  # by direction

    def shifts(self, value: float) -> Shifts:
        return [
            {"target": self.target, "mode": self.mode, "params": self.params | {self.key: value}}
        ]


def _scaled(param: str, low: float = 0.2, high: float = 1.8, **params: str) -> Axis:
    return Axis(
        "dynamics", "scale", "factor", {"param": param, **params}, 1.0, {"down": low, "up": high}
    )


AXES = {
    "gravity": _scaled("gravity"),
    "morphology": _scaled("body_pos_xyz", index="all"),
    "gear": _scaled("actuator_gear", index="all"),
    "density": _scaled("body_density", index="all"),
    "friction": _scaled("geom_friction", 0.02, 3.0, index="all"),
    "observation_noise": Axis("observation", "gauss", "sigma", {}, 0.0, {"up": 0.2}),
    "action_noise": Axis("action", "gauss", "sigma", {}, 0.0, {"up": 1.0}),
    "observation_delay": Axis("latency", "interp", "high", {}, 0.0, {"up": 0.05}),
}


class Settings(Schema):
    threshold: Number | None = None
    axes: Annotated[tuple[str, ...], Field(min_length=1)] = tuple(AXES)


def _evidence(gains: np.ndarray) -> np.ndarray:
    """Against a mean gain of zero or less, for each row of gains that are at least -1.

    This is the mean wealth of gamblers who start with 1 and bet on every gain. If the game is not
    in their favour, the chance that it ever reaches 1 / p is at most p (Ville's inequality). So it
    may be looked at after every episode, and the gains may have any distribution.
    """
    return np.prod(1 + _STAKES[:, None, None] * gains, axis=-1).mean(axis=0)


class Ladder:
    """One axis in one direction, and the scores seen on each rung."""

    def __init__(
        self,
        name: str,
        direction: str,
        threshold: float,
        nominal: float,
        control_dt: float | None = None,
    ) -> None:
        self._control_dt = (
            control_dt  # for a task that states no step length, so that delays are in seconds
        )
        self.name, self.direction, self.axis, self.threshold = (
            name,
            direction,
            AXES[name],
            threshold,
        )
        self.values = (
            np.linspace(self.axis.neutral, self.axis.ends[direction], RUNGS + 1)[1:]
            .round(6)
            .tolist()
        )
        self.scores: list[list[float]] = [[] for _ in self.values]
        self._nominal = nominal

    def shifts(self, rung: int) -> Shifts:
        shifts = self.axis.shifts(self.values[rung])
        if self.axis.mode == "interp":
            shifts[0]["params"]["low"] = self.values[rung]
            if self._control_dt:
                shifts[0]["params"]["control_dt"] = self._control_dt
        return shifts

    def sides(self) -> list[int]:
        """Per rung, 1 if surely above the threshold, -1 if surely below, else 0."""
        gaps = np.zeros((RUNGS, max(map(len, self.scores))))  # a gap of zero leaves wealth as it is
        for rung, scores in enumerate(self.scores):
            gaps[rung, : len(scores)] = np.subtract(scores, self.threshold)
        # A few episodes can all end alike by chance. So allow for unseen ones that score zero or
        # as nominal does, or as low or as high as any on the ladder.
        headroom = self._nominal - self.threshold
        worst = np.nanmax(-gaps, initial=max(self.threshold, headroom))
        best = np.nanmax(gaps, initial=headroom)
        # An interval starts too late only if one rung, the first that is truly below, is misjudged.
        # It ends too soon if any of the rungs before that one is.
        above = _evidence(gaps / worst) >= 2 / MISS
        below = _evidence(-gaps / best) >= 2 * RUNGS / MISS
        return (above.astype(int) - below).tolist()

    def wanted(self) -> list[int]:
        """The rungs in doubt that lie before the first one that is surely below."""
        sides = self.sides()
        before = range(sides.index(-1) if -1 in sides else RUNGS)
        doubtful = [
            rung for rung in before if not sides[rung] and len(self.scores[rung]) < _MOST_EPISODES
        ]
        return [rung for rung in doubtful if not np.isnan(self.scores[rung]).any()][:_RUNGS_AT_ONCE]

    def result(self) -> dict[str, Any]:
        """The interval runs from the last value up to which all are surely above, to the first that is surely below."""
        sides = self.sides()
        values = [self.axis.neutral, *self.values]
        means = [
            float(np.mean(scores)) if scores and not np.isnan(scores).any() else None
            for scores in self.scores
        ]
        crossing = next(
            (rung for rung, mean in enumerate(means) if mean is not None and mean < self.threshold),
            None,
        )
        safe = next((rung for rung, side in enumerate(sides) if side <= 0), RUNGS)
        return {
            "axis": self.name,
            "direction": self.direction,
            "param": self.axis.key,
            "margin": None if crossing is None else self.values[crossing],
            "interval": [values[safe], self.values[sides.index(-1)] if -1 in sides else None],
            "searched_to": self.values[-1],
            "curve": [
                {
                    "value": v,
                    "mean": m,
                    "standard_error": mean_and_error(np.array(s))["standard_error"],
                    "episodes": len(s),
                }
                for v, m, s in zip(self.values, means, self.scores, strict=True)
                if s
            ],
        }


def _draw(context: ProbeContext, margins: list[dict[str, Any]], threshold: float) -> Any:
    names = list(dict.fromkeys(found["axis"] for found in margins))
    figure, axes = drawing.panels(
        len(names),
        f"{context.job.subject.method}: margins (shaded), and means ± standard error",
        sharey=True,
    )
    for found in margins:
        plot, (safe, unsafe) = axes[names.index(found["axis"])], found["interval"]
        points = [
            (point["value"], point["mean"], point["standard_error"]) for point in found["curve"]
        ]
        plot.errorbar(*np.array(points, float).T, fmt=".-", color="C0")
        plot.axvspan(
            safe,
            found["searched_to"] if unsafe is None else unsafe,
            color="C3",
            alpha=0.2,
            linewidth=0,
        )
        plot.axhline(threshold, color="grey", linestyle=":")
        plot.set(
            title=found["axis"], xlabel="seconds" if found["param"] == "high" else found["param"]
        )
    axes[0].set_ylabel(context.measure)
    return figure


def _row(found: dict[str, Any]) -> list[str]:
    (safe, unsafe), end = found["interval"], found["searched_to"]
    margin = (
        f"none up to {end:g}"
        if found["margin"] is None
        else f"{found['param']} {found['margin']:g}"
    )
    interval = (
        "" if safe == end else f"{safe:g} to {f'past {end:g}' if unsafe is None else f'{unsafe:g}'}"
    )
    return [found["axis"], found["direction"], margin, interval, shown(found.get("confirmed"))]


def margin(context: ProbeContext, settings: Settings) -> Finding:
    for name in set(settings.axes) - AXES.keys():
        raise InputError(unknown("axis", name, AXES))
    directions = [
        (name, direction) for name in dict.fromkeys(settings.axes) for direction in AXES[name].ends
    ]
    control_dt = context.task.model.opt.timestep * context.task.frame_skip
    like = [
        Ladder(*direction, 0, 0, control_dt).shifts(rung)
        for direction in directions
        for rung in (0, RUNGS - 1)
    ]
    nominal = float(context.scores([[]], context.fresh_seeds(2 * _MOST_EPISODES), like).mean())
    threshold = nominal / 2 if settings.threshold is None else settings.threshold
    if not nominal > threshold:
        raise InputError(
            f"the nominal {context.measure} is {nominal:.1f}, which is not above the threshold of {threshold:.1f}. "
            "Pass a lower --threshold"
        )
    ladders = [Ladder(*direction, threshold, nominal, control_dt) for direction in directions]
    while wanted := [(ladder, rung) for ladder in ladders for rung in ladder.wanted()]:
        scores = context.scores(
            [ladder.shifts(rung) for ladder, rung in wanted],
            context.fresh_seeds(_FIRST_EPISODES),
            like,
        )
        for (ladder, rung), own in zip(wanted, scores.tolist(), strict=True):
            ladder.scores[rung] += own
    margins, searched = [ladder.result() for ladder in ladders], context.episodes
    crossed = {
        f"{own.name}_{own.direction}": (own, found)
        for own, found in zip(ladders, margins, strict=True)
        if found["margin"] is not None
    }
    confirmed, grid = confirm(
        context,
        {
            name: own.shifts(own.values.index(found["margin"]))
            for name, (own, found) in crossed.items()
        },
    )
    for name, (_, found) in crossed.items():
        found["confirmed"] = confirmed[name]
    data = {
        "nominal": confirmed["nominal"],
        "threshold": threshold,
        "search_episodes": searched,
        "margins": margins,
    }
    notes = [
        f"The threshold is {threshold:.1f}; the nominal {context.measure} is {shown(confirmed['nominal'])}. "
        f"The search took {searched:,} episodes.",
        f"Each interval holds, with {1 - MISS:.0%} confidence, the first rung whose mean is under the threshold.",
    ]
    heading = [
        "axis",
        "direction",
        "margin",
        "interval",
        f"{context.measure} there, on fresh seeds",
    ]
    return Finding(
        data,
        [heading, *map(_row, margins)],
        notes,
        lambda: _draw(context, margins, threshold),
        grid,
    )
