"""Pool result files over training seeds into tables, figures and an HTML page."""

from pathlib import Path

from rbench_jax.cli import command


def main(arguments: list[str] | None = None) -> int:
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
    from rbench_jax.reporting.formats import terminal
    from rbench_jax.reporting.report import Report

    report = Report.of(given.sources)
    report.write(given.out)
    print(*terminal(report.sheets), *map(command.printable, report.notes), sep="\n\n", end="\n\n")
    print(
        command.printable(
            f"wrote {given.out / 'report.html'}, with .csv, .md and .tex beside it and the figures in figures/"
        )
    )
    return 0


if __name__ == "__main__":
    command.run(main)
