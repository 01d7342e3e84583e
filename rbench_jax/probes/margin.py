"""Per axis and direction, the smallest shift at which the score falls under a threshold.

Every point of a fine ladder is tried, outwards from nominal, so a dip is found even if the score
recovers beyond it. Episodes go where the answer is still in doubt.
"""

from typing import NamedTuple, NotRequired, TypedDict

import mujoco
import numpy as np
from matplotlib.figure import Figure

from rbench_jax.config.probe_options import MarginOptions
from rbench_jax.errors import InputError, unknown
from rbench_jax.probes.context import ProbeContext, Shifts, WrittenShift
from rbench_jax.probes.estimate import MeanAndError, mean_and_error, shown
from rbench_jax.probes.finding import Finding, confirm
from rbench_jax.reporting import drawing
from rbench_jax.shifts import actuators, parameters
from rbench_jax.shifts.selection import ROOT

RUNGS = 40
_EPISODES_PER_ROUND = 8
_MOST_EPISODES = 96
_RUNGS_AT_ONCE = 6
#: The largest chance that an interval misses its margin, half on each side.
MISS = 0.05
#: The shares of their wealth that four gamblers stake on each episode.
_STAKES = np.array([0.2, 0.5, 0.8, 0.99])


class Axis(NamedTuple):
    """A shift with one parameter, `key`, that moves from its neutral value towards each end."""

    target: str
    mode: str
    key: str
    params: dict[str, object]
    neutral: float
    ends: dict[str, float]  # by direction


def _scaled(param: str, low: float = 0.2, high: float = 1.8, **params: str) -> Axis:
    ends = {"down": low, "up": high}
    return Axis(
        "dynamics", "scale", key="factor", params={"param": param, **params}, neutral=1.0, ends=ends
    )


def _from_zero(target: str, mode: str, key: str, end: float) -> Axis:
    return Axis(target, mode, key, params={}, neutral=0.0, ends={"up": end})


AXES = {
    "gravity": _scaled("gravity"),
    "morphology": _scaled("body_pos_xyz", index="all"),
    "gear": _scaled("actuator_gear", index="all"),
    "density": _scaled("body_density", index="all"),
    "friction": _scaled("geom_friction", 0.02, 3.0, index="all"),
    "observation_noise": _from_zero("observation", "gauss", "sigma", 0.2),
    "action_noise": _from_zero("action", "gauss", "sigma", 1.0),
    "observation_delay": _from_zero("latency", "interp", "high", 0.05),
    "motor_strength": _scaled("motor_strength", index="all"),
    "actuator_kp": _scaled("actuator_kp", index="all"),
    "actuator_kd": _scaled("actuator_kd", 0.02, 3.0, index="all"),
    "force_limit": _scaled("force_limit", index="all")._replace(ends={"down": 0.02}),
    "dof_armature": _scaled("dof_armature", 0.2, 9.0, index="all"),
    "contact_friction": _scaled("contact_friction", 0.02, 3.0),
    "body_com": Axis(
        "dynamics",
        "translate",
        key="offset",
        params={"param": "body_com", "index": ROOT},
        neutral=0.0,
        ends={"back": -0.3, "forward": 0.3},
    ),
}
_ON_SIGNALS = ("observation_noise", "action_noise", "observation_delay")


def default_axes(model: mujoco.MjModel) -> list[str]:
    """For a model with servos, what its hardware varies. For any other, the benchmark's axes."""
    if not actuators.servos(model).any():
        friction = "contact_friction" if model.npair else "friction"
        return ["gravity", "morphology", "gear", "density", friction, *_ON_SIGNALS]
    present = parameters.hardware_of(model)
    return ["gravity", "density", "body_com", "contact_friction", *present, *_ON_SIGNALS]


class CurvePoint(MeanAndError):
    """What the search saw on one rung."""

    value: float
    episodes: int


