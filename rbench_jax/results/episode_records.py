"""One record for each episode. The Parquet file, the JSON file and `Result.episodes` share them."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson
from arro3.core import RecordBatch

from rbench_jax.files import arrow
from rbench_jax.results.aggregates import Aggregates

EpisodeRecord = dict[str, Any]

#: In a batch this column is JSON text, since each shift mode draws under its own keys.
DRAWN_SHIFTS = "drawn_shifts"
_NOT_METRICS = {
    "sim_env_idx",
    "episode_idx_for_sim_env",
    "condition",
    "checkpoint",
    "seed",
    DRAWN_SHIFTS,
    "diverged",
    "step_dt_s",
    "video_path",
    "goal_progress",
    "goal_success_trace",
}
_JSON_ROWS = 128
_AGGREGATED_ROWS = 1024


class EpisodeChunk(NamedTuple):
    """Episodes in the result's order: all of some conditions, or some of one."""

    conditions: list[str]
    metrics: list[str]
    #: Metrics x episodes, with NaN for a missing value.
    values: np.ndarray
    records: RecordBatch


def as_dicts(batch: RecordBatch) -> Iterator[EpisodeRecord]:
    """The records as they read from the JSON file."""
    for record in batch.to_struct_array().to_pylist():
        record[DRAWN_SHIFTS] = orjson.loads(record[DRAWN_SHIFTS])
        yield record


def as_json(batch: RecordBatch) -> Iterator[bytes]:
    """The records as JSON, one to a line. Commas separate them, and must separate the pieces."""
    # That column's text is JSON already, so it is put in afterwards, where a null stands.
    drawn = map(str.encode, batch[DRAWN_SHIFTS].to_pylist())
    nulls = arrow.nullable(np.full(batch.num_rows, np.nan))
    position = batch.column_names.index(DRAWN_SHIFTS)
    batch = arrow.widened(batch.set_column(position, DRAWN_SHIFTS, nulls))
    key = f',"{DRAWN_SHIFTS}":'.encode()
    for first in range(0, batch.num_rows, _JSON_ROWS):
        lines = arrow.json_lines(batch.slice(first, min(_JSON_ROWS, batch.num_rows - first)))
        *starts, end = lines.replace(b"\n", b",\n").split(key + b"null")
        parts = itertools.chain.from_iterable(zip(starts, itertools.repeat(key), drawn))
        yield b"".join([*parts, end.removesuffix(b",\n")])


def with_video(batch: RecordBatch, sim_env: int, episode: int, video: str) -> RecordBatch:
    """The batch, with the path of a video in this episode's record if it has that."""
    in_sim_env = batch["sim_env_idx"].to_numpy() == sim_env
    is_shown = in_sim_env & (batch["episode_idx_for_sim_env"].to_numpy() == episode)
    if not is_shown.any():
        return batch
    paths = list(batch["video_path"].to_pylist())
    paths[is_shown.argmax()] = video
    position = batch.column_names.index("video_path")
    field = batch.field(position)  # pandas and Polars save text as another type
    return batch.set_column(position, field, arrow.texts(paths).cast(field.type))


def aggregated(records: Iterable[EpisodeRecord]) -> Aggregates:
    """The aggregates of records that were read back."""
    aggregates = Aggregates()
    for condition, run in itertools.groupby(records, lambda record: record["condition"]):
        while rows := list(itertools.islice(run, _AGGREGATED_ROWS)):
            metrics = [key for key in rows[0] if key not in _NOT_METRICS]
            values = np.array([[row[name] for row in rows] for name in metrics], float)
            aggregates.add([condition], metrics, values)
    return aggregates
