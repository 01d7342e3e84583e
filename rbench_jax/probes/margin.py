"""Per axis and direction, the smallest shift at which the score falls under a threshold.

Every point of a fine ladder is tried, outwards from nominal, so a dip is found even if the score
recovers beyond it. Episodes go where the answer is still in doubt.
"""

from typing import NotRequired, TypedDict

import numpy as np
from matplotlib.figure import Figure

from rbench_jax.config.probe_options import MarginOptions
from rbench_jax.errors import InputError
from rbench_jax.probes.axes import Ray, named_rays
from rbench_jax.probes.context import ProbeContext
from rbench_jax.probes.estimate import MeanAndError, mean_and_error, shown
from rbench_jax.probes.finding import Finding, confirm
from rbench_jax.probes.swept_axes import swept_rays
from rbench_jax.reporting import drawing

_EPISODES_PER_ROUND = 8
_MOST_EPISODES = 96
_RUNGS_AT_ONCE = 6
#: The largest chance that an interval misses its margin, half on each side.
MISS = 0.05
#: The shares of their wealth that four gamblers stake on each episode.
_STAKES = np.array([0.2, 0.5, 0.8, 0.99])


class CurvePoint(MeanAndError):
    """What the search saw on one rung."""

    value: float
    episodes: int


class Margin(TypedDict):
    """One axis in one direction."""

    axis: str
    direction: str
    param: str
    unit: str
    #: The first value whose mean is under the threshold.
    margin: float | None
    #: The last value up to which all are surely above, and the first that is surely below.
    interval: list[float | None]
    searched_to: float
    curve: list[CurvePoint]
    confirmed: NotRequired[MeanAndError]


class MarginData(TypedDict):
    """This probe's part of its JSON file."""

    nominal: MeanAndError
    threshold: float
    search_episodes: int
    margins: list[Margin]


def _evidence(gains: np.ndarray) -> np.ndarray:
    """Against a mean gain of zero or less, for each row of gains that are at least -1.

    This is the mean wealth of gamblers who start with 1 and bet on every gain. If the game is not
    in their favour, the chance that it ever reaches 1 / p is at most p (Ville's inequality). So it
    may be looked at after every episode, and the gains may have any distribution.
    """
    return np.prod(1 + _STAKES[:, None, None] * gains, axis=-1).mean(axis=0)


class Ladder:
    """One axis in one direction, and the scores seen on each rung."""

    def __init__(self, ray: Ray, threshold: float, nominal: float) -> None:
        self.ray = ray
        self.values = ray.values
        self.threshold = threshold
        self.scores: list[list[float]] = [[] for _ in self.values]
        self._nominal = nominal

    def sides(self) -> list[int]:
        """Per rung, 1 if surely above the threshold, -1 if surely below, else 0."""
        rungs = len(self.values)
        gaps = np.zeros((rungs, max(map(len, self.scores))))  # a gap of zero leaves wealth as it is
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
        below = _evidence(-gaps / best) >= 2 * rungs / MISS
        return (above.astype(int) - below).tolist()

    def wanted(self) -> list[int]:
        """The rungs in doubt that lie before the first one that is surely below."""
        sides = self.sides()
        before = range(sides.index(-1) if -1 in sides else len(sides))
        doubtful = [
            rung for rung in before if not sides[rung] and len(self.scores[rung]) < _MOST_EPISODES
        ]
        return [rung for rung in doubtful if not np.isnan(self.scores[rung]).any()][:_RUNGS_AT_ONCE]

    def result(self) -> Margin:
        """The margin and its interval, from the scores so far."""
        curve = [
            CurvePoint(value=value, **mean_and_error(np.array(scores)), episodes=len(scores))
            for value, scores in zip(self.values, self.scores, strict=True)
            if scores
        ]
        crossings = (
            point["value"]
            for point in curve
            if point["mean"] is not None and point["mean"] < self.threshold
        )
        sides = self.sides()
        safe_rungs = next((rung for rung, side in enumerate(sides) if side <= 0), len(sides))
        safe = self.values[safe_rungs - 1] if safe_rungs else self.ray.neutral
        unsafe = self.values[sides.index(-1)] if -1 in sides else None
        return Margin(
            axis=self.ray.axis,
            direction=self.ray.direction,
            param=self.ray.param,
            unit=self.ray.unit,
            margin=next(crossings, None),
            interval=[safe, unsafe],
            searched_to=self.values[-1],
            curve=curve,
        )