class Margin(TypedDict):
    """One axis in one direction."""

    axis: str
    direction: str
    param: str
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

    def __init__(
        self,
        name: str,
        direction: str,
        threshold: float,
        nominal: float,
        control_dt: float | None = None,
    ) -> None:
        self.name = name
        self.direction = direction
        self.axis = AXES[name]
        self.threshold = threshold
        from_neutral = np.linspace(self.axis.neutral, self.axis.ends[direction], RUNGS + 1)
        self.values: list[float] = from_neutral[1:].round(6).tolist()
        self.scores: list[list[float]] = [[] for _ in self.values]
        self._nominal = nominal
        # For a task that states no step length, so that delays are in seconds.
        self._control_dt = control_dt

    def shifts(self, rung: int) -> Shifts:
        """The condition on this rung."""
        params = self.axis.params | {self.axis.key: self.values[rung]}
        if self.axis.mode == "translate":
            params[self.axis.key] = [self.values[rung], 0.0, 0.0]
        if self.axis.mode == "interp":
            params["low"] = self.values[rung]
            if self._control_dt:
                params["control_dt"] = self._control_dt
        return [WrittenShift(target=self.axis.target, mode=self.axis.mode, params=params)]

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
        safe_rungs = next((rung for rung, side in enumerate(sides) if side <= 0), RUNGS)
        safe = self.values[safe_rungs - 1] if safe_rungs else self.axis.neutral
        unsafe = self.values[sides.index(-1)] if -1 in sides else None
        return Margin(
            axis=self.name,
            direction=self.direction,
            param=self.axis.key,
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
        safe, unsafe = (found["searched_to"] if end is None else end for end in found["interval"])
        plot.axvspan(safe, unsafe, color="C3", alpha=0.2, linewidth=0)
        plot.axhline(threshold, color="grey", linestyle=":")
        unit = "seconds" if found["param"] == "high" else found["param"]
        plot.set(title=found["axis"], xlabel=unit)
    axes[0].set_ylabel(context.measure)
    return figure


def _row(found: Margin) -> list[str]:
    safe, unsafe = found["interval"]
    end = found["searched_to"]
    if found["margin"] is None:
        margin = f"none up to {end:g}"
    else:
        margin = f"{found['param']} {found['margin']:g}"
    far_end = f"past {end:g}" if unsafe is None else f"{unsafe:g}"
    interval = "" if safe == end else f"{safe:g} to {far_end}"
    return [found["axis"], found["direction"], margin, interval, shown(found.get("confirmed"))]


def _search(context: ProbeContext, settings: MarginOptions) -> list[Ladder]:
    """Add episodes to every ladder until none has a rung in doubt."""
    names = dict.fromkeys(settings.axes or default_axes(context.task.model))
    directions = [(name, direction) for name in names for direction in AXES[name].ends]
    control_dt = context.task.model.opt.timestep * context.task.frame_skip
    # With both ends of every ladder in each request, all rounds share one compiled program.
    blank = [
        Ladder(name, direction, threshold=0, nominal=0, control_dt=control_dt)
        for name, direction in directions
    ]
    ends = [context.scenario(ladder.shifts(rung)) for ladder in blank for rung in (0, RUNGS - 1)]
    nominal = float(context.scores([[]], context.fresh_seeds(2 * _MOST_EPISODES), ends).mean())
    threshold = nominal / 2 if settings.threshold is None else settings.threshold
    if not nominal > threshold:
        raise InputError(
            f"the nominal {context.measure} is {nominal:.1f}, which is not above the threshold "
            f"of {threshold:.1f}. Pass a lower --threshold"
        )
    ladders = [
        Ladder(name, direction, threshold, nominal, control_dt) for name, direction in directions
    ]
    while wanted := [(ladder, rung) for ladder in ladders for rung in ladder.wanted()]:
        conditions = [ladder.shifts(rung) for ladder, rung in wanted]
        scores = context.scores(conditions, context.fresh_seeds(_EPISODES_PER_ROUND), ends)
        for (ladder, rung), rung_scores in zip(wanted, scores.tolist(), strict=True):
            ladder.scores[rung] += rung_scores
    return ladders


def margin(context: ProbeContext, settings: MarginOptions) -> Finding:
    """Search each axis for its margins, and confirm them on the held-out seeds."""
    for name in settings.axes or ():
        if name not in AXES:
            raise InputError(unknown("axis", name, AXES))
    ladders = _search(context, settings)
    threshold = ladders[0].threshold
    searched = context.episodes
    margins = {f"{ladder.name}_{ladder.direction}": ladder.result() for ladder in ladders}
    at_margin = {
        name: ladder.shifts(ladder.values.index(found["margin"]))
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
        "the first rung whose mean is under the threshold.",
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
