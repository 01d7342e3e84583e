"""The files beside a result that hold its episodes' metrics. They are written in one pass."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import orjson
from arro3.core import RecordBatch

from rbench_jax.files import arrow
from rbench_jax.files.atomic import scratch_file, synced
from rbench_jax.results.aggregates import Aggregates
from rbench_jax.results.episode_records import EpisodeChunk, EpisodeRecord, as_json
from rbench_jax.results.model import FORMAT_VERSION, PRODUCT, Record
from rbench_jax.results.result import EPISODES_FILE, METRICS_FILE, PARQUET_FILE


def _json(value: object) -> bytes:
    """Strict JSON: NaN and infinity become null."""
    return orjson.dumps(value, default=str, option=orjson.OPT_SERIALIZE_NUMPY)


class _Joined:
    """Writes the entries of a JSON list or object, with commas between them."""

    def __init__(self, file: IO[bytes], comma: bytes = b",\n") -> None:
        self._file = file
        self._comma = comma
        self._before_next = b""

    def write(self, entries: Iterable[bytes]) -> None:
        for entry in entries:
            self._file.write(self._before_next)
            self._file.write(entry)
            self._before_next = self._comma


class _ListsByMetric:
    """Metrics come a chunk of episodes at a time, and `per_episode` has them a metric at a time."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._pieces: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def add(self, metrics: list[str], values: np.ndarray) -> None:
        for name, row in zip(metrics, values, strict=True):
            start = self._scratch.seek(0, os.SEEK_END)
            self._pieces[name].append((start, self._scratch.write(_json(row)[1:-1])))

    def write(self, file: IO[bytes]) -> None:
        entries = _Joined(file)
        for name, pieces in self._pieces.items():
            entries.write([_json(name) + b":["])
            _Joined(file, b",").write(self._read(start, size) for start, size in pieces)
            file.write(b"]")

    def _read(self, start: int, size: int) -> bytes:
        self._scratch.seek(start)
        return self._scratch.read(size)


def _write_summary(
    file: IO[bytes],
    record: Record,
    args: Mapping[str, object],
    aggregates: Aggregates,
    per_episode: _ListsByMetric | None,
) -> None:
    """The content of eval_results.json."""
    settled = record.model_dump(
        include={"run", "task", "seed", "episodes", "horizon", "engine"}, exclude_unset=True
    )
    head = {
        "product": PRODUCT,
        "format_version": FORMAT_VERSION,
        "provenance": record.provenance.model_dump(exclude={"grid"}, exclude_unset=True),
        "args": {**args, **settled},
        "num_episodes": sum(entry.n_episodes for entry in record.conditions.values()),
        "elapsed_seconds": record.timing.elapsed_seconds,
    }
    file.write(_json(head).removesuffix(b"}"))
    if per_episode:
        file.write(b',\n"per_episode":{\n')
        per_episode.write(file)
        file.write(b"}")
    file.write(b',\n"metrics":%b,\n"metrics_per_condition":{\n' % _json(aggregates.overall()))
    _Joined(file).write(
        b"%b:%b" % (_json(name), _json(summary)) for name, summary in aggregates.by_condition()
    )
    file.write(b"}}\n")


def write_metric_files(
    paths: Mapping[str, Path],
    record: Record,
    args: Mapping[str, object],
    chunks: Iterable[EpisodeChunk],
) -> None:
    """`paths` gives each file's place, by its name.

    If `EPISODES_FILE` is not among them, no JSON lists the episodes one by one.
    """
    aggregates = Aggregates()
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(synced(path, binary=True)) for name, path in paths.items()
        }
        per_episode = None
        if EPISODES_FILE in files:
            per_episode = _ListsByMetric(stack.enter_context(scratch_file()))
            json_records = _Joined(files[EPISODES_FILE])
            files[EPISODES_FILE].write(b"[\n")

        def batches() -> Iterator[RecordBatch]:
            for chunk in chunks:
                aggregates.add(chunk.conditions, chunk.metrics, chunk.values)
                if per_episode:
                    per_episode.add(chunk.metrics, chunk.values)
                    json_records.write(as_json(chunk.records))
                yield chunk.records
            if all(entry.is_skipped for entry in record.conditions.values()):
                yield arrow.table({"condition": arrow.texts([])})

        arrow.write_parquet(files[PARQUET_FILE], batches())
        if per_episode:
            files[EPISODES_FILE].write(b"\n]\n")
        _write_summary(files[METRICS_FILE], record, args, aggregates, per_episode)


def rewrite_json_records(file: IO[bytes], records: Iterable[EpisodeRecord]) -> None:
    """Write eval_episodes.json from records that were read back."""
    file.write(b"[\n")
    _Joined(file).write(map(_json, records))
    file.write(b"\n]\n")
