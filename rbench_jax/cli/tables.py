"""Plain-text tables for the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

from wcwidth import wcswidth

from rbench_jax.cli.command import printable
from rbench_jax.physics.doubt import EXPLANATIONS
from rbench_jax.results.result import Result
from rbench_jax.results.rollup import Mean, Table

_LISTED_CONDITIONS = 8
ROLLUP_TITLES = {
    "axis": "axis",
    "channel": "channel",
    "retention": "condition",
    "across": "across conditions",
}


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
        return (
            ""
            if mean is None
            else "incomplete"
            if mean.diverged
            else "skipped"
            if mean.skipped
            else ""
        )
    return f"{mean.value:.1f}" + "*" * bool(mean.skipped)


def _rollup(title: str, rows: Table) -> str:
    columns = list(
        dict.fromkeys(
            column for row in sorted(rows.values(), key=len, reverse=True) for column in row
        )
    )
    return table(
        [
            [title, *columns],
            *(
                [name, *(_mean(row.get(column)) for column in columns)]
                for name, row in rows.items()
            ),
        ]
    )


def _falls(entry: dict[str, Any]) -> str:
    causes = ", ".join(
        f"{name} {share:.0%}" for name, share in entry.get("fall_causes", {}).items() if share
    )
    return (
        f"{entry['fall_rate']:4.0%}" + f" ({causes})" * bool(causes) if "fall_rate" in entry else ""
    )


def _conditions(result: Result) -> str:
    numbers = {"score": "score"} if result.measure == "score" else {}
    numbers |= {
        "return_mean": "return",
        "return_std": "episode sd",
        "cvar": "worst 10%",
        "episode_length_mean": "length",
    }
    shares = {"success_rate": "succeeded", "collision_rate": "collided", "fall_rate": "fell"}
    shares = {
        key: title
        for key, title in shares.items()
        if any(key in entry for entry in result.conditions.values())
    }
    rows = [["condition", *numbers.values(), *shares.values()]]
    for name, entry in result.conditions.items():
        if "skipped" in entry or entry.get("diverged"):
            state = (
                "skipped"
                if "skipped" in entry
                else f"{entry['diverged']}/{entry['n_episodes']} diverged"
            )
            rows.append([name, state, *[""] * (len(rows[0]) - 2)])
        else:
            own = {key: f"{entry[key]:.0%}" if key in entry else "" for key in shares} | {
                "fall_rate": _falls(entry)
            }
            rows.append(
                [name, *(f"{entry[key]:.1f}" for key in numbers), *(own[key] for key in shares)]
            )
    return table(rows, (0, len(rows[0]) - 1) if "fall_rate" in shares else (0,))


def _verification(result: Result) -> str:
    def number(value: float | None) -> str:
        return "" if value is None else f"{value:.1f}"

    verdicts = {True: "agree", False: "DIFFER", None: "cannot tell"}
    rows = (
        [
            name,
            number(result[name]["return_mean"]),
            number(entry["return_mean"]),
            number(entry["t"]),
            verdicts[entry["agrees"]],
        ]
        for name, entry in result.data["verification"]["conditions"].items()
    )
    return table(
        [
            [
                "verification",
                f"return on {result.data['engine']}",
                "on C MuJoCo",
                "t",
                "within sampling error",
            ],
            *rows,
        ]
    )


def disagreements(result: Result) -> Iterator[str]:
    for name, entry in result.data.get("verification", {}).get("conditions", {}).items():
        if entry["agrees"] is False:
            problem = (
                "diverged on only one of the two engines"
                if "diverged" in entry
                else "differs from C MuJoCo by more than sampling error"
            )
            yield f"{result.path}: {name!r} {problem}. Use --engine mujoco"


def fallbacks(result: Result) -> Iterator[str]:
    """A line for each reason why episodes were played on C MuJoCo in place of the result's engine."""
    for reason, explanation in EXPLANATIONS.items():
        counts = {
            name: len(episodes)
            for name, entry in result.conditions.items()
            if (episodes := entry.get("played_on_mujoco", {}).get(reason))
        }
        if counts:
            listed = [f"{name} ({count})" for name, count in counts.items()]
            if len(listed) > _LISTED_CONDITIONS:
                listed[_LISTED_CONDITIONS:] = [
                    f"and {len(listed) - _LISTED_CONDITIONS} more conditions"
                ]
            yield printable(
                f"Episodes played on C MuJoCo in float64, because {explanation}: {', '.join(listed)}."
            )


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
    yield _conditions(result)
    for title, rows in result.rollups.items():
        yield _rollup(ROLLUP_TITLES[title], rows)
    if "verification" in data:
        yield _verification(result)
    for name, entry in result.conditions.items():
        if "skipped" in entry:
            yield printable(f"* leaves out {name}, which was skipped: {entry['skipped']}")
    yield from fallbacks(result)
    if any(entry.get("diverged") for entry in result.conditions.values()):
        yield (
            "Diverged episodes have no valid return: the physics blew up, "
            "a drawn value was impossible or the policy gave NaN."
        )


def timing(result: Result) -> str:
    spent = result.data["timing"]
    line = (
        f"compile {spent['compile_seconds']:.1f} s, rollout {spent['rollout_seconds']:.2f} s for "
        f"{spent['env_steps']:,} steps"
    )
    on_mujoco = sum(
        len(episodes)
        for entry in result.conditions.values()
        for episodes in entry.get("played_on_mujoco", {}).values()
    )
    return f"{line}; {on_mujoco:,} episodes played on C MuJoCo" if on_mujoco else line
