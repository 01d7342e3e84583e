"""The report as one HTML file that needs nothing else."""

import base64
import itertools
from collections.abc import Iterator, Sequence
from html import escape
from typing import TextIO

from rbench_jax.reporting.formats import caption, text_rows
from rbench_jax.reporting.sheets import Sheet

#: By grid and task: each figure's name, and its SVG.
Images = dict[tuple[str, str], list[tuple[str, bytes]]]

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Robustness report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff;
       max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccd2dc }
h3 { margin: 1.6rem 0 0 }
p { margin: .2rem 0 .5rem; color: #566070 }
img { display: block; max-width: 100%; margin: 1rem 0 }
div { overflow: auto; max-height: 48rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .2rem .8rem; text-align: right }
th:first-child { text-align: left }
tbody th { font-weight: normal }
thead th { position: sticky; top: 0; background: #e6eaf1 }
tbody tr:nth-child(even) { background: #f5f7fa }
.notes { background: #fff7e0; padding: .6rem 2rem }
</style>
<h1>Robustness report</h1>
"""
_FOOT = "<h2>Credit</h2><p>JobResults with rbench-jax, under the evaluation protocol of RobustRLlib.</p></html>\n"


def _table(sheet: Sheet) -> Iterator[str]:
    head, *body = text_rows(sheet, sheet.columns)
    yield f"<h3>{escape(sheet.title)}</h3><p>{escape(caption(sheet))}</p>\n<div><table><thead><tr>"
    yield "".join(f"<th>{escape(cell)}</th>" for cell in head) + "</tr></thead><tbody>\n"
    for name, *cells in body:
        yield f"<tr><th>{escape(name)}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>\n"
    yield "</tbody></table></div>\n"


def write_page(file: TextIO, sheets: Sequence[Sheet], notes: Sequence[str], images: Images) -> None:
    sections = {
        place: list(own)
        for place, own in itertools.groupby(sheets, lambda sheet: (sheet.grid, sheet.task))
    }
    titles = [escape(", ".join(place)) for place in sections]
    file.write(
        _HEAD
        + "<nav>"
        + " · ".join(f'<a href="#s{number}">{title}</a>' for number, title in enumerate(titles))
        + "</nav>\n"
    )
    if notes:
        file.write(
            '<ul class="notes">' + "".join(f"<li>{escape(note)}</li>" for note in notes) + "</ul>\n"
        )
    for number, (place, own) in enumerate(sections.items()):
        file.write(f'<h2 id="s{number}">{titles[number]}</h2>\n')
        for name, svg in images.get(place, []):
            file.write(
                f'<img alt="{escape(name)}" src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">\n'
            )
        file.writelines(piece for sheet in own for piece in _table(sheet))
    file.write(_FOOT)
