"""Sheets as rows of text, CSV, Markdown and LaTeX. Names stay text in each."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import TextIO

from rbench_jax.files.names import csv_text
from rbench_jax.files.printable import printable
from rbench_jax.reporting.sheets import Sheet
from rbench_jax.reporting.statistics import Estimate

_COLUMNS_ON_A_PAGE = 6
_CSV_PLACE = ("grid", "task", "table", "row", "column")
_CSV_CONTENT = ("value", "sd", "low", "high", "seeds", "skipped", "diverged")
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # At the start of a row, these would modify the \\ that ends the row before.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def cell_text(cell: Estimate | str, decimals: int) -> str:
    """The value ± sd [interval], with a star if it leaves out skipped conditions."""
    if isinstance(cell, str):
        return cell
    if cell.value is None:
        if cell.diverged:
            return "diverged"
        return "skipped" if cell.skipped else ""
    text = f"{cell.value:.{decimals}f}"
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


def caption(sheet: Sheet) -> str:
    """What the cells hold, and which conditions they lack."""
    cells = [
        cell for row in sheet.rows.values() for cell in row.values() if isinstance(cell, Estimate)
    ]
    skipped = dict.fromkeys(
        name for cell in cells if cell.value is not None for name in cell.skipped
    )
    diverged = dict.fromkeys(name for cell in cells for name in cell.diverged)
    text = f"{sheet.about}."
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


def write_csv(file: TextIO, sheets: Sequence[Sheet], _notes: Sequence[str]) -> None:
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


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. The first column is aligned left, and the others right."""
    head, *body = (f"| {' | '.join(map(markdown_text, row))} |\n" for row in rows)
    return "".join([head, "|---|" + "--:|" * (len(rows[0]) - 1) + "\n", *body])


def write_markdown(file: TextIO, sheets: Sequence[Sheet], notes: Sequence[str]) -> None:
    """Write the notes, then each sheet under its own heading."""
    file.write("# Robustness report\n\n" + "".join(f"- {markdown_text(note)}\n" for note in notes))
    for sheet in sheets:
        file.write(f"\n## {markdown_text(heading(sheet))}\n\n{markdown_text(caption(sheet))}\n\n")
        file.write(markdown_table(text_rows(sheet, sheet.columns)))


def _latex(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


def write_latex(file: TextIO, sheets: Sequence[Sheet], notes: Sequence[str]) -> None:
    """Write each sheet as longtables, to be included in a paper."""
    file.write(
        "% Needs \\usepackage{booktabs,longtable}.\n"
        + "".join(f"% {printable(note)}\n" for note in notes)
    )
    for sheet in sheets:
        for rows in pages(sheet):
            head, *body = (" & ".join(map(_latex, row)) + " \\\\\n" for row in rows)
            file.write(f"\n\\begin{{longtable}}{{l{'r' * (len(rows[0]) - 1)}}}\n")
            file.write(f"\\caption{{{_latex(f'{heading(sheet)}; {caption(sheet)}')}}} \\\\\n")
            file.writelines(
                ["\\toprule\n", head, "\\midrule\n", *body, "\\bottomrule\n\\end{longtable}\n"]
            )
