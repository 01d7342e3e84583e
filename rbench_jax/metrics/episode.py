"""From the device's summaries to each episode's metrics. A missing value is NaN."""

import numpy as np

from rbench_jax.metrics.tracker import Summary
from rbench_jax.tasks.bystanders import COUNT

Columns = dict[str, np.ndarray]


def _outcome(summary: Summary) -> Columns:
    names, (_, least, most, latest), (_, first_held, at_failure) = (
        summary.names,
        summary.sums,
        summary.predicates,
    )
    health, whole = len(names.health), len(names.conjuncts)
    columns = {}
    if names.goals:
        columns = {
            "success_once": most[:, whole],
            "success_at_end": latest[:, whole],
            "first_success_step": np.where(first_held[:, whole] > 0, first_held[:, whole], np.nan),
        }
    columns |= {
        "fail_once": (least[:, :health] == 0).any(axis=1),
        "fail_at_end": (latest[:, :health] == 0).any(axis=1),
    }
    return columns | {
        f"fail_cause/{name}": at_failure[:, column] == 0 for column, name in enumerate(names.health)
    }


def _goal_progress(summary: Summary) -> Columns:
    count = len(summary.names.conjuncts)
    if not count:
        return {}
    initial, ever, final = (
        values[:, :count].sum(axis=1)
        for values in (summary.predicates.first, summary.sums.most, summary.sums.latest)
    )
    return {
        "num_goal_conjuncts": np.full(len(final), count),
        "num_goal_conjuncts_initial": initial,
        "num_goal_conjuncts_final": final,
        "num_goal_conjuncts_ever": ever,
        "partial_progress": (final - initial) / np.where(initial < count, count - initial, np.nan),
    }


def _with_collisions(columns: Columns, scoring: str) -> Columns:
    """A collision fails the episode, whatever it achieved."""
    count = columns.get(f"stats/{COUNT}/final")
    if count is None or scoring == "off":
        return columns
    successes = {
        name: columns[name] for name in ("success_once", "success_at_end") if name in columns
    }
    spared = {
        f"{name}_ignore_collision": values
        for name, values in successes.items()
        if scoring == "penalize"
    }
    return (
        columns
        | {"collision": count > 0, COUNT: count}
        | spared
        | {name: values * (count == 0) for name, values in successes.items()}
    )


def episode_metrics(
    summary: Summary, steps: np.ndarray, returns: np.ndarray, collision: str
) -> Columns:
    columns = (
        {"return": returns, "episode_len": steps, "reward": returns / steps}
        | _outcome(summary)
        | _goal_progress(summary)
    )
    (total, least, most, latest), (first, first_held, _) = summary.sums, summary.predicates
    mean = total / steps[:, None]
    least, most = (
        np.where(np.isnan(total), np.nan, extreme) for extreme in (least, most)
    )  # one NaN spoils them too
    for column, name in enumerate(summary.names.statistics):
        parts = {"mean": mean, "min": least, "max": most, "final": latest}
        if column < summary.names.predicates:
            parts |= {
                "initial": first,
                "first_true_step": np.where(first_held > 0, first_held, np.nan),
            }
        columns |= {f"stats/{name}/{part}": values[:, column] for part, values in parts.items()}
    return _with_collisions(columns, collision)


class Aggregate:
    """Mean, std, min, max and count of each column, over rows that arrive in chunks, leaving out NaN."""

    def __init__(self, columns: int) -> None:
        self.count, self.mean, self.squares = np.zeros((3, columns))
        self.least, self.most = np.full((2, columns), np.nan)

    def add(self, rows: np.ndarray) -> None:
        count = np.isfinite(rows).sum(axis=0)
        rows = np.where(np.isfinite(rows), rows, np.nan)
        mean = np.nansum(rows, axis=0) / np.maximum(count, 1)
        share, gap = count / np.maximum(self.count + count, 1), mean - self.mean
        self.squares = (
            self.squares + np.nansum((rows - mean) ** 2, axis=0) + gap**2 * self.count * share
        )
        self.count, self.mean = self.count + count, self.mean + gap * share
        self.least, self.most = (
            np.fmin(self.least, np.fmin.reduce(rows)),
            np.fmax(self.most, np.fmax.reduce(rows)),
        )

    def by_name(self, names: list[str]) -> dict[str, dict[str, float | None]]:
        std = np.sqrt(self.squares / np.maximum(self.count, 1))
        rows = np.where(self.count > 0, [self.mean, std, self.least, self.most], None).T.tolist()  # type: ignore[call-overload]
        return {
            name: dict(zip(("mean", "std", "min", "max", "count"), [*row, int(count)], strict=True))
            for name, row, count in zip(names, rows, self.count, strict=True)
        }
