"""A result as flat tables: a row for each condition, episode or step."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rbench_jax.errors import InputError, unknown
from rbench_jax.results.model import LABELS

if TYPE_CHECKING:
    import pandas

    from rbench_jax.results.result import Result

_STATISTICS = (
    "score",
    "return_mean",
    "return_std",
    "return_min",
    "cvar",
    "episode_length_mean",
    "fall_rate",
    "success_rate",
    "collision_rate",
    "n_episodes",
    "diverged",
    "skipped",
)
CONDITION_COLUMNS = ("condition", *LABELS, *_STATISTICS)


def condition_rows(result: Result) -> Iterator[dict[str, object]]:
    """Each condition's `CONDITION_COLUMNS`, with None for what it lacks."""
    for name, labels in result.labels.items():
        entry = result.entries[name]
        yield {
            "condition": name,
            **{label: labels.get(label) for label in LABELS},
            **{key: getattr(entry, key) for key in _STATISTICS},
        }


def trace_name(number: int, seeds: int) -> str:
    """The file of an episode's steps. Episodes are numbered by condition, checkpoint and seed."""
    sim_env, episode = divmod(number, seeds)
    return f"env{sim_env}_episode_{episode:04d}.csv"


def read_trace(path: Path) -> dict[str, np.ndarray]:
    """Each column of an episode's steps, with NaN for a missing value."""
    with path.open(encoding="utf-8", newline="") as file:
        names, *rows = csv.reader(file)
    values = np.array([[cell or "nan" for cell in row] for row in rows], float)
    columns = dict(zip(names, values.reshape(-1, len(names)).T, strict=True))
    return columns | {"step": columns["step"].astype(int)}


def data_frame(result: Result, rows: str) -> pandas.DataFrame:
    """See `Result.to_pandas`."""
    import pandas

    if rows == "conditions":
        frame = pandas.DataFrame(condition_rows(result))
        # The measure stays even if every episode diverged.
        unused = [name for name in frame if name != result.measure and frame[name].isna().all()]
        return frame.drop(columns=unused)
    if rows == "episodes":
        return pandas.DataFrame(result.episodes())
    if rows != "steps":
        raise InputError(unknown("kind of row", rows, ("conditions", "episodes", "steps")))
    traces = [
        pandas.DataFrame({"condition": name, "episode": episode, **read_trace(path)})
        for (name, episode), path in result.trace_files.items()
    ]
    if not traces:
        raise InputError("this result has no step traces. Score it with save_step_metrics=True")
    return pandas.concat(traces, ignore_index=True)
