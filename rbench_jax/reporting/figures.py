"""Score-against-severity curves, a heat map of methods by conditions, and maps of two-axis sweeps."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from rbench_jax.reporting.drawing import panels
from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.sheets import condition_estimates
from rbench_jax.reporting.statistics import Estimate

Estimates = dict[str, dict[str, Estimate]]

_MOST_HEAT_COLUMNS = 80
_MOST_CURVE_PANELS = 16
_MOST_TICKS = 7
_MARKERS = "os^Dv"
_COLOURS = colormaps["viridis"].with_extremes(bad="#dddddd")


class Plate(NamedTuple):
    grid: str
    task: str
    name: str
    figure: Figure


def _values(
    estimates: Estimates, names: list[str], method: str, field: str = "value"
) -> np.ndarray:
    return np.array([getattr(estimates[name][method], field) for name in names], float)


def _curves(panel: Panel, estimates: Estimates) -> Figure | None:
    along: dict[str, dict[str, float]] = {}
    for name, labels in panel.labels.items():
        if "axis" in labels and isinstance(labels.get("severity"), int | float):
            along.setdefault(str(labels["axis"]), {})[name] = labels["severity"]
    shown = [item for item in along.items() if len(item[1]) > 1][:_MOST_CURVE_PANELS]
    if not shown:
        return None
    figure, axes = panels(len(shown), f"{panel.task}: mean and sd over training seeds", sharey=True)
    lines: list[Any] = []
    for plot, (axis, severities) in zip(axes, shown, strict=True):
        # Only Part 1's severities are known to be factors, with the nominal condition at 1.
        if panel.grid == "part1_mujoco" and "nominal" in estimates:
            severities = severities | {"nominal": 1.0}
        names, x, lines = (
            sorted(severities, key=severities.__getitem__),
            sorted(severities.values()),
            [],
        )
        for number, method in enumerate(panel.seeds):
            mean, sd = _values(estimates, names, method), _values(estimates, names, method, "sd")
            lines += plot.plot(
                x,
                mean,
                marker=_MARKERS[number // 10 % len(_MARKERS)],
                markersize=3,
                color=f"C{number % 10}",
            )
            plot.fill_between(
                x, mean - sd, mean + sd, color=f"C{number % 10}", alpha=0.15, linewidth=0
            )
        plot.set(title=axis, xlabel="severity")
        plot.grid(alpha=0.25)
    axes[0].set_ylabel(panel.measure)
    figure.legend(
        lines,
        [f" {method}" for method in panel.seeds],
        loc="outside right center",
        frameon=False,
        ncols=-(-len(lines) // 12),
    )
    return figure


def _heat_map(panel: Panel, estimates: Estimates, names: list[str]) -> Figure:
    values = np.array([_values(estimates, names, method) for method in panel.seeds])
    size = (max(3.0, 0.36 * len(names) + 1.2), 0.28 * len(values) + 1.4)
    figure, (plot,) = panels(
        1, f"{panel.task}: mean over training seeds (grey: skipped or diverged)", size=size
    )
    image = plot.imshow(np.ma.masked_invalid(values), cmap=_COLOURS, aspect="auto")
    plot.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    plot.set_yticks(range(len(values)), list(panel.seeds))
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            colour = "black" if image.norm(value) > 0.6 else "white"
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


def _sweep_map(
    panel: Panel, estimates: Estimates, sweep: str, points: dict[str, dict[str, Any]]
) -> Figure:
    axis_names = list(next(iter(points.values())))
    ticks = [list(dict.fromkeys(point[axis] for point in points.values())) for axis in axis_names]
    at = {tuple(point[axis] for axis in axis_names): name for name, point in points.items()}
    names = [at[place] for place in itertools.product(*ticks)]
    maps = [
        _values(estimates, names, method).reshape(len(ticks[0]), len(ticks[1])).T
        for method in panel.seeds
    ]
    finite = np.ma.masked_invalid(np.array(maps)).compressed()
    figure, axes = panels(len(maps), f"{panel.task}: {sweep}")
    for plot, method, values in zip(axes, panel.seeds, maps, strict=True):
        limits = {"vmin": finite.min(), "vmax": finite.max()} if finite.size else {}
        image = plot.imshow(
            np.ma.masked_invalid(values), cmap=_COLOURS, origin="lower", aspect="auto", **limits
        )
        plot.set(title=method, xlabel=axis_names[0], ylabel=axis_names[1])
        for side, own in zip((plot.xaxis, plot.yaxis), ticks, strict=True):
            places = range(0, len(own), -(-len(own) // _MOST_TICKS))
            side.set_ticks(
                places,
                [
                    f"{own[place]:.3g}" if isinstance(own[place], float) else str(own[place])
                    for place in places
                ],
            )
    figure.colorbar(image, ax=axes, label=panel.measure)
    return figure


def _two_axis_sweeps(panel: Panel) -> dict[str, dict[str, dict[str, Any]]]:
    sweeps: dict[str, dict[str, dict[str, Any]]] = {}
    for name, entry in panel.entries[0].result.conditions.items():
        if len(entry.get("sweep", {}).get("values", ())) == 2:
            sweeps.setdefault(entry["sweep"]["name"], {})[name] = entry["sweep"]["values"]
    return {
        sweep: points
        for sweep, points in sweeps.items()
        if len(points)
        == np.prod(
            [
                len(set(values))
                for values in zip(*(point.values() for point in points.values()), strict=True)
            ]
        )
    }


def draw(panel: Panel) -> Iterator[Plate]:
    estimates, sweeps, place = (
        condition_estimates(panel),
        _two_axis_sweeps(panel),
        (panel.grid, panel.task),
    )
    if curves := _curves(panel, estimates):
        yield Plate(*place, "curves", curves)
    loose = [name for name in estimates if not any(name in points for points in sweeps.values())]
    if 1 < len(loose) <= _MOST_HEAT_COLUMNS:
        yield Plate(*place, "heatmap", _heat_map(panel, estimates, loose))
    for sweep, points in sweeps.items():
        yield Plate(*place, f"map_{sweep}", _sweep_map(panel, estimates, sweep, points))
