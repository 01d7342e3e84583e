"""An episode against time, over the nominal episode of the same seed."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rbench_jax.playback import series
from rbench_jax.playback.trace import LimitTrace, Trace
from rbench_jax.reporting import drawing

SHIFTED_COLOUR = "#c2410c"
NOMINAL_COLOUR = "#64748b"
_LIMIT_COLOUR = "#111827"
#: How far the time axis runs past a fall, as a share of the time before it.
_AFTERMATH = 0.2
#: A bound is drawn if it is at most this many times the quantity's range away from it.
_IN_SIGHT = 2.0
_CROWDED_STEPS = 400
#: Of each kind: positions, actions and statistics.
_MOST_PANELS = 12


def time_span(shifted: Sequence[Trace]) -> float:
    """Up to a moment after the last of these episodes has fallen or ended."""
    return max(trace.end_time * (1 + _AFTERMATH * bool(trace.causes)) for trace in shifted)


def draw_series(
    plot: Axes, trace: Trace, values: np.ndarray, span: float, colour: str, alpha: float = 1.0
) -> None:
    """Only what lies within the span, so that the rest does not set the scale. A fall is marked."""
    steps = np.searchsorted(trace.seconds, span) + 1
    width = 1.0 if steps < _CROWDED_STEPS else 0.4
    plot.plot(trace.seconds[:steps], values[:steps], color=colour, linewidth=width, alpha=alpha)
    if trace.fall_step is not None and trace.fall_step < steps:
        plot.plot(trace.end_time, values[trace.fall_step], "x", color=colour, markersize=5)
    plot.set_xlim(0, span)


def draw_pair(
    axes: Sequence[Axes], names: Sequence[str], shifted: Trace, nominal: Trace, span: float
) -> None:
    """One named quantity in each plot."""
    ours = series.all_series(shifted)
    theirs = series.all_series(nominal)
    for plot, name in zip(axes, names, strict=True):
        if name in theirs:
            draw_series(plot, nominal, theirs[name], span, NOMINAL_COLOUR, alpha=0.7)
        draw_series(plot, shifted, ours[name], span, SHIFTED_COLOUR)
        plot.set_title(name, size=9)


def draw_bounds(plot: Axes, limit: LimitTrace) -> None:
    """Draw the bounds that are near what is drawn, and shade what lies beyond them."""
    least, most = plot.dataLim.intervaly
    reach = _IN_SIGHT * (most - least)
    bounds = [bound for bound in (limit.low, limit.high) if least - reach < bound < most + reach]
    if not bounds:
        return
    least = min(least, *bounds)
    most = max(most, *bounds)
    room = 0.15 * (most - least)
    plot.set_ylim(least - room, most + room)
    for bound in bounds:
        is_low = bound == limit.low
        edge = least - room if is_low else most + room
        plot.axhspan(bound, edge, color=_LIMIT_COLOUR, alpha=0.07, linewidth=0)
        plot.axhline(bound, color=_LIMIT_COLOUR, linestyle="--", linewidth=0.8)
        plot.annotate(
            f"limit {bound:g}",
            (0, bound),
            xytext=(3, -2 if is_low else 2),
            textcoords="offset points",
            verticalalignment="top" if is_low else "bottom",
            size=8,
        )


def add_legend(figure: Figure, shifted: str, nominal: str, unit: str) -> None:
    """Say what the two colours and the time axis are."""
    lines = [Line2D([], [], color=colour) for colour in (SHIFTED_COLOUR, NOMINAL_COLOUR)]
    figure.legend(
        lines,
        [f" {shifted}", f" {nominal}"],  # Matplotlib hides a label that starts with "_"
        loc="outside lower center",
        ncols=2,
        frameon=False,
        title="time in seconds" if unit == "s" else "time in steps",
    )


def _kinds(trace: Trace) -> list[series.Series]:
    """The kinds of quantity, in the order that they are drawn."""
    others = {
        name: values
        for name, values in series.statistics(trace).items()
        if not name.startswith(("reward_", "joint_effort/", "contact_"))
    }
    state = series.positions(trace) | series.observations(trace)
    return [series.reward(trace), state, series.actions(trace), others]


def _most_changed(shifted: series.Series, nominal: series.Series) -> list[str]:
    """As many as are drawn of one kind, in their own order."""

    def change(name: str) -> float:
        if name not in nominal:
            return np.inf
        steps = min(len(shifted[name]), len(nominal[name]))
        gap = np.abs(shifted[name][:steps] - nominal[name][:steps]).mean()
        return gap / (nominal[name].std() or 1.0)

    chosen = sorted(shifted, key=change, reverse=True)[:_MOST_PANELS]
    return [name for name in shifted if name in chosen]


def episode_figure(shifted: Trace, nominal: Trace, title: str) -> Figure:
    """The limits, with any that failed first, then the reward, the joints and the actions."""
    limits = sorted(shifted.limits, key=lambda name: name not in shifted.causes)
    limited = [shifted.limits[name].quantity for name in limits]
    kinds = [_most_changed(*pair) for pair in zip(_kinds(shifted), _kinds(nominal), strict=True)]
    names = [*limited, *(name for kind in kinds for name in kind)]
    span = time_span([shifted])
    figure, axes = drawing.panels(len(names), title, per_row=4, size=(3.0, 1.8))
    draw_pair(axes, names, shifted, nominal, span)
    for plot, name in zip(axes, limits, strict=False):
        draw_bounds(plot, shifted.limits[name])
    add_legend(figure, _label(shifted), _label(nominal), shifted.time_unit)
    return figure


def _label(trace: Trace) -> str:
    when = f"{trace.ending_time:.3g} {trace.time_unit}"
    return f"{trace.title}: {trace.ending} at {when}, return {trace.episode_return:.0f}"
