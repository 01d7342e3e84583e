"""Pool result files over training seeds into tables, figures and an HTML page."""

from pathlib import Path

from rbench_jax.cli import command
from rbench_jax.files.printable import printable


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
    given = flags.parse_args(arguments)
    from rbench_jax.cli.terminal import table
    from rbench_jax.reporting import formats
    from rbench_jax.reporting.report import Report

    report = Report.of(given.sources)
    report.write(given.out)
    for sheet in report.sheets:
        print(printable(formats.heading(sheet)))
        print(printable(formats.caption(sheet)))
        for rows in formats.pages(sheet):
            print(table(rows), end="\n\n")
    for note in report.notes:
        print(printable(note), end="\n\n")
    page = printable(given.out / "report.html")
    print(f"wrote {page}, with .csv, .md and .tex beside it and the figures in figures/")
    return 0


if __name__ == "__main__":
    command.run(main)
