"""How one policy differs from another, condition by condition."""

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from rbench_jax.comparison import gate
from rbench_jax.comparison.episodes import condition_names, unit_of, why_no_points, without
from rbench_jax.comparison.intervals import (
    CONFIDENCE,
    Interval,
    fewest_episodes,
    joint_intervals,
)
from rbench_jax.comparison.pairing import cautions, label_of, paired_points, require_comparable
from rbench_jax.errors import InputError, require_type
from rbench_jax.files.printable import printable
from rbench_jax.reporting.cells import with_meaning
from rbench_jax.reporting.formats import markdown_table, markdown_text
from rbench_jax.results.result import Result

#: The name of the row for the mean of the shifted conditions.
OVERALL = "(all shifted)"
_NOT_METHODS = (
    "This compares two policies, not two methods: another training seed may give another answer. "
    "To compare methods, report several seeds of each."
)


class Difference(NamedTuple):
    """Two policies' means over the seeds that both played."""

    a: float
    b: float
    #: Of the `change`. None if the episodes are too few.
    interval: Interval | None
    episodes: int

    @property
    def change(self) -> float:
        """B minus A."""
        return self.b - self.a

    @property
    def finding(self) -> str:
        """B is "worse" or "better" if the interval leaves out 0, and otherwise "unclear"."""
        if self.interval and self.interval.high < 0:
            return "worse"
        if self.interval and self.interval.low > 0:
            return "better"
        return "unclear"


def differences_of(pairs: dict[str, np.ndarray]) -> dict[str, Difference]:
    """From each condition's points, as policies x seeds. The worst change comes first."""
    intervals = joint_intervals([b - a for a, b in pairs.values()])
    found = {
        name: Difference(float(a.mean()), float(b.mean()), interval, len(a))
        for (name, (a, b)), interval in zip(pairs.items(), intervals, strict=True)
    }
    return dict(sorted(found.items(), key=lambda item: item[1].change))


def _overall(pairs: dict[str, np.ndarray], nominal: str | None) -> dict[str, np.ndarray]:
    """The mean of the shifted conditions, seed by seed. It shows a small drop that they share."""
    shifted = [pair for name, pair in pairs.items() if name != nominal]
    if len(shifted) < 2 or OVERALL in pairs:
        return {}
    seeds = min(pair.shape[1] for pair in shifted)
    return {OVERALL: np.mean([pair[:, :seeds] for pair in shifted], axis=0)}


def _interval_text(interval: Interval | None) -> str:
    return f"[{interval.low:+z.1f}, {interval.high:+z.1f}]" if interval else ""


