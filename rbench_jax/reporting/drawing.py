"""Matplotlib without global state, and with names drawn as the text that they are."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "svg.fonttype": "none",  # a browser has fonts for scripts that Matplotlib's lack
}


@contextmanager
def style() -> Iterator[None]:
    """Figures must be built inside."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore",
            "Glyph .* missing|Matplotlib currently does not support|constrained_layout not applied",
        )
        yield


class StyledFigure(Figure):
    """Keeps its style wherever it is saved, and shows in a notebook without pyplot."""

    def savefig(self, *args: Any, **options: Any) -> None:
        """As Matplotlib's."""
        with style():
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def panels(
    count: int,
    title: str,
    per_row: int = 4,
    size: tuple[float, float] = (3.3, 2.8),
    sharex: bool = False,
    sharey: bool = False,
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` plots, each `size` inches wide and high."""
    width, height = size
    columns = min(count, per_row)
    rows = math.ceil(count / per_row)
    figure = StyledFigure((width * columns + 1.4, height * rows + 0.4), layout="constrained")
    figure.suptitle(title)
    axes = list(figure.subplots(rows, columns, squeeze=False, sharex=sharex, sharey=sharey).flat)
    for spare in axes[count:]:
        spare.set_visible(False)
    return figure, axes[:count]
