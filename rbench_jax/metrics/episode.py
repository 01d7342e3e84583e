"""From the device's summaries to each episode's metrics. A missing value is NaN."""

import numpy as np

from rbench_jax.metrics.tracker import Names, Predicates, Summary, Sums
from rbench_jax.tasks.bystanders import COUNT
from rbench_jax.tasks.task import SUCCESS_REPORTED

#: By metric, a value for each episode. A quotient is in float64, and a value that the tracker
#: kept is in the tracker's precision.
Columns = dict[str, np.ndarray]


def as_rows(summary: Summary) -> np.ndarray:
    """Each episode's summary as one row."""
    return np.hstack([*summary.sums, *summary.predicates])


def _widths(names: Names) -> list[int]:
    of_sums = [len(names.statistics) for _ in Sums._fields]
    return of_sums + [names.predicates for _ in Predicates._fields]


def row_width(names: Names) -> int:
    """The length of a row of `as_rows`."""
    return sum(_widths(names))


def from_rows(rows: np.ndarray, names: Names) -> Summary:
    """The inverse of `as_rows`, laid out so that each column is contiguous."""
    parts = np.split(np.asfortranarray(rows), np.cumsum(_widths(names))[:-1], axis=1)
    count = len(Sums._fields)
    held = np.stack(parts[count:], axis=1)
    return Summary(Sums(*parts[:count]), held, memory=(), names=names)


def reports_success(summary: Summary) -> np.ndarray:
    """For each episode of a hosted task, whether any step said that it did or did not succeed."""
    return summary.sums.most[:, summary.names.statistics.index(SUCCESS_REPORTED)] > 0


def without_success(summary: Summary) -> Summary:
    """Of a hosted task that turns out to have no notion of success, which is its only predicate."""
    names = summary.names
    kept = [name for name in names.statistics[names.predicates :] if name != SUCCESS_REPORTED]
    columns = list(map(names.statistics.index, kept))
    sums = Sums(*(part[:, columns] for part in summary.sums))
    return Summary(sums, summary.held[..., :0], memory=(), names=Names(tuple(kept), (), ()))


def _first_true_step(summary: Summary) -> np.ndarray:
    first_held = summary.predicates.first_held
    return np.where(first_held > 0, first_held, np.nan)


def _outcome(summary: Summary) -> Columns:
    names = summary.names
    sums = summary.sums
    columns = {}
    if names.goals:
        whole_goal = len(names.conjuncts)
        columns["success_once"] = sums.most[:, whole_goal]
        columns["success_at_end"] = sums.latest[:, whole_goal]
        columns["first_success_step"] = _first_true_step(summary)[:, whole_goal]
    health = slice(len(names.health))
    columns["fail_once"] = (sums.least[:, health] == 0).any(axis=1)
    columns["fail_at_end"] = (sums.latest[:, health] == 0).any(axis=1)
    for position, name in enumerate(names.health):
        columns[f"fail_cause/{name}"] = summary.predicates.at_failure[:, position] == 0
    return columns


def _goal_progress(summary: Summary) -> Columns:
    count = len(summary.names.conjuncts)
    if not count:
        return {}
    initial = summary.predicates.first[:, :count].sum(axis=1)
    final = summary.sums.latest[:, :count].sum(axis=1)
    unmet = np.where(initial < count, count - initial, np.nan)
    return {
        "num_goal_conjuncts": np.full_like(final, count),
        "num_goal_conjuncts_initial": initial,
        "num_goal_conjuncts_final": final,
        "num_goal_conjuncts_ever": summary.sums.most[:, :count].sum(axis=1),
        "partial_progress": np.divide(final - initial, unmet, dtype=float),
    }


def _statistics(summary: Summary, steps: np.ndarray) -> Columns:
    sums = summary.sums
    # The tracker's comparisons may have passed over a NaN, which spoils the extremes too.
    is_spoilt = np.isnan(sums.total)
    of_all = {
        "mean": np.divide(sums.total.T, steps, dtype=float).T,
        "min": np.where(is_spoilt, np.nan, sums.least),
        "max": np.where(is_spoilt, np.nan, sums.most),
        "final": sums.latest,
    }
    of_predicates = of_all | {
        "initial": summary.predicates.first,
        "first_true_step": _first_true_step(summary),
    }
    columns = {}
    for position, name in enumerate(summary.names.statistics):
        parts = of_predicates if position < summary.names.predicates else of_all
        for part, values in parts.items():
            columns[f"stats/{name}/{part}"] = values[:, position]
    return columns


def _with_collisions(columns: Columns, scoring: str) -> Columns:
    """A collision fails the episode, whatever it achieved."""
    count = columns.get(f"stats/{COUNT}/final")
    if count is None or scoring == "off":
        return columns
    scored = columns | {"collision": count > 0, COUNT: count}
    for name in ("success_once", "success_at_end"):
        if name in columns:
            scored[name] = np.where(count == 0, columns[name], 0)
            if scoring == "penalize":
                scored[f"{name}_ignore_collision"] = columns[name]
    return scored


def episode_metrics(
    summary: Summary, steps: np.ndarray, returns: np.ndarray, collision: str
) -> Columns:
    """Every metric of these episodes. `collision` is how a disturbed bystander is scored."""
    columns = {"return": returns, "episode_len": steps, "reward": returns / steps}
    columns |= _outcome(summary)
    columns |= _goal_progress(summary)
    columns |= _statistics(summary, steps)
    return _with_collisions(columns, collision)
