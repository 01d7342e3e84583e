"""Result files on disk: never half written, and never replaced by other numbers unless asked."""

import json
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.episodes import EpisodeTable
from rbench_jax.files.atomic import clear_abandoned, draft_of, locked, synced
from rbench_jax.files.json_stream import stream_json
from rbench_jax.results.metric_files import TRACES, move_traces, write_episodes, write_metrics
from rbench_jax.results.result import EPISODES_FILE, METRICS_FILE, PRODUCT, Result

#: Folders beside a result that show its episodes, and must not outlive them.
_VIEWS = (TRACES, "replays")
_REMEDY = "Choose another --out, or pass --overwrite to replace it"


def _deciding(result: Result) -> dict[str, object]:
    """All that decides a result's numbers."""
    data = result.data
    provenance = result.provenance
    return {
        "task": {key: value for key, value in data.get("task", {}).items() if key != "name"},
        "policy": provenance.get("checkpoint_digests"),
        "checkpoint rule": data.get("checkpoint_rule"),
        **{key: data.get(key) for key in ("seed", "episodes", "horizon")},
        "grid": provenance.get("grid_digest"),
        "model or task code": provenance.get("model_digests"),
        "setting of --attack-recurrent": provenance.get("attack_recurrent"),
        "engine": data.get("engine"),
        "precision": provenance.get("precision"),
        "rbench-jax version": provenance.get("version"),
        "layout": ["before 0.3" if result.predates_run_names else "current"],
        **{f"{name} version": provenance.get(name) for name in ("mujoco", "jax", "gymnasium")},
    }


def _describing(result: Result) -> list[object]:
    """What a result records besides. If only this differs, scoring again loses no number."""
    described = [result.data.get(key) for key in ("run", "method", "train_seed", "diagnostic")]
    return [*described, *(result.provenance.get(key) for key in ("tracking", "named"))]


def _differences(stored: Result, new: Result) -> list[str]:
    before = _deciding(stored)
    differences = []
    for name, value in _deciding(new).items():
        if value != before[name]:
            is_short = isinstance(value, int | str) and name != "grid"
            differences.append(f"{name} ({before[name]}, now {value})" if is_short else name)
    return differences


def _same_episodes(stored: Result, new: Result) -> bool:
    def returns(result: Result) -> list[object]:
        return [(name, entry.get("returns")) for name, entry in result.conditions.items()]

    return not _differences(stored, new) and returns(stored) == returns(new)


def _readable(path: Path) -> Result | None:
    try:
        return Result.load(path)
    except InputError:
        return None


def _has_views(path: Path) -> bool:
    return any(any((path.with_suffix("") / name).glob("*")) for name in _VIEWS)


def _replaceable(path: Path, new: Result) -> Result | None:
    """The result at `path`, which must be one that `new` may replace."""
    if _has_views(path) and not path.exists():
        problem = "holds step traces or replays of a result that is gone"
        raise InputError(f"{problem}. {_REMEDY}", str(path.with_suffix("")))
    if not path.exists():
        return None
    stored = _readable(path)
    if stored is None:
        problem = "a file that this release did not write"
    elif not stored.provenance:
        problem = "a result that rbench-jax did not write"
    elif differences := _differences(stored, new):
        problem = f"a result that differs in {', '.join(differences)}"
    elif "conditions" in new.data and _has_views(path) and not _same_episodes(stored, new):
        problem = "a result with other returns, whose step traces or replays would be lost"
    else:
        return stored
    raise InputError(f"already holds {problem}. {_REMEDY}", str(path))


def _stated(metrics: Path, key: str) -> object:
    try:
        return next(stream_json(metrics, key), None)
    except InputError:
        return None


def _is_complete(stored: Result, folder: Path) -> bool:
    """Whether both metric files are there, and come from the same rollout as the result."""
    elapsed = _stated(folder / METRICS_FILE, "elapsed_seconds")
    return (
        (folder / EPISODES_FILE).exists()
        and isinstance(elapsed, int | float)
        and math.isclose(elapsed, stored.elapsed_seconds)
    )


def check_destination(path: Path, header: dict[str, Any], overwrite: bool) -> Result | None:
    """Refuse what `save` would. Returns the stored result if scoring again would only repeat it."""
    folder = path.with_suffix("")
    with located(path.parent):
        if path.is_dir():
            raise InputError("is a folder. Choose another --out", str(path))
        nearest = next(parent for parent in path.resolve().parents if parent.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise InputError(
                f"cannot be written to ({error.strerror}). Choose another --out"
            ) from None
        clear_abandoned(path.parent, folder)
    if overwrite:
        return None
    new = Result(header)
    stored = _replaceable(path, new)
    metrics = folder / METRICS_FILE
    if folder.is_file() or (metrics.exists() and _stated(metrics, "product") != PRODUCT):
        problem = "is where the episode metrics go, but holds something else"
        raise InputError(f"{problem}. Choose another --out", str(folder))
    if stored and _describing(stored) == _describing(new) and _is_complete(stored, folder):
        return stored
    return None


def save(path: Path, data: dict[str, Any], table: EpisodeTable) -> None:
    """Write a result and its metric files. Whenever this stops, no result lies beside another's."""
    new = Result(data)
    folder = path.with_suffix("")
    with located(path.parent), locked(path.parent, folder):
        try:
            stored = _readable(path) if table.job.options.overwrite else _replaceable(path, new)
        except InputError as error:  # it came to light only during the rollout, so keep both
            with tempfile.NamedTemporaryFile(
                dir=path.parent, prefix=f"{path.stem}.", suffix=".json.rejected", delete=False
            ) as spare:
                _write(Path(spare.name), data)
            raise InputError(
                f"{error.problem}. The new result is in {spare.name}", *error.places
            ) from None
        with (
            draft_of(path) as result,
            draft_of(folder / EPISODES_FILE) as episodes,
            draft_of(folder / METRICS_FILE) as metrics,
        ):
            # All is written before anything is removed, so a full disk loses nothing.
            _write(result, data)
            write_episodes(episodes, table.records())
            write_metrics(metrics, table, data)
            _remove_beside(folder, keep_views=bool(stored and _same_episodes(stored, new)))
            result.replace(path)
            move_traces(folder, table)
            episodes.replace(folder / EPISODES_FILE)
            metrics.replace(folder / METRICS_FILE)  # last, as it marks the folder complete


def _remove_beside(folder: Path, keep_views: bool) -> None:
    for name in (METRICS_FILE, EPISODES_FILE):
        (folder / name).unlink(missing_ok=True)
    for name in _VIEWS:
        if not keep_views and (folder / name).exists():
            shutil.rmtree(folder / name)


def _write(path: Path, data: dict[str, Any]) -> None:
    with synced(path) as file:
        json.dump(data, file, indent=1, allow_nan=False)
        file.write("\n")


def link_video(result: Result, sim_env: int, episode: int, video: Path) -> None:
    """Enter a replay's video in its episode's record, if the result has its metric files."""
    assert result.path
    records = result.path.with_suffix("") / EPISODES_FILE
    if not records.exists():
        return

    def linked(record: dict[str, Any]) -> dict[str, Any]:
        if (record["sim_env_idx"], record["episode_idx_for_sim_env"]) == (sim_env, episode):
            return record | {"video_path": str(video)}
        return record

    with locked(result.path.parent, records.parent), draft_of(records) as draft:
        write_episodes(draft, map(linked, result.episodes()))
        draft.replace(records)