def _draw(context: ProbeContext, margins: list[Margin], threshold: float) -> Figure:
    names = list(dict.fromkeys(found["axis"] for found in margins))
    title = f"{context.method}: margins (shaded), and means ± standard error"
    figure, axes = drawing.panels(len(names), title, sharey=True)
    for found in margins:
        plot = axes[names.index(found["axis"])]
        points = [
            (point["value"], point["mean"], point["standard_error"]) for point in found["curve"]
        ]
        values, means, errors = np.array(points, float).T
        plot.errorbar(values, means, errors, fmt=".-", color="C0")
        safe, unsafe = found["interval"]
        start = values[0] if safe is None else safe
        end = found["searched_to"] if unsafe is None else unsafe
        plot.axvspan(start, end, color="C3", alpha=0.2, linewidth=0)
        plot.axhline(threshold, color="grey", linestyle=":")
        plot.set(title=found["axis"], xlabel=found["unit"])
    axes[0].set_ylabel(context.measure)
    return figure


def _row(found: Margin) -> list[str]:
    safe, unsafe = found["interval"]
    end = found["searched_to"]
    diverged = [point["value"] for point in found["curve"] if point["mean"] is None]
    if found["margin"] is not None:
        margin = f"{found['unit']} {found['margin']:g}"
    elif diverged:
        margin = f"diverges at {diverged[0]:g}"
    else:
        margin = f"none up to {end:g}"
    far_end = f"past {end:g}" if unsafe is None else f"{unsafe:g}"
    near_end = "nominal" if safe is None else f"{safe:g}"
    interval = "" if safe == end else f"{near_end} to {far_end}"
    return [found["axis"], found["direction"], margin, interval, shown(found.get("confirmed"))]


def _rays(context: ProbeContext, settings: MarginOptions) -> list[Ray]:
    if settings.shifts is None:
        return named_rays(context, settings.axes)
    named = named_rays(context, settings.axes) if settings.axes else []
    swept = swept_rays(context, settings.shifts)
    if both := {ray.axis for ray in named} & {ray.axis for ray in swept}:
        raise InputError(f"{min(both)!r} is in both --axes and --shifts. Rename the sweep")
    return named + swept


def _search(context: ProbeContext, rays: list[Ray], threshold: float | None) -> list[Ladder]:
    """Add episodes to every ladder until none has a rung in doubt."""
    # With both ends of every ladder in each request, all rounds share one compiled program.
    ends = [context.scenario(ray.shifts_at(ray.values[rung])) for ray in rays for rung in (0, -1)]
    nominal = float(context.scores([[]], context.fresh_seeds(2 * _MOST_EPISODES), ends).mean())
    threshold = nominal / 2 if threshold is None else threshold
    if not nominal > threshold:
        raise InputError(
            f"the nominal {context.measure} is {nominal:.1f}, which is not above the threshold "
            f"of {threshold:.1f}. Pass a lower --threshold"
        )
    ladders = [Ladder(ray, threshold, nominal) for ray in rays]
    while wanted := [(ladder, rung) for ladder in ladders for rung in ladder.wanted()]:
        conditions = [ladder.ray.shifts_at(ladder.values[rung]) for ladder, rung in wanted]
        scores = context.scores(conditions, context.fresh_seeds(_EPISODES_PER_ROUND), ends)
        for (ladder, rung), rung_scores in zip(wanted, scores.tolist(), strict=True):
            ladder.scores[rung] += rung_scores
    return ladders


def margin(context: ProbeContext, settings: MarginOptions) -> Finding:
    """Search each axis for its margins, and confirm them on the held-out seeds."""
    ladders = _search(context, _rays(context, settings), settings.threshold)
    threshold = ladders[0].threshold
    searched = context.episodes
    margins = {ladder.ray.name: ladder.result() for ladder in ladders}
    at_margin = {
        name: ladder.ray.shifts_at(found["margin"])
        for ladder, (name, found) in zip(ladders, margins.items(), strict=True)
        if found["margin"] is not None
    }
    confirmed = confirm(context, at_margin)
    for name in at_margin:
        margins[name]["confirmed"] = confirmed.scores[name]
    data = MarginData(
        nominal=confirmed.scores["nominal"],
        threshold=threshold,
        search_episodes=searched,
        margins=list(margins.values()),
    )
    notes = [
        f"The threshold is {threshold:.1f}; the nominal {context.measure} is "
        f"{shown(data['nominal'])}. The search took {searched:,} episodes.",
        f"Each interval holds, with {1 - MISS:.0%} confidence, "
        "the first value whose mean is under the threshold.",
    ]
    heading = [
        "axis",
        "direction",
        "margin",
        "interval",
        f"{context.measure} there, on fresh seeds",
    ]
    return Finding(
        data=data,
        rows=[heading, *map(_row, data["margins"])],
        notes=notes,
        draw=lambda: _draw(context, data["margins"], threshold),
        grid=confirmed.grid,
    )
