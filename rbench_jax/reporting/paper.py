"""Figures at the size at which a paper prints them, with one look for each method."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rbench_jax.files.printable import printable
from rbench_jax.reporting.drawing import StyledFigure, style

#: Widths in inches, in a paper of two columns.
COLUMN = 3.3
PAGE = 6.8

_STYLE: Any = {
    # STIX matches Times. It is also several times quicker to embed in a PDF than the fallback.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "figure.titlesize": "medium",
    "axes.titlesize": "medium",
    "axes.titley": 1.0,
    "axes.titlepad": 3,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
}
_COLOURS = 10
_MARKERS = "os^Dv"
_LINES = ("-", "--", ":", "-.")
_INCHES_A_LETTER = 0.065
_LEGEND_KEY = 0.5
_LEGEND_ROW = 0.18


class Look(TypedDict):
    """How a method is drawn in every figure."""

    color: str
    marker: str
    linestyle: str


#: By method.
Looks = Mapping[str, Look]


def looks_of(methods: Sequence[str]) -> Looks:
    """Markers differ as well as colours, for print in grey."""
    return {
        method: Look(
            color=f"C{number % _COLOURS}",
            marker=_MARKERS[number % len(_MARKERS)],
            linestyle=_LINES[number // _COLOURS % len(_LINES)],
        )
        for number, method in enumerate(methods)
    }


@contextmanager
def paper_style() -> Iterator[None]:
    """Figures must be built inside."""
    with style(), matplotlib.rc_context(_STYLE):
        yield


def text_width(texts: Sequence[str]) -> float:
    """About how many inches the longest takes."""
    return _INCHES_A_LETTER * max(map(len, texts))


def plots(
    title: str, width: float, height: float, count: int = 1, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` plots, in rows that are each `height` inches high."""
    columns = min(count, 4)
    rows = math.ceil(count / columns)
    figure = StyledFigure((width, height * rows + 0.25), layout="constrained")
    figure.suptitle(printable(title), wrap=True)
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat)
    for spare in axes[count:]:
        spare.set_visible(False)
    return figure, axes[:count]


def add_legend(figure: Figure, keys: Mapping[str, Artist]) -> None:
    """Put it under the plots, and make room for it."""
    width, height = figure.get_size_inches()
    entry = text_width(list(keys)) + _LEGEND_KEY
    columns = max(int(width / entry), 1)
    figure.set_size_inches(max(width, entry), height + _LEGEND_ROW * math.ceil(len(keys) / columns))
    figure.legend(
        keys.values(),
        [f" {printable(name)}" for name in keys],  # Matplotlib hides a label that starts with _
        loc="outside lower center",
        frameon=False,
        ncols=columns,
        handletextpad=0.3,
        columnspacing=1,
        borderpad=0,
    )
