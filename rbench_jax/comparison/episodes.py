"""A result's episodes as the samples that are compared and judged."""

from collections.abc import Collection, Sequence

import numpy as np

from rbench_jax.errors import InputError, listed, unknown
from rbench_jax.results.result import Result


def unit_of(result: Result) -> str:
    """What `points` are in: the score or, for a task without a score range, the return."""
    return "score" if result.record.task.score else "return"


def why_no_points(result: Result, condition: str) -> str | None:
    """What became of a condition that has no mean, if it has none."""
    entry = result.entries.get(condition)
    if entry is None:
        return "is missing"
    if entry.is_skipped:
        return "was skipped"
    if entry.diverged or not np.isfinite(np.array(entry.returns, float)).all():
        return "had episodes fail" if entry.failures else "diverged"
    if not entry.returns or len(entry.returns) != entry.n_episodes:
        return "lacks its returns"
    return None


def points(result: Result, condition: str) -> np.ndarray:
    """For each seed from the result's first, the mean over the checkpoints that it pools."""
    returns = np.reshape(result[condition]["returns"], (len(result.checkpoints), -1)).mean(axis=0)
    scale = result.record.task.score
    return 100 * (returns - scale.min) / (scale.max - scale.min) if scale else returns


def condition_names(*results: Result) -> list[str]:
    """Those in any of the results' grids, whether or not they have an entry."""
    grids = (result.record.provenance.grid.grid for result in results)
    return list(dict.fromkeys(condition.name for grid in grids for condition in grid))


def without(names: Sequence[str], ignore: Collection[str]) -> list[str]:
    """The conditions that are left when the user's choice among them is left out."""
    ignore = listed("ignore", ignore, str, "conditions' names")
    if absent := set(ignore).difference(names):
        raise InputError(unknown("condition", min(absent), names), "--ignore")
    kept = [name for name in names if name not in ignore]
    if not kept:
        raise InputError("leaves no condition", "--ignore")
    return kept
