"""eval_results.json, eval_episodes.json and step_metrics/, written in chunks beside a result."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from rbench_jax.evaluation.episodes import EpisodeTable
from rbench_jax.files.atomic import synced
from rbench_jax.metrics.episode import Aggregate
from rbench_jax.metrics.spool import scratch_file
from rbench_jax.results.result import FORMAT_VERSION, PRODUCT, Result

TRACES = "step_metrics"


def _json(value: Any) -> str:
    """Strict JSON: NaN and infinity become null."""
    return orjson.dumps(value, default=str, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _write_joined(file: IO[str], pieces: Iterable[str], separator: str = ",\n") -> None:
    file.writelines(separator + piece if number else piece for number, piece in enumerate(pieces))


def _write_metrics(file: IO[str], table: EpisodeTable, data: dict[str, Any]) -> None:
    head = {
        "product": PRODUCT,
        "format_version": FORMAT_VERSION,
        "provenance": {key: value for key, value in data["provenance"].items() if key != "grid"},
        "args": table.job.options.model_dump(exclude={"statistics", "task"})
        | {key: data[key] for key in ("run", "task", "seed", "episodes", "horizon", "engine")},
        "num_episodes": table.size,
        "elapsed_seconds": Result(data).elapsed_seconds,
    }
    file.write(_json(head)[:-1] + ',\n"per_episode":{\n')
    overall, blocks = Aggregate(len(table.metrics)), []
    with (
        scratch_file() as transposed
    ):  # rows come an episode at a time, and are wanted a metric at a time
        for chunk in table.chunks():
            overall.add(chunk.values)
            blocks.append((transposed.tell(), 8 * len(chunk.numbers)))
            transposed.write(chunk.values.T.tobytes())

        def piece(column: int, start: int, size: int) -> str:
            transposed.seek(start + column * size)
            return _json(np.frombuffer(transposed.read(size)))[1:-1]

        for column, name in enumerate(table.metrics):
            file.write(",\n" * bool(column) + f"{_json(name)}:[")
            _write_joined(file, (piece(column, *block) for block in blocks), ",")
            file.write("]")
    file.write(
        f'}},\n"metrics":{_json(overall.by_name(table.metrics))},\n"metrics_per_condition":{{\n'
    )
    _write_joined(file, (f"{_json(name)}:{_json(own)}" for name, own in table.by_condition()))
    file.write("}}\n")


def write_metrics(path: Path, table: EpisodeTable, data: dict[str, Any]) -> None:
    """Write the content of eval_results.json."""
    with synced(path) as file:
        _write_metrics(file, table, data)


def write_episodes(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """Write the content of eval_episodes.json."""
    with synced(path) as file:
        file.write("[\n")
        _write_joined(file, map(_json, records))
        file.write("\n]\n")


def move_traces(folder: Path, table: EpisodeTable) -> None:
    """Move the step traces, if the job took any, from where they were gathered into `folder`."""
    if table.job.options.save_step_metrics:
        (folder / TRACES).mkdir(exist_ok=True)
        with table.scored.staging as staging:
            for trace in Path(staging).iterdir():
                trace.replace(folder / TRACES / trace.name)
