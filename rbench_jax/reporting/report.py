"""A report: its tables, its notes, and the files made of them."""

import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from rbench_jax.errors import located
from rbench_jax.files.atomic import locked, replacing
from rbench_jax.files.printable import printable
from rbench_jax.reporting import figures, formats, latex, league_figures, page, paper
from rbench_jax.reporting.choice import choose
from rbench_jax.reporting.collect import collect
from rbench_jax.reporting.league import League, leagues_of
from rbench_jax.reporting.leftovers import clear_leftovers
from rbench_jax.reporting.overall import overall_sheets
from rbench_jax.reporting.pooling import Panel, pool
from rbench_jax.reporting.ranking import rankings
from rbench_jax.reporting.sheets import Sheet, task_sheets

_LONGEST_STEM = 120


@dataclass(frozen=True)
class Report:
    """Results pooled over training seeds."""

    methods: list[str]
    leagues: list[League]
    #: The answer, which goes before the details.
    rankings: list[Sheet]
    details: list[Sheet]
    notes: list[str]

    @classmethod
    def of(cls, sources: Sequence[str | Path], methods: Sequence[str] = ()) -> Report:
        """Report on the results among these files, folders and globs.

        `methods` chooses and orders them. Each is a name, or `NAME=LABEL` to rename it.
        """
        entries = choose(collect(sources), methods)
        names = list(dict.fromkeys(entry.method for entry in entries))
        panels, notes = pool(entries)
        leagues = leagues_of(panels, names, notes)
        details = [sheet for league in leagues for sheet in _details(league)]
        ranked = [sheet for league in leagues for sheet in rankings(league)]
        return cls(names, leagues, ranked, details, notes)

    @property
    def panels(self) -> list[Panel]:
        """Of all the leagues."""
        return [panel for league in self.leagues for panel in league.panels]

    @property
    def sheets(self) -> list[Sheet]:
        """All the tables."""
        return [*self.rankings, *self.details]

    def write(self, out: Path) -> None:
        """Write the page, the tables in each format, and the figures."""
        with located(out), locked(out):
            images = self._write_figures(out / "figures")
            tables = self._write_latex(out)
            with replacing(out / "report.csv") as file:
                formats.write_seeds_csv(file, self.panels)
            with replacing(out / "tables.csv") as file:
                formats.write_tables_csv(file, self.sheets)
            with replacing(out / "report.md") as file:
                formats.write_markdown(file, self.rankings, self.notes, self.details)
            with replacing(out / "report.html") as file:
                page.write_page(file, self.rankings, self.notes, self.details, images)
            drawn = [
                out / "figures" / f"{image.name}.{kind}"
                for image in itertools.chain(*images.values())
                for kind in ("pdf", "png")
            ]
            clear_leftovers(out, [*tables, *drawn])

    def _write_latex(self, out: Path) -> list[Path]:
        """Returns the files of the single tables."""
        paths = []
        needs = "% Needs \\usepackage{booktabs}.\n"
        stems: set[str] = set()
        (out / "tables").mkdir(exist_ok=True)
        with replacing(out / "report.tex") as whole:
            whole.write(needs + "".join(f"% {printable(note)}\n" for note in self.notes))
            for number, sheet in enumerate(self.sheets, 1):
                stem = _new_stem(stems, sheet.grid, sheet.task, sheet.title.partition(",")[0])
                table = latex.table(sheet, stem)
                path = out / "tables" / f"{stem}.tex"
                path.write_text(needs + table, "utf-8")
                paths.append(path)
                whole.write(f"\n{table}")
                if number % latex.FLOATS_HELD == 0:
                    whole.write("\\clearpage\n")
        return paths

    def _drawings(self) -> Iterator[tuple[League | Panel, figures.Drawings]]:
        looks = paper.looks_of(self.methods)
        for league in self.leagues:
            yield league, league_figures.drawings(league, looks)
            for panel in league.panels:
                yield panel, figures.drawings(panel, looks)

    def _write_figures(self, folder: Path) -> page.Images:
        images: page.Images = {}
        stems: set[str] = set()
        folder.mkdir(exist_ok=True)
        with paper.paper_style():
            for place, drawings in self._drawings():
                for name, draw in drawings.items():
                    path = folder / _new_stem(stems, place.grid, place.task, name)
                    image = _saved(draw(), path)
                    images.setdefault((place.grid, place.task), []).append(image)
        return images


def _details(league: League) -> Iterator[Sheet]:
    if len(league.panels) == 1:
        yield from task_sheets(league)
        return
    yield from overall_sheets(league)
    for panel in league.panels:
        yield from task_sheets(League.of_one(panel))


def _new_stem(taken: set[str], *names: str) -> str:
    """A file name that LaTeX takes in any command, and that is added to those `taken`."""
    plain = "_".join(re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-") for name in names)
    stem = plain[-_LONGEST_STEM:]
    if stem.lower() in taken:
        stem += f"_{len(taken)}"
    taken.add(stem.lower())
    return stem


def _saved(figure: Figure, path: Path) -> page.Image:
    """Write a PDF and a PNG, and give the figure for the page."""
    # With a layout engine, each save would draw the figure twice.
    figure.set_layout_engine(None)
    ConstrainedLayoutEngine().execute(figure)
    figure.savefig(path.with_suffix(".pdf"))
    png = path.with_suffix(".png")
    figure.savefig(png)
    texts = "".join(text.get_text() for text in figure.findobj(Text))
    if texts.replace("\N{MINUS SIGN}", "").isascii():
        return page.Image(path.name, figure.get_figwidth(), "image/png", png.read_bytes())
    # A browser has fonts for scripts that Matplotlib's lack.
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    return page.Image(path.name, figure.get_figwidth(), "image/svg+xml", svg.getvalue())
