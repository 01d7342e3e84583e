"""Which parameters matter: each is moved a step down and a step up, on whole episodes."""

import math
from typing import Literal, NotRequired, TypedDict

import numpy as np
from matplotlib.figure import Figure

from rbench_jax.config.probe_options import SensitivityOptions
from rbench_jax.errors import InputError
from rbench_jax.physics.choose import DIFFERENTIABLE_ENGINE
from rbench_jax.probes.box import Box
from rbench_jax.probes.context import ProbeContext
from rbench_jax.probes.estimate import MeanAndError, mean_and_error, shown
from rbench_jax.probes.finding import Finding
from rbench_jax.probes.gradients import Gradients, gradients
from rbench_jax.reporting import drawing

#: Every parameter gets at least this share of the episodes.
_SCREENING_SHARE = 0.2
_MOST_DRAWN = 40

Verdict = Literal["confirmed", "within noise", "gradient unreliable", "not confirmed"]


class ParameterEffect(TypedDict):
    """What one step of a parameter does."""

    parameter: str
    #: With what a sensor measures.
    label: str
    #: Nominal less the worse of `below` and `above`, seed by seed.
    drop: MeanAndError
    #: The move that gives it.
    worse_step: str
    below: MeanAndError
    above: MeanAndError
    finite_difference: MeanAndError
    episodes: int
    gradient: NotRequired[MeanAndError]
    #: On the gradient, beside the finite difference.
    verdict: NotRequired[Verdict]


class SensitivityData(TypedDict):
    """This probe's part of its JSON file. The last three keys come with the gradients."""

    nominal: MeanAndError
    parameters: list[ParameterEffect]
    window: NotRequired[int]
    growth_rate_per_step: NotRequired[float]
    tamed_windows: NotRequired[float]


def _effect(box: Box, coordinate: int, nominal: np.ndarray, sides: np.ndarray) -> ParameterEffect:
    """`sides` holds the scores a step down and a step up. One that diverged is the worse."""
    below, above = sides
    worse = int(sides.mean(axis=1).argmin())
    return ParameterEffect(
        parameter=box.names[coordinate],
        label=box.labels[coordinate],
        drop=mean_and_error(nominal[: len(below)] - sides[worse]),
        worse_step=box.move(coordinate, (-1, 1)[worse]),
        below=mean_and_error(below),
        above=mean_and_error(above),
        finite_difference=mean_and_error((above - below) / 2),
        episodes=len(below),
    )


def _rank(effect: ParameterEffect) -> float:
    drop = effect["drop"]["mean"]
    return -math.inf if drop is None else -drop


def _measured(
    context: ProbeContext, box: Box, nominal: np.ndarray, leaders: int
) -> list[ParameterEffect]:
    """In the box's order. Where there are many, only the leaders go on to play every seed."""

    def sides(coordinates: list[int], seeds: range) -> np.ndarray:
        points = [sign * unit for unit in np.eye(len(box.names))[coordinates] for sign in (-1, 1)]
        return context.scores(list(map(box.shifts, points)), seeds).reshape(-1, 2, len(seeds))

    seeds = context.held_out
    everyone = list(range(len(box.names)))
    screening = len(seeds) if len(everyone) <= leaders else math.ceil(_SCREENING_SHARE * len(seeds))
    first = sides(everyone, seeds[:screening])
    effects = [_effect(box, coordinate, nominal, first[coordinate]) for coordinate in everyone]
    if seeds[screening:]:
        chosen = sorted(everyone, key=lambda coordinate: _rank(effects[coordinate]))[:leaders]
        for coordinate, rest in zip(chosen, sides(chosen, seeds[screening:]), strict=True):
            effects[coordinate] = _effect(
                box, coordinate, nominal, np.hstack([first[coordinate], rest])
            )
    return effects


def _verdict(gradient: MeanAndError, difference: MeanAndError) -> Verdict:
    mean = difference["mean"]
    error = difference["standard_error"]
    if mean is None or error is None or gradient["mean"] is None:
        return "not confirmed"
    if abs(gradient["mean"] - mean) > 2 * np.hypot(gradient["standard_error"] or 0, error):
        return "gradient unreliable"
    return "confirmed" if abs(mean) > 2 * error else "within noise"


