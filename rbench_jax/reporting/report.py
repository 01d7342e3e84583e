"""A report: its tables, its notes, and the files made of them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rbench_jax.errors import located
from rbench_jax.files.atomic import locked, replacing
from rbench_jax.files.names import file_name
from rbench_jax.reporting import figures, formats, page, paper
from rbench_jax.reporting.collect import collect
from rbench_jax.reporting.overall import build_sheets
from rbench_jax.reporting.pooling import Panel, pool
from rbench_jax.reporting.sheets import Sheet

_TABLE_WRITERS = {
    "csv": formats.write_csv,
    "md": formats.write_markdown,
    "tex": formats.write_latex,
}


@dataclass(frozen=True)
class Report:
    """Results pooled over training seeds."""

    panels: list[Panel]
    sheets: list[Sheet]
    notes: list[str]

    @classmethod
    def of(cls, sources: Sequence[str | Path]) -> Report:
        """Report on the results among these files, folders and globs."""
        panels, notes = pool(collect(sources))
        return cls(panels, list(build_sheets(panels, notes)), notes)

    def write(self, out: Path) -> None:
        """Write report.csv, .md, .tex and .html in `out`, and the figures in a folder there."""
        with located(out), locked(out):
            images = self._write_figures(out / "figures")
            for suffix, write in _TABLE_WRITERS.items():
                with replacing(out / f"report.{suffix}") as file:
                    write(file, self.sheets, self.notes)
            with replacing(out / "report.html") as file:
                page.write_page(file, self.sheets, self.notes, images)

    def _write_figures(self, folder: Path) -> page.Images:
        images: page.Images = {}
        with paper.paper_style():
            for panel in self.panels:
                for name, draw in figures.drawings(
                    panel, paper.looks_of(list(panel.seeds))
                ).items():
                    figure = draw()
                    svg = io.BytesIO()
                    figure.savefig(svg, format="svg")
                    image = page.Image(name, svg.getvalue())
                    images.setdefault((panel.grid, panel.task), []).append(image)
                    # Laying out is most of the cost, and once is enough.
                    figure.set_layout_engine("none")
                    folder.mkdir(parents=True, exist_ok=True)
                    stem = file_name(f"{panel.grid}_{panel.task}_{name}")
                    for suffix in ("pdf", "png"):
                        figure.savefig(folder / f"{stem}.{suffix}")
        return images
