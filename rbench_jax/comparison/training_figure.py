"""The figure of nominal and shifted scores against the training step."""

from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from rbench_jax.comparison.training import NOMINAL, Checkpoint, TrainingCurves
from rbench_jax.reporting.drawing import panels, style

_MOST_PANELS = 16
_MOST_MARKS = 15


class Curve(NamedTuple):
    """Scores by step. One that diverged or was skipped is NaN, and leaves a gap."""

    steps: np.ndarray
    scores: np.ndarray


def _curve(checkpoints: list[Checkpoint], column: str) -> Curve:
    dated = [found for found in checkpoints if found.step is not None]
    return Curve(
        steps=np.array([found.step for found in dated], float),
        scores=np.array([found.scores[column].value for found in dated], float),
    )


def _across_seeds(seeds: list[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """The steps that lie within every seed's range, and seeds x steps of interpolated scores.

    Beyond that range a mean would jump wherever a seed comes or goes.
    """
    steps = np.unique(np.concatenate([seed.steps for seed in seeds]))
    first = max(seed.steps[0] for seed in seeds)
    last = min(seed.steps[-1] for seed in seeds)
    steps = steps[(first <= steps) & (steps <= last)]
    return steps, np.array([np.interp(steps, *seed) for seed in seeds])


def _draw_method(plot: Axes, runs: list[list[Checkpoint]], column: str, colour: str) -> None:
    seeds = [seed for run in runs if len((seed := _curve(run, column)).steps)]
    if not seeds:
        return
    dashes, face = ("--", "white") if column == NOMINAL else ("-", colour)
    line = partial(plot.plot, linestyle=dashes, color=colour, marker="o", markerfacecolor=face)
    steps, scores = _across_seeds(seeds)
    mean = scores.mean(axis=0)
    if len(seeds) > 1:
        for seed in seeds:
            line(*seed, linewidth=0.6, alpha=0.45, markersize=2.5)
        sd = scores.std(axis=0, ddof=1)
        plot.fill_between(steps, mean - sd, mean + sd, color=colour, alpha=0.12, linewidth=0)
    line(steps, mean, linewidth=1.8, markersize=3.5 if len(steps) <= _MOST_MARKS else 0)


def draw(curves: TrainingCurves) -> Figure:
    """Each panel has one group of shifted conditions, and the nominal score to set it against."""
    columns = curves.columns
    shifted = [name for name in columns if name != NOMINAL][:_MOST_PANELS]
    nominal = [NOMINAL] if NOMINAL in columns else []
    title = f"{curves.task}, {curves.grid}"
    if any(len(runs) > 1 for runs in curves.methods.values()):
        title += "\nthin: each training seed; thick: their mean, with the sd as a band"
    keys = {"nominal": Line2D([], [], color="0.3", linestyle="--")} if nominal else {}
    if shifted:
        keys["shifted"] = Line2D([], [], color="0.3")
    with style():
        figure, axes = panels(len(shifted or nominal), title, sharex=True, sharey=True)
        for number, (method, runs) in enumerate(curves.methods.items()):
            colour = f"C{number}"
            keys[f" {method}"] = Line2D([], [], color=colour, linewidth=5)
            for plot, name in zip(axes, shifted or nominal, strict=True):
                for column in dict.fromkeys([*nominal, name]):
                    _draw_method(plot, list(runs.values()), column, colour)
        for plot, name in zip(axes, shifted or nominal, strict=True):
            plot.set(title=name, xlabel="training step")
            plot.xaxis.set_major_formatter(EngFormatter(sep=""))
            plot.tick_params(labelbottom=True)
            plot.grid(alpha=0.25)
            if plot.get_subplotspec().is_first_col():  # type: ignore[union-attr]
                plot.set_ylabel(curves.unit)
        figure.legend(
            keys.values(), keys.keys(), loc="outside lower center", ncols=4, frameon=False
        )
    return figure
