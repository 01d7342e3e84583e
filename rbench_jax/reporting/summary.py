"""One result as tables and remarks, for the terminal and for notebooks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rbench_jax.files.printable import printable
from rbench_jax.physics.doubt import EXPLANATIONS
from rbench_jax.reporting.cells import columns_of, fall_text, with_meaning
from rbench_jax.results.model import ConditionEntry, Record, Verification
from rbench_jax.results.result import Result
from rbench_jax.results.rollup import Mean, Table

_LISTED_CONDITIONS = 8
_ROLLUP_TITLES = {
    "axis": "axis",
    "channel": "channel",
    "retention": "condition",
    "across": "across conditions",
}
_AGREEMENT = {True: "agree", False: "DIFFER", None: "cannot tell"}


class Listing(NamedTuple):
    """A table whose first row is its heading."""

    rows: list[list[str]]
    #: The columns that are aligned left.
    left: Sequence[int] = (0,)


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def _mean(mean: Mean) -> str:
    if mean.value is not None:
        return f"{mean.value:.1f}*" if mean.skipped else f"{mean.value:.1f}"
    if mean.diverged:
        return "incomplete"
    return "skipped" if mean.skipped else ""


def _rollup(title: str, rows: Table) -> Listing:
    columns = columns_of(rows.values())
    body = [
        [with_meaning(name), *(_mean(row[column]) if column in row else "" for column in columns)]
        for name, row in rows.items()
    ]
    return Listing([[title, *columns], *body])


def _shares(entry: ConditionEntry) -> dict[str, str]:
    """By column, for the outcomes that the task defines."""
    cells = {}
    if entry.success_rate is not None:
        cells["succeeded"] = f"{entry.success_rate:.0%}"
    if entry.collision_rate is not None:
        cells["collided"] = f"{entry.collision_rate:.0%}"
    if entry.fall_rate is not None:
        cells["fell"] = fall_text(entry.fall_rate, entry.fall_causes, width=4)
    return cells


def _condition_cells(entry: ConditionEntry, first_column: str) -> dict[str, str]:
    if entry.is_skipped:
        return {first_column: "skipped"}
    if entry.diverged:
        ending = "failed" if entry.failures else "diverged"
        return {first_column: f"{entry.diverged}/{entry.n_episodes} {ending}"}
    return {
        "score": _number(entry.score),
        "standard error": f"{entry.standard_error or 0:.2f}",
        "episodes": str(entry.n_episodes),
        "return": _number(entry.return_mean),
        "episode sd": _number(entry.return_std),
        "worst 10%": _number(entry.cvar),
        "length": _number(entry.episode_length_mean),
        **_shares(entry),
    }


def _conditions(result: Result) -> Listing:
    columns = ["return", "episode sd", "worst 10%", "length"]
    if result.measure == "score":
        columns.insert(0, "score")
    if any(entry.has("standard_error") for entry in result.entries.values()):
        columns[1:1] = ["standard error", "episodes"]
    rows = {name: _condition_cells(entry, columns[0]) for name, entry in result.entries.items()}
    for outcome in ("succeeded", "collided", "fell"):
        if any(outcome in cells for cells in rows.values()):
            columns.append(outcome)
    heading = ["condition", *columns]
    body = [
        [with_meaning(name), *(cells.get(column, "") for column in columns)]
        for name, cells in rows.items()
    ]
    left = [place for place, title in enumerate(heading) if title in ("condition", "fell")]
    return Listing([heading, *body], left)


def _verification(result: Result, verification: Verification) -> Listing:
    ours = f"return on {result.record.engine}"
    heading = ["verification", ours, "on C MuJoCo", "t", "within sampling error"]
    body = [
        [
            name,
            _number(result.entries[name].return_mean),
            _number(comparison.return_mean),
            _number(comparison.t),
            _AGREEMENT[comparison.agrees],
        ]
        for name, comparison in verification.conditions.items()
    ]
    return Listing([heading, *body])


def _fallbacks(result: Result) -> Iterator[str]:
    """A line for each reason why episodes were played on C MuJoCo, and not the result's engine."""
    for reason, explanation in EXPLANATIONS.items():
        listed = [
            f"{name} ({len(episodes)})"
            for name, entry in result.entries.items()
            if (episodes := entry.played_on_mujoco.get(reason))
        ]
        unlisted = len(listed) - _LISTED_CONDITIONS
        if unlisted > 0:
            listed[_LISTED_CONDITIONS:] = [f"and {unlisted} more conditions"]
        if listed:
            yield printable(
                f"Episodes played on C MuJoCo in float64, because {explanation}: "
                f"{', '.join(listed)}."
            )


def heading(result: Result) -> str:
    """What was scored, and how."""
    record = result.content
    if not isinstance(record, Record):
        return printable(record.run or result.path or "result")
    episodes = f"{record.episodes} or more" if record.until_se else record.episodes
    text = (
        f"{record.method} on {record.task.env_id}: rule {record.checkpoint_rule}, "
        f"{episodes} episodes from seed {record.seed}, horizon {record.horizon}, "
        f"engine {record.engine}"
    )
    if record.diagnostic:
        text += " (a diagnostic, not a protocol result)"
    return printable(text)


def paragraphs(result: Result) -> Iterator[str | Listing]:
    """A result's heading, conditions and roll-ups, then remarks on what they lack."""
    yield heading(result)
    yield _conditions(result)
    for title, rows in result.rollups.items():
        yield _rollup(_ROLLUP_TITLES[title], rows)
    if isinstance(result.content, Record) and result.content.verification:
        yield _verification(result, result.content.verification)
    for name, entry in result.entries.items():
        if entry.is_skipped:
            yield printable(f"* leaves out {name}, which was skipped: {entry.skipped}")
    yield from _fallbacks(result)
    if any(entry.diverged > len(entry.failures) for entry in result.entries.values()):
        yield (
            "Diverged episodes have no valid return: the physics blew up, "
            "a drawn value was impossible or the policy gave NaN."
        )