@dataclass(frozen=True)
class Comparison:
    """Policy B against policy A. It prints as its table."""

    a: Result
    b: Result
    #: By condition and for `OVERALL`, worst first.
    differences: dict[str, Difference]
    #: By condition, why it has no difference.
    lacking: dict[str, str]
    ignored: tuple[str, ...]

    @classmethod
    def of(cls, a: Result, b: Result, ignore: Collection[str] = ()) -> Comparison:
        """Pair the episodes of two results. Raises `InputError` if they cannot be compared."""
        require_comparable(a, b)
        pairs = {}
        lacking = {}
        for name in without(condition_names(a, b), ignore):
            reasons = {"A": why_no_points(a, name), "B": why_no_points(b, name)}
            if found := [f"{reason} in {side}" for side, reason in reasons.items() if reason]:
                lacking[name] = " and ".join(found)
            else:
                pairs[name] = paired_points(a, b, name)
        # A mean without the conditions that broke B would flatter it.
        overall = {} if lacking else _overall(pairs, a.nominal)
        return cls(a, b, differences_of(pairs | overall), lacking, tuple(ignore))

    def fail_on_drop(self, points: float) -> gate.Verdict:
        """Fail where B is surely more than `points` under A, and where there is no difference."""
        require_type("points", points, Real, "a number")
        if points < 0:
            raise InputError(f"a drop is counted from 0 upwards. Give {-points:g}, not {points:g}")
        changes = [
            gate.Measured(name, found.change, found.interval, found.episodes)
            for name, found in self.differences.items()
        ]
        rule = f"no {unit_of(self.a)} may surely drop by more than {points:g}"
        return gate.judge(rule, "the change", -points, changes, self.lacking)

    def fail_under(self, score: float) -> gate.Verdict:
        """Fail where B surely scores under `score`, and where it has no score."""
        names = without(condition_names(self.a, self.b), self.ignored)
        return gate.judge_scores(self.b, names, score)

    @property
    def warnings(self) -> list[str]:
        """What the reader should know before trusting the differences."""
        return list(cautions(self.a, self.b))

    @property
    def summary(self) -> str:
        """The answer, in a sentence or two."""
        findings = [found.finding for name, found in self.differences.items() if name != OVERALL]
        text = (
            f"B is surely worse than A in {findings.count('worse')} of "
            f"{len(findings) + len(self.lacking)} conditions, and surely better in "
            f"{findings.count('better')}."
        )
        if findings and not any(found.interval for found in self.differences.values()):
            text = "The episodes are too few to be sure of any difference."
        if self.lacking:
            text += f" Conditions that could not be compared: {len(self.lacking)}."
        if overall := self.differences.get(OVERALL):
            change = f"{overall.change:+z.1f} {_interval_text(overall.interval)}".strip()
            text += f" The mean {unit_of(self.a)} under shift changes by {change}."
        return text

    def _heading(self) -> list[str]:
        record = self.a.record
        return [
            f"A: {label_of(self.a)}",
            f"B: {label_of(self.b)}",
            f"{unit_of(self.a).capitalize()}s on {record.task.env_id}, "
            f"grid {record.provenance.grid.name}",
        ]

    def _rows(self) -> list[list[str]]:
        rows = [["condition", "A", "B", "B - A", f"{CONFIDENCE:.0%} interval", "episodes", "B is"]]
        rows += (
            [with_meaning(name), "", "", "", "", "", reason]
            for name, reason in self.lacking.items()
        )
        for name, found in sorted(self.differences.items(), key=lambda item: item[0] == OVERALL):
            means = [f"{found.a:z.1f}", f"{found.b:z.1f}", f"{found.change:+z.1f}"]
            interval = _interval_text(found.interval)
            rows.append([with_meaning(name), *means, interval, str(found.episodes), found.finding])
        return rows

    def _notes(self) -> list[str]:
        if all(found.interval for found in self.differences.values()):
            notes = ["Episodes are paired by seed, and the intervals hold for all rows together."]
        else:
            needed = fewest_episodes(len(self.differences))
            notes = [f"Intervals on this grid need at least {needed} episodes that both played."]
        if self.ignored:
            notes.append(f"Left out on request: {', '.join(self.ignored)}.")
        return [*notes, _NOT_METHODS]

    def __str__(self) -> str:
        from rbench_jax.cli.terminal import table

        heading = "\n".join(map(printable, self._heading()))
        notes = "\n".join(map(printable, self._notes()))
        return "\n\n".join(
            [heading, self.summary, table(self._rows(), left=(0, 6), plain=True), notes]
        )

    __repr__ = __str__

    def to_markdown(self, *verdicts: gate.Verdict) -> str:
        """For a pull request, with the outcome of these gates first."""
        paragraphs = []
        for verdict in verdicts:
            paragraphs += [f"**{markdown_text(verdict.headline)}**\n", _bullets(verdict.details)]
        paragraphs += [
            markdown_text(self.summary) + "\n",
            _bullets([*self._heading(), *(f"Warning: {warning}" for warning in self.warnings)]),
            markdown_table(self._rows()),
            markdown_text(" ".join(self._notes())) + "\n",
        ]
        return "\n".join(filter(None, paragraphs))

    def _repr_markdown_(self) -> str:
        return self.to_markdown()


def _bullets(lines: list[str]) -> str:
    return "".join(f"- {markdown_text(line)}\n" for line in lines)
