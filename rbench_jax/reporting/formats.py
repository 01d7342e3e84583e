"""Sheets as rows of text, CSV and Markdown. Names stay text in each."""

import csv
import re
from collections.abc import Container, Iterator, Sequence
from typing import TextIO

from rbench_jax.files.names import csv_text
from rbench_jax.files.printable import printable
from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.sheets import Sheet
from rbench_jax.reporting.statistics import Estimate
from rbench_jax.results.frames import CONDITION_COLUMNS, condition_rows

_COLUMNS_ON_A_PAGE = 6
_CSV_PLACE = ("grid", "task", "table", "row", "column")
_CSV_CONTENT = ("value", "sd", "low", "high", "seeds", "skipped", "diverged")


def cell_text(cell: Estimate | str, decimals: int) -> str:
    """The value ± sd [interval], with a star if it leaves out skipped conditions."""
    if isinstance(cell, str):
        return cell
    if cell.value is None:
        if cell.diverged:
            return "diverged"
        return "skipped" if cell.skipped else ""
    text = f"{cell.value:z.{decimals}f}"
    if cell.sd is not None:
        text += f" ± {cell.sd:.{decimals}f}"
    if cell.interval:
        low, high = cell.interval
        text += f" [{low:.{decimals}f}, {high:.{decimals}f}]"
    return f"{text}*" if cell.skipped else text


def text_rows(sheet: Sheet, columns: Sequence[str]) -> list[list[str]]:
    """The heading, then each row with these columns."""
    body = (
        [name, *(cell_text(row.get(column, ""), sheet.decimals) for column in columns)]
        for name, row in sheet.rows.items()
    )
    return [[sheet.corner, *columns], *body]


def best_places(sheet: Sheet) -> set[tuple[int, int]]:
    """Where the best cells stand in the `text_rows` of all its columns."""
    rows = {name: place for place, name in enumerate(sheet.rows, 1)}
    columns = {name: place for place, name in enumerate(sheet.columns, 1)}
    return {(rows[row], columns[column]) for row, column in sheet.best}


def caption(sheet: Sheet) -> str:
    """What the cells hold, and which conditions they lack."""
    cells = [
        cell for row in sheet.rows.values() for cell in row.values() if isinstance(cell, Estimate)
    ]
    skipped = dict.fromkeys(
        name for cell in cells if cell.value is not None for name in cell.skipped
    )
    diverged = dict.fromkeys(name for cell in cells for name in cell.diverged)
    text = f"{sheet.about[0].upper()}{sheet.about[1:]}."
    if skipped:
        text += f" * Leaves out skipped cells: {', '.join(skipped)}."
    if diverged:
        text += f" Incomplete where episodes diverged: {', '.join(diverged)}."
    return text


def heading(sheet: Sheet) -> str:
    """The title, with the grid and the task."""
    return f"{sheet.grid}, {sheet.task}: {sheet.title}"


def pages(sheet: Sheet) -> Iterator[list[list[str]]]:
    """The sheet's text, in tables of a few columns each."""
    columns = sheet.columns
    for first in range(0, len(columns), _COLUMNS_ON_A_PAGE):
        yield text_rows(sheet, columns[first : first + _COLUMNS_ON_A_PAGE])


def _csv_content(cell: Estimate | str) -> dict[str, object]:
    if isinstance(cell, str):
        return {"value": csv_text(cell)}
    low, high = cell.interval or (None, None)
    return {
        "value": cell.value,
        "sd": cell.sd,
        "low": low,
        "high": high,
        "seeds": cell.seeds,
        "skipped": csv_text("; ".join(cell.skipped)),
        "diverged": csv_text("; ".join(cell.diverged)),
    }


def write_seeds_csv(file: TextIO, panels: Sequence[Panel]) -> None:
    """Write a line for each training seed under each condition, at full precision."""
    writer = csv.writer(file)
    writer.writerow(["grid", "task", "method", "train_seed", *CONDITION_COLUMNS, "file"])
    for panel in panels:
        for entry in panel.entries:
            identity = [panel.grid, panel.task, entry.method, entry.train_seed]
            for row in condition_rows(entry.result):
                cells = [*identity, *row.values(), str(entry.path)]
                writer.writerow(csv_text(cell) if isinstance(cell, str) else cell for cell in cells)


def write_tables_csv(file: TextIO, sheets: Sequence[Sheet]) -> None:
    """Write a line for each cell, at full precision."""
    writer = csv.DictWriter(file, [*_CSV_PLACE, *_CSV_CONTENT])
    writer.writeheader()
    for sheet in sheets:
        for name, row in sheet.rows.items():
            for column, cell in row.items():
                if cell == "":
                    continue
                place = map(csv_text, (sheet.grid, sheet.task, sheet.title, name, column))
                writer.writerow(dict(zip(_CSV_PLACE, place, strict=True)) | _csv_content(cell))


def markdown_text(text: str) -> str:
    """The text, with nothing in it that Markdown would read as markup."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def markdown_table(rows: Sequence[Sequence[str]], bold: Container[tuple[int, int]] = ()) -> str:
    """The first row is the heading. The first column is aligned left, and the others right."""
    lines = []
    for row, texts in enumerate(rows):
        cells = (
            f"**{text}**" if (row, column) in bold else text
            for column, text in enumerate(map(markdown_text, texts))
        )
        lines.append(f"| {' | '.join(cells)} |\n")
    lines.insert(1, "|---|" + "--:|" * (len(rows[0]) - 1) + "\n")
    return "".join(lines)


def _markdown_sheet(sheet: Sheet) -> str:
    table = markdown_table(text_rows(sheet, sheet.columns), best_places(sheet))
    return f"\n## {markdown_text(heading(sheet))}\n\n{markdown_text(caption(sheet))}\n\n{table}"


def write_markdown(
    file: TextIO, rankings: Sequence[Sheet], notes: Sequence[str], details: Sequence[Sheet]
) -> None:
    """Write each sheet under its own heading, with the notes after the rankings."""
    file.write("# Robustness report\n")
    file.writelines(map(_markdown_sheet, rankings))
    if notes:
        file.write("\n## Notes\n\n" + "".join(f"- {markdown_text(note)}\n" for note in notes))
    file.writelines(map(_markdown_sheet, details))
