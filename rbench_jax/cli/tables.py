"""Plain-text tables for the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

from wcwidth import wcswidth

from rbench_jax.cli.command import printable
from rbench_jax.protocol.result import Result
from rbench_jax.protocol.rollup import Mean, Table

ROLLUP_TITLES = {"axis": "axis", "channel": "channel", "retention": "condition", "across": "across conditions"}


def table(rows: Sequence[Sequence[object]], left: Sequence[int] = (0,)) -> str:
    """The first row is the heading. Columns in `left` are aligned left, and the others right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(wcswidth, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])

    def padded(column: int, cell: str) -> str:
        room = " " * (widths[column] - wcswidth(cell))
        return cell + room if column in left else room + cell

    return "\n".join("  ".join(map(padded, range(len(row)), row)).rstrip() for row in cells)


def _mean(mean: Mean | None) -> str:
    if mean is None or mean.value is None:
        return "" if mean is None else "incomplete" if mean.diverged else "skipped" if mean.skipped else ""
    return f"{mean.value:.1f}" + "*" * bool(mean.skipped)


def _rollup(title: str, rows: Table) -> str:
    columns = list(dict.fromkeys(column for row in sorted(rows.values(), key=len, reverse=True) for column in row))
    return table(
        [[title, *columns], *([name, *(_mean(row.get(column)) for column in columns)] for name, row in rows.items())]
    )


def _condition_row(name: str, entry: dict[str, Any], keys: Sequence[str]) -> list[str]:
    if "skipped" in entry or entry.get("diverged"):
        state = "skipped" if "skipped" in entry else f"{entry['diverged']}/{entry['n_episodes']} diverged"
        return [name, state, *[""] * (len(keys) - 1)]
    return [name, *(f"{entry[key]:.1f}" for key in keys)]


def describe(result: Result) -> Iterator[str]:
    """A result's heading, conditions and roll-ups, as paragraphs."""
    data = result.data
    yield printable(
        f"{data['method']} on {data['task']['env_id']}: rule {data['checkpoint_rule']}, "
        f"{data['episodes']} episodes from seed "
        f"{data['seed']}, horizon {data['horizon']}, engine {data['engine']}"
        + " (a diagnostic, not a protocol result)"
        * data["diagnostic"]
    )
    columns = {"score": "score"} if result.measure == "score" else {}
    columns |= {
        "return_mean": "return",
        "return_std": "episode sd",
        "cvar": "worst 10%",
        "episode_length_mean": "length",
    }
    yield table(
        [
            ["condition", *columns.values()],
            *(_condition_row(*item, list(columns)) for item in result.conditions.items()),
        ]
    )
    for title, rows in result.rollups.items():
        yield _rollup(ROLLUP_TITLES[title], rows)
    for name, entry in result.conditions.items():
        if "skipped" in entry:
            yield printable(f"* leaves out {name}, which was skipped: {entry['skipped']}")
    if any(entry.get("diverged") for entry in result.conditions.values()):
        yield (
            "Diverged episodes have no valid return: the physics blew up, "
            "a drawn value was impossible or the policy gave NaN."
        )


def timing(result: Result) -> str:
    spent = result.data["timing"]
    return (
        f"compile {spent['compile_seconds']:.1f} s, rollout {spent['rollout_seconds']:.2f} s for "
        f"{spent['env_steps']:,} steps"
    )
