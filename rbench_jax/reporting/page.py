"""HTML that needs nothing else: the report as a page, and one result for a notebook."""

import base64
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TextIO

import jinja2

from rbench_jax.reporting.formats import best_places, caption, text_rows
from rbench_jax.reporting.sheets import Sheet
from rbench_jax.reporting.summary import paragraphs
from rbench_jax.results.result import Result


class Image(NamedTuple):
    """A figure for the page."""

    name: str
    inches_wide: float
    media_type: str
    content: bytes

    @property
    def data_url(self) -> str:
        """The image as a URL that holds it."""
        return f"data:{self.media_type};base64,{base64.b64encode(self.content).decode()}"


#: By grid and task.
Images = dict[tuple[str, str], list[Image]]


class _Section(NamedTuple):
    title: str
    images: list[Image]
    sheets: list[Sheet]


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rbench_jax", "reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(best_places=best_places, caption=caption, text_rows=text_rows)
    return environment.get_template(name)


def result_html(result: Result) -> str:
    """One result's tables, for a notebook."""
    return _template("result.html.jinja").render(paragraphs=paragraphs(result))


def write_page(
    file: TextIO,
    rankings: Sequence[Sheet],
    notes: Sequence[str],
    details: Sequence[Sheet],
    images: Images,
) -> None:
    """Write the rankings, then a section for each grid and task. Every value is escaped."""
    sections = [
        _Section(title=", ".join(place), images=images.get(place, []), sheets=list(group))
        for place, group in itertools.groupby(details, lambda sheet: (sheet.grid, sheet.task))
    ]
    template = _template("page.html.jinja")
    file.write(template.render(rankings=rankings, notes=notes, sections=sections))
