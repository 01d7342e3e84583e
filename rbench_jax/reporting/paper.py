"""Figures at the size at which a paper prints them, with one look for each method."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from rbench_jax.files.printable import printable
from rbench_jax.reporting.drawing import StyledFigure, style

#: Widths in inches, in a paper of two columns.
COLUMN = 3.3
PAGE = 6.8

_STYLE: Any = {
    # STIX matches Times. It also takes half as long as DejaVu to save in a PDF.
    "font.family": ["STIXGeneral", "serif"],
    "font.serif": ["Times New Roman", "Times", "DejaVu Serif"],
    "figure.dpi": 150,
    "text.hinting": "no_hinting",
    "figure.titlesize": "medium",
    "axes.titlesize": "medium",
    "axes.titley": 1.0,
    "axes.titlepad": 3,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
}
#: Of the 20 colours in tab20, the strong ones and then the pale ones.
_COLOURS = [*range(0, 20, 2), *range(1, 20, 2)]
_MARKERS = "os^DvPX"
_LEGEND_KEY = 0.5
_LEGEND_ROW = 0.18


class Look(TypedDict):
    """How a method is drawn in every figure."""

    color: str
    marker: str


#: By method.
Looks = Mapping[str, Look]


def looks_of(methods: Sequence[str]) -> Looks:
    """Markers differ as well as colours, for print in grey."""
    return {
        method: Look(
            color=to_hex(matplotlib.colormaps["tab20"](_COLOURS[number % len(_COLOURS)])),
            marker=_MARKERS[number % len(_MARKERS)],
        )
        for number, method in enumerate(methods)
    }


@contextmanager
def paper_style() -> Iterator[None]:
    """Figures must be built inside."""
    with style(), matplotlib.rc_context(_STYLE):
        yield


def text_width(texts: Sequence[str]) -> float:
    """Of the widest, in inches."""
    measure = text_to_path.get_text_width_height_descent
    return max(measure(printable(text), FontProperties(), False)[0] for text in texts) / 72


def plots(
    title: str, width: float, height: float, count: int = 1, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` plots, in rows that are each `height` inches high."""
    columns = min(count, 4)
    rows = math.ceil(count / columns)
    figure = StyledFigure((width, height * rows + 0.25), layout="constrained")
    FigureCanvasAgg(figure)  # so that the layout and the PNG share their measurements of text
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
