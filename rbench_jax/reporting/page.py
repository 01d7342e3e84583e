"""The report as one HTML file that needs nothing else."""

import base64
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TextIO

import jinja2

from rbench_jax.reporting.formats import caption, text_rows
from rbench_jax.reporting.sheets import Sheet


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


def write_page(file: TextIO, sheets: Sequence[Sheet], notes: Sequence[str], images: Images) -> None:
    """Write a section for each grid and task. The template escapes every value."""
    sections = [
        _Section(title=", ".join(place), images=images.get(place, []), sheets=list(group))
        for place, group in itertools.groupby(sheets, lambda sheet: (sheet.grid, sheet.task))
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rbench_jax", "reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    template = environment.get_template("page.html.jinja")
    file.write(
        template.render(sections=sections, notes=notes, caption=caption, text_rows=text_rows)
    )