def _gradients(context: ProbeContext, box: Box) -> tuple[Gradients | None, str]:
    """The gradients and a note on them, or else why there are none."""
    if context.job.runner.engine is not DIFFERENTIABLE_ENGINE:
        return None, f"There are no gradients on the {context.job.runner.engine.name} engine."
    try:
        found = gradients(context, box)
    except InputError as error:
        return None, f"There are no gradients: {error}."
    return found, (
        f"The gradient is for a step up, over windows of {found.growth.window} steps. "
        "It sees neither a fall nor anything past its window."
    )


def _table(effects: list[ParameterEffect]) -> list[list[str]]:
    """The largest drop decides the digits."""
    largest = max(abs(effect["drop"]["mean"] or 0) for effect in effects) or 1.0
    decimals = int(np.clip(4 - np.log10(largest), 2, 6))
    rows = [["parameter", "drop", "worse step", "one step down", "one step up"]]
    for effect in effects:
        drop, below, above = (shown(effect[key], decimals) for key in ("drop", "below", "above"))
        rows.append([effect["label"], drop, effect["worse_step"], below, above])
    if "gradient" in effects[0]:
        column = ["gradient", *(shown(effect["gradient"], decimals) for effect in effects)]
        rows = [[*row, cell] for row, cell in zip(rows, column, strict=True)]
    return rows


def _draw(context: ProbeContext, effects: list[ParameterEffect]) -> Figure:
    title = f"{context.method}: what one step of each parameter costs"
    if len(effects) > _MOST_DRAWN:
        title += f" (the first {_MOST_DRAWN} of {len(effects)})"
    effects = effects[:_MOST_DRAWN]
    figure, (plot,) = drawing.panels(1, title, size=(7.0, 0.8 + 0.2 * len(effects)))
    drops = [(effect["drop"]["mean"], effect["drop"]["standard_error"]) for effect in effects]
    means, errors = np.array(drops, float).T
    plot.barh(range(len(effects)), means, xerr=errors, error_kw={"linewidth": 0.8})
    for place in np.flatnonzero(np.isnan(means)).tolist():
        plot.text(0, place, " diverged", verticalalignment="center")
    labels = [f"{effect['label']}  {effect['worse_step']}" for effect in effects]
    plot.set_yticks(range(len(effects)), labels)
    plot.set(xlabel=f"drop in {context.measure} ± standard error", ylim=(len(effects), -1))
    return figure


def sensitivity(context: ProbeContext, settings: SensitivityOptions) -> Finding:
    """Rank the box's parameters by the drop that a step causes, with any gradient beside it."""
    box = Box(context, settings.radius)
    (nominal,) = context.scores([box.shifts(np.zeros(box.shape))], context.held_out)
    effects = _measured(context, box, nominal, settings.confirm)
    data = SensitivityData(nominal=mean_and_error(nominal), parameters=sorted(effects, key=_rank))
    notes = [
        f"The nominal {context.measure} is {shown(data['nominal'])}. A step is "
        f"{100 * settings.radius:g}% of a value, or of a sensor's standard deviation.",
        f"The drop is that of the worse step, on {len(nominal)} whole episodes with paired seeds, "
        "± standard error.",
    ]
    if (fewest := min(effect["episodes"] for effect in effects)) < len(nominal):
        notes.append(
            f"Every parameter played {fewest} of them, and the {settings.confirm} with the largest "
            "drops played the rest."
        )
    if settings.gradient:
        found, note = _gradients(context, box)
        notes.append(note)
        if found:
            for effect, slope in zip(effects, found.slopes, strict=True):
                effect["gradient"] = slope
                effect["verdict"] = _verdict(slope, effect["finite_difference"])
            data["window"] = found.growth.window
            data["growth_rate_per_step"] = found.growth.rate
            data["tamed_windows"] = found.tamed
    ranked = data["parameters"]
    return Finding(data=data, rows=_table(ranked), notes=notes, draw=lambda: _draw(context, ranked))
