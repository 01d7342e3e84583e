"""Rank methods over training seeds and tasks, with a paper's tables and figures."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from rbench_jax.cli import command
from rbench_jax.files.printable import printable

if TYPE_CHECKING:
    from rbench_jax.reporting.sheets import Sheet


def _show(sheet: Sheet) -> None:
    from rbench_jax.cli.terminal import table
    from rbench_jax.reporting import formats

    print(printable(formats.heading(sheet)))
    print(printable(formats.caption(sheet)))
    for rows in formats.pages(sheet):
        print(table(rows), end="\n\n")


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    flags = command.Parser("report", __doc__)
    flags.add_argument(
        "sources", nargs="+", metavar="PATH", help="folders to search, globs or result files"
    )
    flags.add_argument(
        "--out",
        type=Path,
        default=Path("rbench_report"),
        metavar="DIR",
        help="default: rbench_report",
    )
    flags.add_argument(
        "--methods",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME[=LABEL]",
        help="show only these methods, in this order, each under its label if it has one",
    )
    given = flags.parse_args(arguments)
    from rbench_jax.reporting.report import Report

    report = Report.of(given.sources, given.methods)
    report.write(given.out)
    for sheet in report.rankings:
        _show(sheet)
    for note in report.notes:
        print(printable(note), end="\n\n")
    for sheet in report.details:
        _show(sheet)
    page = printable(given.out / "report.html")
    print(f"wrote {page}, with .csv, .md and .tex beside it, and tables/ and figures/")
    return 0


if __name__ == "__main__":
    command.run(main)
