"""The figures that compare methods over a league's tasks together."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from rbench_jax.reporting.figures import Drawings
from rbench_jax.reporting.league import League
from rbench_jax.reporting.paper import COLUMN, Looks, add_legend, plots, text_width
from rbench_jax.reporting.shifted_cells import shifted_scores
from rbench_jax.reporting.statistics import Estimate, performance_profile

_THRESHOLDS = 200


def _label(league: League, method: str, estimate: Estimate) -> str:
    """The name, with whatever keeps the method from being compared with the others."""
    lacks = []
    if method not in league.rivals:
        lacks.append(f"{len(league.panels_of(method))} of {len(league.panels)} tasks")
    if estimate.skipped:
        lacks.append(f"{len(estimate.skipped)} skipped")
    if estimate.diverged:
        lacks.append("diverged")
    return f"{method} ({', '.join(lacks)})" if lacks else method


def _intervals(league: League, means: dict[str, Estimate], looks: Looks) -> Figure:
    labels = [_label(league, method, mean) for method, mean in means.items()]
    has_interval = any(mean.interval for mean in means.values())
    about = "95% intervals over seeds" if has_interval else "too few seeds for intervals"
    width = max(COLUMN, text_width(labels) + 1.6)
    figure, (plot,) = plots(f"{league.task}: {about}", width, 0.5 + 0.22 * len(means))
    for place, (method, mean) in enumerate(means.items()):
        if mean.interval:
            plot.hlines(place, *mean.interval, looks[method]["color"], linewidth=8, alpha=0.4)
        if mean.value is not None:
            plot.plot(mean.value, place, markersize=5, **looks[method])
    plot.set_yticks(range(len(means)), labels)
    plot.set(xlabel=f"interquartile mean {league.measure}", ylim=(len(means) - 0.5, -0.5))
    if league.measure == "score":  # from zero, or two close points would seem far apart
        plot.update_datalim([(0, 0)])
        plot.autoscale(axis="x")
    plot.grid(axis="x")
    return figure


def _profiles(league: League, means: dict[str, Estimate], looks: Looks) -> Figure:
    scores = {
        method: [shifted_scores(panel, method) for panel in league.panels_of(method)]
        for method, mean in means.items()
        if mean.value is not None
    }
    cells = np.concatenate([task.ravel() for tasks in scores.values() for task in tasks])
    thresholds = np.linspace(np.nextafter(np.nanmin(cells), -np.inf), np.nanmax(cells), _THRESHOLDS)
    figure, (plot,) = plots(f"{league.task}: performance profile", COLUMN, 1.9)
    lines = {}
    for method, tasks in scores.items():
        share, sd = performance_profile(tasks, thresholds)
        label = _label(league, method, means[method])
        (lines[label],) = plot.plot(thresholds, share, markevery=0.15, **looks[method])
        plot.fill_between(
            thresholds, share - sd, share + sd, color=looks[method]["color"], alpha=0.15, lw=0
        )
    plot.set(xlabel=league.measure, ylabel=f"share of {league.measure}s above", ylim=(-0.02, 1.02))
    plot.grid()
    add_legend(figure, lines)
    return figure


def drawings(league: League, looks: Looks) -> Drawings:
    """The interquartile means and the performance profiles, if any method has them."""
    means = league.interquartile_means
    if all(mean.value is None for mean in means.values()):
        return {}
    return {
        "iqm": partial(_intervals, league, means, looks),
        "profile": partial(_profiles, league, means, looks),
    }
