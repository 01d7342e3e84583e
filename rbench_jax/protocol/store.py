"""Result files on disk: never half written, and never replaced by a result that measures something else."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock

from rbench_jax.errors import InputError, located
from rbench_jax.files.atomic import replacing
from rbench_jax.protocol.episodes import EpisodeTable
from rbench_jax.protocol.metric_files import write_metric_files
from rbench_jax.protocol.result import METRICS_FILE, PRODUCT, Result


def _subject_and_protocol(data: dict[str, Any]) -> dict[str, Any]:
    provenance = data["provenance"]
    return {
        "task": {key: value for key, value in data.get("task", {}).items() if key != "name"},
        "policy": provenance.get("checkpoint_digests"),
        "checkpoint rule": data.get("checkpoint_rule"),
        **{key: data.get(key) for key in ("seed", "episodes", "horizon")},
        "grid": provenance.get("grid_digest"),
        # A built-in model's digest changes with MuJoCo's version, which is no reason to refuse.
        "model or task code": provenance.get("model_digests") if provenance.get("own_model") else None,
        "setting of --attack-recurrent": provenance.get("attack_recurrent"),
    }


def _how_scored(data: dict[str, Any]) -> list[Any]:
    keys = ("version", "mujoco", "jax", "gymnasium", "precision", "model_digests", "tracking")
    return [
        data.get("engine"),
        data.get("method"),
        data.get("train_seed"),
        *(data["provenance"].get(key) for key in keys),
    ]


def _readable(path: Path) -> Result | None:
    try:
        return Result.load(path)
    except InputError:
        return None


def _existing(path: Path, header: dict[str, Any]) -> Result | None:
    """The result at `path`, which must be one that `header` may replace."""
    if not path.exists():
        return None
    stored = _readable(path)
    if stored is None or not stored.provenance:
        problem = "a result that rbench-jax did not write" if stored else "a file that this release did not write"
    else:
        old, new = _subject_and_protocol(stored.data), _subject_and_protocol(header)
        shown = ("checkpoint rule", "seed", "episodes", "horizon")
        changes = [
            f"{key} ({old[key]}, now {new[key]})" if key in shown else key for key in new if old[key] != new[key]
        ]
        if not changes:
            return stored
        problem = f"a result that differs in {', '.join(changes)}"
    raise InputError(f"already holds {problem}. Choose another --out, or pass --overwrite to replace it", str(path))


def check_destination(path: Path, header: dict[str, Any], overwrite: bool) -> Result | None:
    """Refuse what `save` would refuse. Returns the stored result if scoring again would only repeat it."""
    with located(path.parent):
        if path.is_dir():
            raise InputError("is a folder. Choose another --out", str(path))
        nearest = next(folder for folder in path.resolve().parents if folder.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise InputError(f"cannot be written to ({error.strerror}). Choose another --out") from None
    if overwrite:
        return None
    stored, metrics = _existing(path, header), path.with_suffix("") / METRICS_FILE
    with located(metrics.parent):
        if metrics.parent.is_file() or (metrics.exists() and not _is_ours(metrics)):
            raise InputError("is where the episode metrics go, but holds something else. Choose another --out")
    complete = stored and metrics.exists() and metrics.stat().st_mtime_ns >= path.stat().st_mtime_ns
    return stored if stored and complete and _how_scored(stored.data) == _how_scored(header) else None


def _is_ours(metrics: Path) -> bool:
    with metrics.open("rb") as file:
        return PRODUCT.encode() in file.read(32)


def save(path: Path, data: dict[str, Any], table: EpisodeTable) -> None:
    with located(path.parent), FileLock(path.with_name(".lock")):
        try:
            stored = _readable(path) if table.job.options.overwrite else _existing(path, data)
        except InputError as error:  # another process wrote it during the rollout; keep both
            with tempfile.NamedTemporaryFile(
                dir=path.parent, prefix=f"{path.stem}.", suffix=".json.rejected", delete=False
            ) as spare:
                _write(Path(spare.name), data)
            raise InputError(f"{error.problem}. The new result is in {spare.name}", *error.places) from None
        # Traces and replays beside the stored result must not outlive the episodes that they show.
        if path.exists() and not (stored and _returns(stored.data) == _returns(data)):
            for stale in ("step_metrics", "replays"):
                shutil.rmtree(path.with_suffix("") / stale, ignore_errors=True)
        _write(path, data)
        write_metric_files(path.with_suffix(""), table, data)


def _returns(data: dict[str, Any]) -> list[Any]:
    return [entry.get("returns") for entry in data["conditions"].values()]


def _write(path: Path, data: dict[str, Any]) -> None:
    with replacing(path) as file:
        json.dump(data, file, indent=1, allow_nan=False)
        file.write("\n")
