"""An explanation in words: the answer first, and then its tables."""

import textwrap
from collections.abc import Iterator

from rbench_jax.cli.terminal import table
from rbench_jax.explanation.data import Approach, Bound, Ending, ExplanationData, Parting
from rbench_jax.explanation.parting import APART, earliest, largest
from rbench_jax.files.printable import printable
from rbench_jax.playback.trace import LASTED

_LISTED_STATISTICS = 5
_WIDTH = 100
#: Nominal episodes have little room once they go this share of the way from their mean to a bound.
_NEAR = 0.75


def _number(value: float | None) -> str:
    """To three digits, without an exponent on large numbers."""
    if value is None:
        return "none"
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _how_they_end(ending: Ending, data: ExplanationData) -> str:
    counts = ending["episodes"]
    times = ending["times"]
    text = f"{counts['shifted']} of {data['episodes']} episodes {ending['ending']}"
    if times and ending["ending"] != LASTED:
        first, last = _number(times["first"]), _number(times["last"])
        when = f"at {first}" if first == last else f"between {first} and {last}"
        text += f" {when} {data['time_unit']}"
    return f"{text}, against {counts['nominal'] or 'none'} without the shift."


def _room(bound: Bound, nominal: Approach) -> str:
    quantity = bound["quantity"]
    limit = f"{nominal['bound']:g}"
    if nominal["falls"]:
        return f"Even without the shift, {quantity} passes its limit of {limit}."
    reach = f"{_number(nominal['closest'])}, against a limit of {limit}"
    if nominal["share_used"] > _NEAR:
        return f"There is little room to begin with: nominal {quantity} already reaches {reach}."
    return f"Nominal {quantity} reaches only {reach}."


def _added(ending: Ending) -> int:
    return ending["episodes"]["shifted"] - ending["episodes"]["nominal"]


def summary(data: ExplanationData) -> list[str]:
    """The answer, in a few lines."""
    shifted, nominal = (
        "undefined" if score is None else f"{score:.1f}"
        for score in (data["score"]["shifted"], data["score"]["nominal"])
    )
    # The ending that the shift adds the most episodes to, or else the commonest.
    main, *others = sorted(data["endings"], key=_added, reverse=True)
    also = [
        f"{each['episodes']['shifted']} {each['ending']}" for each in others if _added(each) > 0
    ]
    lines = [
        f"{data['method']} under {data['condition']}: {data['measure']} {shifted}, "
        f"against {nominal} without the shift.",
        _how_they_end(main, data) + (f" Another {' and '.join(also)}." if also else ""),
    ]
    fatal = (bound for bound in data["bounds"] if bound["shifted"]["falls"])
    cause = next((bound for bound in fatal if bound["predicate"] in main["causes"]), None)
    if cause and cause["nominal"]:
        lines.append(_room(cause, cause["nominal"]))
    return lines


def _earnings(data: ExplanationData) -> Iterator[str]:
    """Whether the return is lost to shorter episodes, or to less reward in each step."""
    reward = data["reward_per_step"]
    length = data["length"]
    if None not in reward.values():
        yield (
            f"An episode earns {_number(reward['shifted'])} per step for "
            f"{_number(length['shifted'])} steps, against {_number(reward['nominal'])} for "
            f"{_number(length['nominal'])}."
        )


def _endings(data: ExplanationData) -> list[list[str]]:
    unit = data["time_unit"]
    rows = [["ending", "shifted", "nominal", f"first ({unit})", "median", "last"]]
    for ending in data["endings"]:
        counts = ending["episodes"]
        times = ending["times"]
        when = [times["first"], times["median"], times["last"]] if times else []
        rows.append([ending["ending"], str(counts["shifted"]), str(counts["nominal"])])
        rows[-1] += map(_number, when)
    return rows


def _bounds(bounds: list[Bound]) -> list[list[str]]:
    def cells(approach: Approach | None) -> list[str]:
        return [_number(approach["closest"]), _number(approach["margin"])] if approach else ["", ""]

    rows = [["health limit", "nominal: closest", "margin", "shifted: closest", "margin", "falls"]]
    for bound in bounds:
        shifted = bound["shifted"]
        sign = ">" if bound["side"] == "low" else "<"
        name = f"{bound['quantity']} {sign} {shifted['bound']:g}"
        rows.append([name, *cells(bound["nominal"]), *cells(shifted), str(shifted["falls"])])
    return rows


def _statistics(title: str, statistics: list[Parting], unit: str) -> list[list[str]]:
    rows = [[title, f"parts at ({unit})", "distance (sd)", "nominal", "shifted"]]
    for each in statistics:
        parts_at = "never" if each["parts_at"] is None else _number(each["parts_at"])
        mean = each["mean"]
        std = each["std"]
        nominal = f"{_number(mean['nominal'])} ± {_number(std['nominal'])}"
        shifted = f"{_number(mean['shifted'])} ± {_number(std['shifted'])}"
        rows.append([each["statistic"], parts_at, f"{each['distance']:.2f}", nominal, shifted])
    return rows


def _notes(data: ExplanationData) -> Iterator[str]:
    if data["episodes"] < data["scored_episodes"]:
        yield f"These are {data['episodes']} of the condition's {data['scored_episodes']} episodes."
    if largest(data["statistics"], 1):
        yield (
            "Each episode is compared with the nominal one of its seed until either falls or ends. "
            f"A statistic parts when the two are {APART} sd apart, and its distance is between "
            "their distributions. The last two columns give its mean ± sd."
        )
    else:
        yield "No statistic differs from the nominal episodes'."


def describe(data: ExplanationData) -> str:
    """All that the command prints."""
    statistics = data["statistics"]
    unit = data["time_unit"]
    tables = [
        _endings(data),
        _bounds(data["bounds"]),
        _statistics("parts first", earliest(statistics, _LISTED_STATISTICS), unit),
        _statistics("differs most", largest(statistics, _LISTED_STATISTICS), unit),
    ]
    answer = "\n".join(map(printable, [*summary(data), *_earnings(data)]))
    notes = textwrap.fill(" ".join(_notes(data)), _WIDTH)
    return "\n\n".join([answer, *(table(rows) for rows in tables if len(rows) > 1), notes])
