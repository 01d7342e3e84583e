"""Score-against-severity curves, a heat map of methods by conditions, and maps of sweeps."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from rbench_jax.reporting.drawing import panels
from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.sheets import condition_estimates
from rbench_jax.reporting.statistics import Estimate
from rbench_jax.results.model import Label

#: By condition, then method.
Estimates = dict[str, dict[str, Estimate]]
#: By condition, its value on each axis of a sweep.
Sweep = dict[str, dict[str, Label]]

_MOST_HEAT_COLUMNS = 80
_MOST_CURVE_PANELS = 16
_MOST_TICKS = 7
_LEGEND_ROWS = 12
_LINE_COLOURS = 10
_MARKERS = "os^Dv"
_COLOURS = colormaps["viridis"].with_extremes(bad="#dddddd")


def _values(
    estimates: Estimates, names: list[str], method: str, field: str = "value"
) -> np.ndarray:
    return np.array([getattr(estimates[name][method], field) for name in names], float)


def _curves(panel: Panel, estimates: Estimates) -> Figure | None:
    along: dict[str, dict[str, float]] = {}
    for name, labels in panel.labels.items():
        severity = labels.get("severity")
        if "axis" in labels and isinstance(severity, int | float):
            along.setdefault(str(labels["axis"]), {})[name] = severity
    shown = [(axis, points) for axis, points in along.items() if len(points) > 1]
    shown = shown[:_MOST_CURVE_PANELS]
    if not shown:
        return None
    figure, axes = panels(len(shown), f"{panel.task}: mean and sd over training seeds", sharey=True)
    for plot, (axis, severities) in zip(axes, shown, strict=True):
        # Only Part 1's severities are known to be factors, with the nominal condition at 1.
        if panel.grid == "part1_mujoco" and "nominal" in estimates:
            severities = severities | {"nominal": 1.0}
        names = sorted(severities, key=severities.__getitem__)
        x = sorted(severities.values())
        for number, method in enumerate(panel.seeds):
            mean = _values(estimates, names, method)
            sd = _values(estimates, names, method, "sd")
            colour = f"C{number % _LINE_COLOURS}"
            marker = _MARKERS[number // _LINE_COLOURS % len(_MARKERS)]
            plot.plot(x, mean, marker=marker, markersize=3, color=colour)
            plot.fill_between(x, mean - sd, mean + sd, color=colour, alpha=0.15, linewidth=0)
        plot.set(title=axis, xlabel="severity")
        plot.grid(alpha=0.25)
    axes[0].set_ylabel(panel.measure)
    figure.legend(
        axes[0].get_lines(),
        [f" {method}" for method in panel.seeds],  # Matplotlib hides a label that starts with _
        loc="outside right center",
        frameon=False,
        ncols=math.ceil(len(panel.seeds) / _LEGEND_ROWS),
    )
    return figure


def _heat_map(panel: Panel, estimates: Estimates, names: list[str]) -> Figure:
    values = np.array([_values(estimates, names, method) for method in panel.seeds])
    size = (max(3.0, 0.36 * len(names) + 1.2), 0.28 * len(values) + 1.4)
    title = f"{panel.task}: mean over training seeds (grey: skipped or diverged)"
    figure, (plot,) = panels(1, title, size=size)
    image = plot.imshow(np.ma.masked_invalid(values), cmap=_COLOURS, aspect="auto")
    plot.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    plot.set_yticks(range(len(values)), list(panel.seeds))
    is_light = np.asarray(image.norm(values)) > 0.6
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            colour = "black" if is_light[row, column] else "white"
            plot.text(
                column,
                row,
                f"{value:.0f}",
                ha="center",
                va="center",
                size=7,
                color=colour,
                in_layout=False,
            )
    figure.colorbar(image, label=panel.measure, pad=0.01, aspect=max(8, len(values)))
    return figure


def _axes_of(sweep: Sweep) -> dict[str, list[Label]]:
    """The distinct values on each axis, in the grid's order."""
    points = list(sweep.values())
    return {axis: list(dict.fromkeys(point[axis] for point in points)) for axis in points[0]}


def _tick_text(value: Label) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _sweep_map(panel: Panel, estimates: Estimates, title: str, sweep: Sweep) -> Figure:
    (x_name, xs), (y_name, ys) = _axes_of(sweep).items()
    name_at = {(point[x_name], point[y_name]): name for name, point in sweep.items()}
    names = [name_at[place] for place in itertools.product(xs, ys)]
    maps = [_values(estimates, names, method).reshape(len(xs), len(ys)).T for method in panel.seeds]
    finite = np.ma.masked_invalid(np.array(maps)).compressed()
    figure, axes = panels(len(maps), f"{panel.task}: {title}")
    for plot, method, values in zip(axes, panel.seeds, maps, strict=True):
        image = plot.imshow(
            np.ma.masked_invalid(values), cmap=_COLOURS, origin="lower", aspect="auto"
        )
        if finite.size:
            image.set_clim(finite.min(), finite.max())
        plot.set(title=method, xlabel=x_name, ylabel=y_name)
        for side, ticks in ((plot.xaxis, xs), (plot.yaxis, ys)):
            places = range(0, len(ticks), math.ceil(len(ticks) / _MOST_TICKS))
            side.set_ticks(places, [_tick_text(ticks[place]) for place in places])
    figure.colorbar(image, ax=axes, label=panel.measure)
    return figure


def _two_axis_sweeps(panel: Panel) -> dict[str, Sweep]:
    """By name, the sweeps of two axes that have a condition for every pair of values."""
    sweeps: dict[str, Sweep] = {}
    for name, condition in panel.entries[0].content.conditions.items():
        if condition.sweep and len(condition.sweep.values) == 2:
            sweeps.setdefault(condition.sweep.name, {})[name] = condition.sweep.values
    return {
        title: sweep
        for title, sweep in sweeps.items()
        if len(sweep) == math.prod(map(len, _axes_of(sweep).values()))
    }


def draw(panel: Panel) -> Iterator[tuple[str, Figure]]:
    """Each figure that the panel's conditions call for, with its name."""
    estimates = condition_estimates(panel)
    if curves := _curves(panel, estimates):
        yield "curves", curves
    sweeps = _two_axis_sweeps(panel)
    loose = [name for name in estimates if not any(name in sweep for sweep in sweeps.values())]
    if 1 < len(loose) <= _MOST_HEAT_COLUMNS:
        yield "heatmap", _heat_map(panel, estimates, loose)
    for title, sweep in sweeps.items():
        yield f"map_{title}", _sweep_map(panel, estimates, title, sweep)
