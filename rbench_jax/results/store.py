"""Result files on disk: never half written, and never replaced by other numbers unless asked."""

import math
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from rbench_jax.errors import InputError, located
from rbench_jax.files.arrow import read_parquet, write_parquet
from rbench_jax.files.atomic import (
    claimed,
    clear_abandoned,
    draft_of,
    locked,
    replacing,
    synced,
    trace_staging,
)
from rbench_jax.files.json_stream import stream_json
from rbench_jax.files.names import file_name
from rbench_jax.results.episode_records import EpisodeRecord, with_video
from rbench_jax.results.metric_files import rewrite_json_records, write_metric_files
from rbench_jax.results.model import PRODUCT, Record
from rbench_jax.results.result import (
    EPISODES_FILE,
    METRICS_FILE,
    PARQUET_FILE,
    TRACES,
    Result,
    Unsaved,
)

VIDEOS = "videos"
#: Folders beside a result that show its episodes, and must not outlive them.
_VIEWS = (TRACES, VIDEOS, "replays")
_REMEDY = "Choose another --out, or pass --overwrite to replace it"


def _deciding(record: Record) -> dict[str, object]:
    """All that decides a result's numbers."""
    provenance = record.provenance
    return {
        "task": record.task.model_dump(exclude={"name"}),
        "policy": provenance.checkpoint_digests,
        "checkpoint rule": record.checkpoint_rule,
        "seed": record.seed,
        "episodes": record.episodes,
        "--until-se": record.until_se,
        "horizon": record.horizon,
        "grid": provenance.grid_digest,
        "model or task code": provenance.model_digests,
        "setting of --attack-recurrent": provenance.attack_recurrent,
        "engine": record.engine,
        "precision": provenance.precision,
        "rbench-jax version": provenance.version,
        "layout": ["before 0.3" if provenance.source is None else "current"],
        "mujoco version": provenance.mujoco,
        "jax version": provenance.jax,
        "gymnasium version": provenance.gymnasium,
    }


def _describing(record: Record) -> list[object]:
    """What a result records besides. If only this differs, scoring again loses no number."""
    described = [record.run, record.method, record.train_seed, record.train_step, record.diagnostic]
    return [*described, record.provenance.tracking, record.provenance.named]


def _differences(stored: Record, new: Record) -> list[str]:
    before = _deciding(stored)
    differences = []
    for name, value in _deciding(new).items():
        if value != before[name]:
            is_short = isinstance(value, int | str) and name != "grid"
            differences.append(f"{name} ({before[name]}, now {value})" if is_short else name)
    return differences


def _same_episodes(stored: Record, new: Record) -> bool:
    def returns(record: Record) -> list[object]:
        return [(name, entry.returns) for name, entry in record.conditions.items()]

    return not _differences(stored, new) and returns(stored) == returns(new)


def _readable(path: Path) -> Result | None:
    try:
        result = Result.load(path)
        return result if result.content else None
    except InputError:
        return None


def _has_views(path: Path) -> bool:
    return any(any((path.with_suffix("") / name).glob("*")) for name in _VIEWS)


def _replaceable(path: Path, new: Record) -> Result | None:
    """The result at `path`, which must be one that `new` may replace."""
    if not path.exists():
        if _has_views(path):
            problem = "holds step traces or replays of a result that is gone"
            raise InputError(f"{problem}. {_REMEDY}", str(path.with_suffix("")))
        return None
    stored = _readable(path)
    if stored is None:
        problem = "a file that this release did not write"
    elif not stored.provenance:
        problem = "a result that rbench-jax did not write"
    elif differences := _differences(stored.record, new):
        problem = f"a result that differs in {', '.join(differences)}"
    elif new.conditions and _has_views(path) and not _same_episodes(stored.record, new):
        problem = "a result with other returns, whose step traces or replays would be lost"
    else:
        return stored
    raise InputError(f"already holds {problem}. {_REMEDY}", str(path))


def _stated(metrics: Path, key: str) -> object:
    try:
        return next(stream_json(metrics, key), None)
    except InputError:
        return None


def _metric_files(with_json: bool) -> list[str]:
    """In the order in which they are put in place. The last marks the folder as complete."""
    if with_json:
        return [PARQUET_FILE, EPISODES_FILE, METRICS_FILE]
    return [PARQUET_FILE, METRICS_FILE]


def _is_complete(stored: Result, folder: Path, with_json: bool) -> bool:
    """Whether the metric files are there, and come from the same rollout as the result."""
    elapsed = _stated(folder / METRICS_FILE, "elapsed_seconds")
    return (
        all((folder / name).exists() for name in _metric_files(with_json))
        and isinstance(elapsed, int | float)
        and math.isclose(elapsed, stored.elapsed_seconds)
    )


def _refuse_unwritable(path: Path) -> None:
    if path.is_dir():
        raise InputError("is a folder. Choose another --out", str(path))
    nearest = next(parent for parent in path.resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"cannot be written to ({error.strerror}). Choose another --out") from None


def _refuse_undecodable(header: Record) -> None:
    try:
        header.model_dump_json()
    except ValueError:
        raise InputError(
            "the result would record a path or an argument that is not UTF-8 text. Rename that "
            "file or folder, which may be the working directory"
        ) from None


