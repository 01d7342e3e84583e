"""The figures of one task on one grid."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from rbench_jax.reporting.cells import columns_of, spelt_out
from rbench_jax.reporting.paper import COLUMN, PAGE, Looks, add_legend, plots, text_width
from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.sheets import condition_estimates, retention_estimates, rollup_estimates
from rbench_jax.reporting.statistics import Estimate
from rbench_jax.results.model import Label

#: By condition, then method.
Estimates = dict[str, dict[str, Estimate]]
#: By condition, its value on each axis of a sweep.
Sweep = dict[str, dict[str, Label]]
#: By name, what draws each figure.
Drawings = dict[str, Callable[[], Figure]]

_MOST_HEAT_COLUMNS = 80
_MOST_CURVE_PANELS = 16
_MOST_TICKS = 5
_COLOURS = colormaps["viridis"].with_extremes(bad="#dddddd")


def _values(
    estimates: Estimates, names: list[str], method: str, field: str = "value"
) -> np.ndarray:
    return np.array([getattr(estimates[name][method], field) for name in names], float)


def _title(panel: Panel) -> str:
    has_spread = any(len(seeds) > 1 for seeds in panel.seeds.values())
    return f"{panel.task}: mean and sd over training seeds" if has_spread else panel.task


def _severities(panel: Panel) -> dict[str, dict[str, float]]:
    """By axis and condition, for the axes that have several."""
    along: dict[str, dict[str, float]] = {}
    for name, labels in panel.labels.items():
        severity = labels.get("severity")
        if "axis" in labels and isinstance(severity, int | float):
            along.setdefault(str(labels["axis"]), {})[name] = severity
    shown = [(axis, points) for axis, points in along.items() if len(points) > 1]
    return dict(shown[:_MOST_CURVE_PANELS])


def _curves(panel: Panel, estimates: Estimates, looks: Looks) -> Figure:
    along = _severities(panel)
    width = COLUMN if len(along) == 1 else PAGE
    figure, axes = plots(_title(panel), width, 1.8, len(along), sharey=True)
    lines = {}
    for plot, (axis, severities) in zip(axes, along.items(), strict=True):
        # Only Part 1's severities are known to be factors, with the nominal condition at 1.
        if panel.grid == "part1_mujoco" and "nominal" in estimates:
            severities = severities | {"nominal": 1.0}
        names = sorted(severities, key=severities.__getitem__)
        x = sorted(severities.values())
        for method in panel.seeds:
            mean = _values(estimates, names, method)
            sd = _values(estimates, names, method, "sd")
            (lines[method],) = plot.plot(x, mean, **looks[method])
            plot.fill_between(
                x, mean - sd, mean + sd, color=looks[method]["color"], alpha=0.15, linewidth=0
            )
        plot.set(title=axis, xlabel="severity")
        plot.locator_params(nbins=_MOST_TICKS)
        plot.grid()
        if plot.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            plot.set_ylabel(panel.measure)
    add_legend(figure, lines)
    return figure


def bars(
    panel: Panel, rows: Mapping[str, Mapping[str, Estimate]], label: str, looks: Looks
) -> Figure:
    """A group of bars for each column. `rows` is by method."""
    groups = columns_of(rows.values())
    height = 0.5 + len(groups) * (0.08 + 0.1 * len(rows))
    figure, (plot,) = plots(_title(panel), max(COLUMN, text_width(groups) + 1.6), height)
    thickness = 0.8 / len(rows)
    keys: dict[str, Artist] = {}
    for number, (method, row) in enumerate(rows.items()):
        cells = [row[group] for group in groups]
        places = np.arange(len(groups)) - 0.4 + thickness * (number + 0.5)
        keys[method], *_ = plot.barh(
            places,
            np.array([cell.value for cell in cells], float),
            thickness,
            xerr=np.array([cell.sd for cell in cells], float),
            color=looks[method]["color"],
            error_kw={"linewidth": 0.7},
        )
        # Without this, a missing bar would read as a score of zero.
        for place, cell in zip(places, cells, strict=True):
            if cell.diverged or cell.skipped:
                lack = "diverged" if cell.diverged else f"{len(cell.skipped)} skipped"
                plot.text(0, place, f" {lack}", va="center", size=7)
    plot.set_yticks(range(len(groups)), groups)
    plot.set(xlabel=label, ylim=(len(groups) - 0.5, -0.5))
    plot.locator_params("x", nbins=_MOST_TICKS)
    plot.grid(axis="x")
    add_legend(figure, keys)
    return figure


@cache
def _outline(number: str) -> Path:
    """Centred, in points. Hundreds of these are drawn far more quickly than as many texts."""
    path = TextPath((0, 0), number, size=7)
    corners = np.asarray(path.vertices)[path.codes != Path.CLOSEPOLY]
    centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
    return path.transformed(Affine2D().translate(*-centre))


def _heat_map(panel: Panel, estimates: Estimates, names: list[str]) -> Figure:
    methods = list(panel.seeds)
    values = np.array([_values(estimates, names, method) for method in methods])
    shown = list(spelt_out(dict.fromkeys(names)))
    digits = len(f"{np.abs(np.nan_to_num(values)).max():.0f}")
    width = max(COLUMN, 0.075 * max(digits, 3) * len(names) + text_width(methods) + 0.3)
    height = 0.2 * len(methods) + 0.71 * text_width(shown) + 0.25
    title = f"{panel.task}: mean {panel.measure} over training seeds"
    if np.isnan(values).any():
        title += " (grey: skipped or diverged)"
        height += 0.2
    figure, (plot,) = plots(title, width, height)
    mesh = plot.pcolormesh(np.ma.masked_invalid(values), cmap=_COLOURS)
    plot.set_xticks(
        np.arange(len(names)) + 0.5, shown, rotation=45, ha="right", rotation_mode="anchor"
    )
    plot.set_yticks(np.arange(len(methods)) + 0.5, methods)
    plot.invert_yaxis()
    plot.tick_params(length=0)
    plot.spines[:].set_visible(False)
    groups = list(map(panel.group_of, names))
    borders = [place for place in range(1, len(names)) if groups[place] != groups[place - 1]]
    plot.vlines(borders, 0, len(methods), color="white", linewidth=2)
    rows, columns = np.nonzero(np.isfinite(values))
    is_light = np.asarray(mesh.norm(values[rows, columns])) > 0.6
    numbers = PathCollection(
        [_outline(f"{value:z.0f}") for value in values[rows, columns]],
        offsets=np.column_stack([columns, rows]) + 0.5,
        offset_transform=plot.transData,
        transform=Affine2D().scale(1 / 72) + figure.dpi_scale_trans,
        facecolors=np.where(is_light, "black", "white").tolist(),
        linewidths=0,
    )
    plot.add_collection(numbers, autolim=False)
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
    width = COLUMN if len(maps) == 1 else PAGE
    figure, axes = plots(f"{panel.task}: {title}", width, 2.2, len(maps))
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


def drawings(panel: Panel, looks: Looks) -> Drawings:
    """Each figure that the panel's conditions call for."""
    estimates = condition_estimates(panel)
    sweeps = _two_axis_sweeps(panel)
    found: Drawings = {
        f"map_{title}": partial(_sweep_map, panel, estimates, title, sweep)
        for title, sweep in sweeps.items()
    }
    if _severities(panel):
        found["curves"] = partial(_curves, panel, estimates, looks)
    if channels := rollup_estimates(panel).get("by channel"):
        found["channels"] = partial(bars, panel, channels, panel.measure, looks)
    if kept := retention_estimates(panel):
        found["retention"] = partial(bars, panel, kept, f"% of nominal {panel.measure}", looks)
    loose = [name for name in estimates if not any(name in sweep for sweep in sweeps.values())]
    if 1 < len(loose) <= _MOST_HEAT_COLUMNS:
        found["heatmap"] = partial(_heat_map, panel, estimates, loose)
    return found
