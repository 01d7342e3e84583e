"""Whether a policy passes. It fails where it is surely too low, and where nothing is known."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from rbench_jax.comparison.episodes import condition_names, points, unit_of, why_no_points, without
from rbench_jax.comparison.intervals import Interval, fewest_episodes, joint_intervals
from rbench_jax.errors import InputError, require_type
from rbench_jax.files.printable import printable
from rbench_jax.results.result import Result


class Measured(NamedTuple):
    """A mean that a gate judges."""

    name: str
    mean: float
    interval: Interval | None
    episodes: int


@dataclass(frozen=True)
class Verdict:
    """What a gate found. It is true only if the policy passed, so it can be asserted."""

    #: What was asked for, in words.
    rule: str
    #: By condition, why it fails.
    failures: dict[str, str]
    #: By condition, a mean that is on the wrong side of the limit, but not surely so.
    doubts: dict[str, str]

    def __bool__(self) -> bool:
        return not self.failures

    @property
    def headline(self) -> str:
        """The outcome, in one line."""
        return f"{'PASSED' if self else 'FAILED'}: {self.rule}"

    @property
    def details(self) -> list[str]:
        """A line for each failure, and then for each doubt."""
        return [f"{name}: {text}" for name, text in (self.failures | self.doubts).items()]

    def __str__(self) -> str:
        return "\n  ".join(map(printable, [self.headline, *self.details]))


def require_episodes(episodes: int, means: int) -> None:
    """A gate that could never fail must not pass."""
    if episodes < fewest_episodes(means):
        raise InputError(
            f"a gate on this grid needs at least {fewest_episodes(means)} episodes of each "
            f"condition to be sure of anything, but has {episodes}. Score with more --episodes"
        )


def judge(
    rule: str, quantity: str, limit: float, means: Sequence[Measured], lacking: dict[str, str]
) -> Verdict:
    """Fail the means that are surely under `limit`, and the conditions that are `lacking` one."""
    if not math.isfinite(limit):
        raise InputError(f"a gate's limit should be a finite number, but is {limit}")
    failures = {
        name: f"{reason}, so it cannot pass. Leave it out with --ignore if that is expected"
        for name, reason in lacking.items()
    }
    doubts = {}
    for name, mean, interval, episodes in sorted(means, key=lambda measured: measured.mean):
        require_episodes(episodes, len(means))
        assert interval
        found = f"{quantity} is {mean:.1f} [{interval.low:.1f}, {interval.high:.1f}]"
        if interval.high < limit:
            failures[name] = found
        elif mean < limit:
            doubts[name] = f"{found}, which may be chance. More episodes would tell"
    return Verdict(rule, failures, doubts)


def judge_scores(result: Result, names: Sequence[str], score: float) -> Verdict:
    """`fail_under`, for these conditions."""
    require_type("score", score, Real, "a number")
    lacking = {name: reason for name in names if (reason := why_no_points(result, name))}
    samples = {name: points(result, name) for name in names if name not in lacking}
    intervals = joint_intervals(list(samples.values()))
    means = [
        Measured(name, float(sample.mean()), interval, len(sample))
        for (name, sample), interval in zip(samples.items(), intervals, strict=True)
    ]
    unit = unit_of(result)
    return judge(f"no {unit} may be surely under {score:g}", f"the {unit}", score, means, lacking)


def fail_under(result: Result, score: float, ignore: Collection[str] = ()) -> Verdict:
    """Fail the conditions that surely score under `score`, and those that have no score."""
    require_type("result", result, Result, "a Result")
    return judge_scores(result, without(condition_names(result), ignore), score)