def check_destination(
    path: Path, header: Record, *, with_json: bool, overwrite: bool
) -> Result | None:
    """Refuse what `save` would. Returns the stored result if scoring again would only repeat it."""
    folder = path.with_suffix("")
    _refuse_undecodable(header)
    with located(path.parent):
        _refuse_unwritable(path)
        clear_abandoned(path.parent, folder)
    if overwrite:
        return None
    stored = _replaceable(path, header)
    metrics = folder / METRICS_FILE
    if folder.is_file() or (metrics.exists() and _stated(metrics, "product") != PRODUCT):
        problem = "is where the episode metrics go, but holds something else"
        raise InputError(f"{problem}. Choose another --out", str(folder))
    if stored is None or _describing(stored.record) != _describing(header):
        return None
    return stored if _is_complete(stored, folder, with_json) else None


def save(path: Path, record: Record, unsaved: Unsaved, overwrite: bool) -> None:
    """Write a result and its metric files. Any step traces are moved there."""

    def write(drafts: Mapping[str, Path]) -> None:
        write_metric_files(drafts, record, unsaved.args, unsaved.chunks())

    _install(path, record, _metric_files(unsaved.with_json), write, unsaved.traces, overwrite)


def save_copy(result: Result, unsaved: Unsaved | None, out: Path, overwrite: bool) -> Path:
    """Save a result that stays in use: one in memory, or one that has its own files."""
    record = result.record
    path = out if out.suffix == ".json" else out / f"{file_name(record.provenance.grid.name)}.json"
    # This would otherwise come to light after the copying, and leave a spare file.
    check_destination(path, record, with_json=False, overwrite=overwrite)
    with located(path.parent), claimed(path.parent), trace_staging(path.parent) as staging:
        copies = [shutil.copy(trace, staging) for trace in result.trace_files.values()]
        traces = Path(staging) if copies else None
        if unsaved:
            save(path, record, unsaved._replace(traces=traces), overwrite)
        else:
            _copy_files(result, path, traces, overwrite)
    return path


def _copy_files(result: Result, path: Path, traces: Path | None, overwrite: bool) -> None:
    sources = {}
    if result.path:
        beside = (result.path.with_suffix("") / name for name in _metric_files(with_json=True))
        sources = {source.name: source for source in beside if source.exists()}
    if sources:
        result.metrics()  # raises if the files have become another result's

    def write(drafts: Mapping[str, Path]) -> None:
        for name, draft in drafts.items():
            shutil.copyfile(sources[name], draft)

    _install(path, result.record, list(sources), write, traces, overwrite)


def _install(
    path: Path,
    record: Record,
    names: Sequence[str],
    write_metrics: Callable[[Mapping[str, Path]], None],
    traces: Path | None,
    overwrite: bool,
) -> None:
    """Put all of a result's files in place. Whenever this stops, none lies beside another's."""
    folder = path.with_suffix("")
    with located(path.parent), locked(path.parent, folder), ExitStack() as stack:
        try:
            stored = _readable(path) if overwrite else _replaceable(path, record)
        except InputError as error:  # it came to light only during the rollout, so keep both
            spare = _write_spare(path, record)
            raise InputError(
                f"{error.problem}. The new result is in {spare}", *error.places
            ) from None
        # All is written before anything is removed, so a full disk loses nothing.
        result_draft = stack.enter_context(draft_of(path))
        drafts = {name: stack.enter_context(draft_of(folder / name)) for name in names}
        _write(result_draft, record)
        write_metrics(drafts)
        for name in reversed(_metric_files(with_json=True)):
            (folder / name).unlink(missing_ok=True)
        if not (stored and stored.provenance and _same_episodes(stored.record, record)):
            _remove_views(folder)
        result_draft.replace(path)
        if traces:
            (folder / TRACES).mkdir(exist_ok=True)
            for trace in traces.iterdir():
                trace.replace(folder / TRACES / trace.name)
        for name, draft in drafts.items():
            draft.replace(folder / name)


def _remove_views(folder: Path) -> None:
    for name in _VIEWS:
        if (folder / name).exists():
            shutil.rmtree(folder / name)


def _write(path: Path, record: Record) -> None:
    with synced(path) as file:
        file.write(record.model_dump_json(indent=1, exclude_unset=True, ensure_ascii=True))
        file.write("\n")


def _write_spare(path: Path, record: Record) -> str:
    with tempfile.NamedTemporaryFile(
        dir=path.parent, prefix=f"{path.stem}.", suffix=".json.rejected", delete=False
    ) as spare:
        _write(Path(spare.name), record)
    return spare.name


def link_video(result: Result, sim_env: int, episode: int, video: Path) -> None:
    """Enter a video in its episode's record, in whichever files the result has."""
    assert result.path
    folder = result.path.with_suffix("")
    json_path = folder / EPISODES_FILE
    parquet_path = folder / PARQUET_FILE
    if not (json_path.exists() or parquet_path.exists()):
        return

    def linked(record: EpisodeRecord) -> EpisodeRecord:
        if (record["sim_env_idx"], record["episode_idx_for_sim_env"]) == (sim_env, episode):
            return record | {"video_path": str(video)}
        return record

    with locked(result.path.parent, folder):
        result.metrics()  # raises if the files have become another result's
        if json_path.exists():
            with replacing(json_path, binary=True) as file:
                rewrite_json_records(file, map(linked, result.episodes()))
        if parquet_path.exists():
            batches = read_parquet(parquet_path)
            with replacing(parquet_path, binary=True) as file:
                write_parquet(
                    file, (with_video(batch, sim_env, episode, str(video)) for batch in batches)
                )
