"""An explanation as a figure: every episode against its limits, and then one pair in detail."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rbench_jax.explanation.data import ExplanationData, Pair
from rbench_jax.explanation.parting import earliest, largest
from rbench_jax.explanation.text import summary
from rbench_jax.playback import plot as episode_plot
from rbench_jax.playback.plot import NOMINAL_COLOUR, SHIFTED_COLOUR
from rbench_jax.playback.series import reward
from rbench_jax.playback.trace import Trace
from rbench_jax.reporting import drawing

_PER_ROW = 3
_MOST_EPISODES = 20
#: A parting is drawn up to this many times its own time, and for at least so many steps.
_CLOSE_UP = 3
_CLOSE_UP_STEPS = 40


def _typical(pairs: Sequence[Pair]) -> Pair:
    """Of those that fall, or else of all, the one with the median return."""
    fallen = [pair for pair in pairs if pair.shifted.causes] or pairs
    return sorted(fallen, key=lambda pair: pair.shifted.episode_return)[len(fallen) // 2]


def _stops_early(trace: Trace) -> bool:
    return bool(trace.causes) or len(trace.seconds) < trace.scenario.horizon


def _draw_returns(plot: Axes, traces: Sequence[Trace], colour: str) -> None:
    for trace in traces[:_MOST_EPISODES]:
        earned = np.cumsum(reward(trace)["reward"])
        plot.plot(trace.seconds, earned, color=colour, linewidth=1, alpha=0.4)
    plot.set_title("return so far")


def _draw_survival(plot: Axes, traces: Sequence[Trace], colour: str) -> None:
    horizon = max(trace.scenario.horizon * trace.scenario.task.spec.dt for trace in traces)
    ends = sorted(trace.end_time for trace in traces if _stops_early(trace))
    going = len(traces) - np.arange(len(ends) + 1)
    plot.step([0, *ends, max([horizon, *ends])], [*going, going[-1]], where="post", color=colour)
    plot.set(title="episodes still under way", ylim=(-0.05 * len(traces), 1.05 * len(traces)))


def _draw_limit(plot: Axes, predicate: str, pairs: Sequence[Pair], span: float) -> None:
    """Of many episodes, those that end first are drawn."""
    pairs = sorted(pairs, key=lambda pair: pair.shifted.end_time)[:_MOST_EPISODES]
    layers = [(pair.nominal, NOMINAL_COLOUR) for pair in pairs]
    layers += [(pair.shifted, SHIFTED_COLOUR) for pair in pairs]
    alpha = max(1 / len(pairs), 0.25)
    for trace, colour in layers:
        if limit := trace.limits.get(predicate):
            episode_plot.draw_series(plot, trace, limit.values, span, colour, alpha)
    limit = pairs[0].shifted.limits[predicate]
    episode_plot.draw_bounds(plot, limit)
    plot.set_title(f"{limit.quantity}, in {len(pairs)} episodes")


def explanation_figure(data: ExplanationData, pairs: Sequence[Pair]) -> Figure:
    """The nearest limits and the falls, then the statistics that part first and differ most."""
    predicates = list(dict.fromkeys(bound["predicate"] for bound in data["bounds"]))
    predicates = predicates[: _PER_ROW - 1]
    drawn = {bound["quantity"] for bound in data["bounds"] if bound["predicate"] in predicates}
    others = [each for each in data["statistics"] if each["statistic"] not in drawn]
    first = earliest(others, _PER_ROW)
    most = [each for each in largest(others, 2 * _PER_ROW) if each not in first][:_PER_ROW]
    count = len(predicates) + 1 + len(first) + len(most)
    title = "\n".join(summary(data))
    if data["not_as_recorded"]:
        title += "\nThese are NOT the scored episodes."
    figure, axes = drawing.panels(count, title, per_row=_PER_ROW, size=(3.6, 2.5))
    figure.set_figwidth(3.6 * _PER_ROW + 1.4)  # the title needs it, however few the plots

    shifted = [pair.shifted for pair in pairs]
    span = episode_plot.time_span([trace for trace in shifted if trace.causes] or shifted)
    for plot, predicate in zip(axes, predicates, strict=False):
        _draw_limit(plot, predicate, pairs, span)
    outcome, *details = axes[len(predicates) :]
    draw_outcome = _draw_survival if any(map(_stops_early, shifted)) else _draw_returns
    draw_outcome(outcome, [pair.nominal for pair in pairs], NOMINAL_COLOUR)
    draw_outcome(outcome, shifted, SHIFTED_COLOUR)

    pair = _typical(pairs)
    whole = episode_plot.time_span([pair.shifted])
    shortest = pair.shifted.seconds[:_CLOSE_UP_STEPS][-1]
    for plot, each in zip(details, (*first, *most), strict=True):
        name = each["statistic"]
        close_up = min(max(_CLOSE_UP * (each["parts_at"] or 0), shortest), whole)
        reason, span = ("parts first", close_up) if each in first else ("differs most", whole)
        episode_plot.draw_pair([plot], [name], pair.shifted, pair.nominal, span)
        plot.set_title(f"{reason}: {name}")
    label = f"{data['condition']} (single lines: episode {pair.number})"
    episode_plot.add_legend(figure, label, "nominal", data["time_unit"])
    return figure
