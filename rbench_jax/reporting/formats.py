"""Sheets as terminal text, CSV, Markdown and LaTeX. Names stay text in each."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import TextIO

from rbench_jax.cli.command import printable
from rbench_jax.cli.tables import table
from rbench_jax.files.names import csv_text
from rbench_jax.reporting.sheets import Sheet
from rbench_jax.reporting.statistics import Estimate

_COLUMNS_ON_A_PAGE = 6
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{
        character: f"{{{character}}}" for character in "[]*"
    },  # at the start of a row these would modify \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def cell_text(cell: Estimate | str, decimals: int) -> str:
    if isinstance(cell, str):
        return cell
    if cell.value is None:
        return "diverged" if cell.diverged else "skipped" if cell.skipped else ""
    spread = "" if cell.sd is None else f" ± {cell.sd:.{decimals}f}"
    interval = (
        f" [{cell.interval[0]:.{decimals}f}, {cell.interval[1]:.{decimals}f}]"
        if cell.interval
        else ""
    )
    return f"{cell.value:.{decimals}f}{spread}{interval}" + "*" * bool(cell.skipped)


def text_rows(sheet: Sheet, columns: Sequence[str]) -> list[list[str]]:
    body = (
        [name, *(cell_text(row.get(column, ""), sheet.decimals) for column in columns)]
        for name, row in sheet.rows.items()
    )
    return [[sheet.corner, *columns], *body]


def caption(sheet: Sheet) -> str:
    cells = [
        cell for row in sheet.rows.values() for cell in row.values() if isinstance(cell, Estimate)
    ]
    skipped = dict.fromkeys(
        name for cell in cells if cell.value is not None for name in cell.skipped
    )
    diverged = dict.fromkeys(name for cell in cells for name in cell.diverged)
    return (
        f"{sheet.about}."
        + f" * Leaves out skipped cells: {', '.join(skipped)}." * bool(skipped)
        + f" Incomplete where episodes diverged: {', '.join(diverged)}." * bool(diverged)
    )


def heading(sheet: Sheet) -> str:
    return f"{sheet.grid}, {sheet.task}: {sheet.title}"


def _pages(sheet: Sheet) -> Iterator[list[list[str]]]:
    columns = sheet.columns
    for first in range(0, len(columns), _COLUMNS_ON_A_PAGE):
        yield text_rows(sheet, columns[first : first + _COLUMNS_ON_A_PAGE])


def terminal(sheets: Sequence[Sheet]) -> Iterator[str]:
    for sheet in sheets:
        yield f"{printable(heading(sheet))}\n{printable(caption(sheet))}\n" + "\n\n".join(
            map(table, _pages(sheet))
        )


def write_csv(file: TextIO, sheets: Sequence[Sheet], _notes: Sequence[str]) -> None:
    writer = csv.writer(file)
    writer.writerow(
        [
            "grid",
            "task",
            "table",
            "row",
            "column",
            "value",
            "sd",
            "low",
            "high",
            "seeds",
            "skipped",
            "diverged",
        ]
    )
    for sheet in sheets:
        for name, row in sheet.rows.items():
            for column, cell in row.items():
                place = list(map(csv_text, (sheet.grid, sheet.task, sheet.title, name, column)))
                if isinstance(cell, Estimate):
                    gaps = (csv_text("; ".join(names)) for names in (cell.skipped, cell.diverged))
                    writer.writerow(
                        [
                            *place,
                            cell.value,
                            cell.sd,
                            *(cell.interval or (None, None)),
                            cell.seeds,
                            *gaps,
                        ]
                    )
                elif cell:
                    writer.writerow([*place, csv_text(cell), *[None] * 6])


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def write_markdown(file: TextIO, sheets: Sequence[Sheet], notes: Sequence[str]) -> None:
    file.write("# Robustness report\n\n" + "".join(f"- {_markdown(note)}\n" for note in notes))
    for sheet in sheets:
        head, *body = (
            f"| {' | '.join(map(_markdown, row))} |\n" for row in text_rows(sheet, sheet.columns)
        )
        file.write(f"\n## {_markdown(heading(sheet))}\n\n{_markdown(caption(sheet))}\n\n")
        file.writelines([head, "|---|" + "--:|" * len(sheet.columns) + "\n", *body])


def _latex(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


def write_latex(file: TextIO, sheets: Sequence[Sheet], notes: Sequence[str]) -> None:
    file.write(
        "% Needs \\usepackage{booktabs,longtable}.\n"
        + "".join(f"% {printable(note)}\n" for note in notes)
    )
    for sheet in sheets:
        for rows in _pages(sheet):
            head, *body = (" & ".join(map(_latex, row)) + " \\\\\n" for row in rows)
            file.write(f"\n\\begin{{longtable}}{{l{'r' * (len(rows[0]) - 1)}}}\n")
            file.write(f"\\caption{{{_latex(f'{heading(sheet)}; {caption(sheet)}')}}} \\\\\n")
            file.writelines(
                ["\\toprule\n", head, "\\midrule\n", *body, "\\bottomrule\n\\end{longtable}\n"]
            )
