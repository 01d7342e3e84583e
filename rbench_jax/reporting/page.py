"""HTML that needs nothing else: the report as a page, and one result for a notebook."""

import base64
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TextIO

import jinja2

from rbench_jax.reporting.formats import caption, text_rows
from rbench_jax.reporting.sheets import Sheet
from rbench_jax.reporting.summary import paragraphs
from rbench_jax.results.result import Result


class Image(NamedTuple):
    """A figure for the page."""

    name: str
    svg: bytes

    @property
    def data_url(self) -> str:
        """The image as a URL that holds it."""
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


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
    return environment.get_template(name)


def result_html(result: Result) -> str:
    """One result's tables, for a notebook."""
    return _template("result.html.jinja").render(paragraphs=paragraphs(result))


def write_page(file: TextIO, sheets: Sequence[Sheet], notes: Sequence[str], images: Images) -> None:
    """Write a section for each grid and task. The template escapes every value."""
    sections = [
        _Section(title=", ".join(place), images=images.get(place, []), sheets=list(group))
        for place, group in itertools.groupby(sheets, lambda sheet: (sheet.grid, sheet.task))
    ]
    template = _template("page.html.jinja")
    file.write(
        template.render(sections=sections, notes=notes, caption=caption, text_rows=text_rows)
    )
