"""A report: its tables, its notes, and the files made of them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rbench_jax.errors import located
from rbench_jax.files.atomic import locked, replacing
from rbench_jax.files.names import file_name
from rbench_jax.reporting import drawing, figures, formats, page
from rbench_jax.reporting.collect import collect
from rbench_jax.reporting.overall import build_sheets
from rbench_jax.reporting.pooling import Panel, pool
from rbench_jax.reporting.sheets import Sheet


@dataclass(frozen=True)
class Report:
    panels: list[Panel]
    sheets: list[Sheet]
    notes: list[str]

    @classmethod
    def of(cls, sources: Sequence[str | Path]) -> "Report":
        panels, notes = pool(collect(sources))
        return cls(panels, list(build_sheets(panels, notes)), notes)

    def write(self, out: Path) -> None:
        with located(out), locked(out):
            page_writer = partial(page.write_page, images=self._write_figures(out / "figures"))
            writers = {
                "csv": formats.write_csv,
                "md": formats.write_markdown,
                "tex": formats.write_latex,
                "html": page_writer,
            }
            for suffix, write in writers.items():
                with replacing(out / f"report.{suffix}") as file:
                    write(file, self.sheets, self.notes)  # type: ignore[operator]

    def _write_figures(self, folder: Path) -> page.Images:
        images: page.Images = {}
        with drawing.style():
            for grid, task, name, figure in (
                plate for panel in self.panels for plate in figures.draw(panel)
            ):
                folder.mkdir(parents=True, exist_ok=True)
                figure.savefig(svg := io.BytesIO(), format="svg")
                figure.set_layout_engine(
                    "none"
                )  # laying out is most of the cost, and once is enough
                for suffix in ("pdf", "png"):
                    figure.savefig(folder / f"{file_name(f'{grid}_{task}_{name}')}.{suffix}")
                images.setdefault((grid, task), []).append((name, svg.getvalue()))
        return images
