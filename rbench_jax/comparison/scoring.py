"""Score the sides of a comparison that are runs or policies, each like the other side."""

from collections.abc import Mapping
from pathlib import Path

from rbench_jax.config.grid import Grid, GridSource, parse_grid
from rbench_jax.config.options import Options
from rbench_jax.config.run_directory import CONFIG, Run, is_run
from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.sources import PolicySource, find_runs
from rbench_jax.evaluation.study import Study
from rbench_jax.files.schema import validate
from rbench_jax.policies.baselines import is_baseline
from rbench_jax.results.result import METRICS_FILE, Result
from rbench_jax.rollout.request import Progress
from rbench_jax.tasks.versions import latest_id

Side = Result | PolicySource


def _found(side: Side) -> Side:
    """A path must be there, and stand for one policy."""
    if not isinstance(side, str | Path) or is_baseline(side):
        return side
    path, *others = find_runs([side])
    if others:
        raise InputError(
            f"holds {len(others) + 1} runs, and a comparison is of two policies. Name one, such "
            f"as {path}, or compare methods over their seeds with rbench report",
            str(side),
        )
    if not path.exists():
        raise InputError("no such file or folder. Check the path", str(side))
    if not is_run(path) and (stored := _results_in(path)):
        raise InputError(f"is a folder of results. Name one, such as {stored[0]}", str(side))
    return path.absolute() if is_baseline(path) else path  # `./zero` is a file


def _results_in(folder: Path) -> list[Path]:
    """Each has its metric files in a folder of its own name."""
    return sorted(
        path for path in folder.glob("*.json") if (path.with_suffix("") / METRICS_FILE).exists()
    )


def _run_of(side: Side) -> Path | None:
    """The run that it is, or whose checkpoint it is."""
    if not isinstance(side, Path):
        return None
    if is_run(side):
        return side
    folder = side.absolute().parent
    return folder.parent if folder.name == "ckpt" and (folder.parent / CONFIG).is_file() else None


def _keeps_its_task(folder: Path, other: Result) -> bool:
    """A run that records no task, or only another version of it, takes the other side's."""
    run = Run.open(folder)
    if run.config.task is None:
        return False
    ours = run.card().env_id
    theirs = other.record.task.env_id
    return ours == theirs or latest_id(ours) != latest_id(theirs)


def _settings_like(other: Result, has_task: bool) -> dict[str, object]:
    record = other.record
    settings: dict[str, object] = {
        "seed": record.seed,
        "episodes": record.episodes,
        "horizon": record.horizon,
        "collision": record.task.collision,
        "episode_end": record.task.episode_end,
        "engine": record.engine,
        "precision": record.provenance.precision,
        "attack_recurrent": record.provenance.attack_recurrent,
    }
    return settings if has_task else settings | {"task": record.task.as_written()}


def _scored(
    side: Side,
    other: Side,
    grid: GridSource | Grid | None,
    settings: Mapping[str, object],
    progress: Progress,
) -> Result:
    if isinstance(side, Result):
        return side
    run = _run_of(side)
    implied: dict[str, object] = {"track_metrics": False}
    if isinstance(other, Result):
        has_task = "task" in settings or (run is not None and _keeps_its_task(run, other))
        implied |= _settings_like(other, has_task)
        if "engine" in settings:
            del implied["precision"]  # which not every engine has
        with located(other.path or "result"):
            grid = grid or parse_grid(other.record.provenance.grid.as_written(), "its grid", Path())
    if run and run != side:
        if "checkpoint" in settings:
            raise InputError("is one checkpoint already. Leave out --checkpoint", str(side))
        implied["ckpt"] = side
    study = Study(validate(Options, implied | dict(settings)), [grid] if grid else [], saves=False)
    study.add(run or side)
    results = list(study.run(progress))
    if study.failures:
        raise study.failures[0]
    return results[0]


def scored_alike(
    a: Side,
    b: Side,
    grid: GridSource | None,
    settings: Mapping[str, object],
    progress: Progress | None,
) -> tuple[Result, Result]:
    """A goes first, unless only B knows the task."""
    a = _found(a)
    b = _found(b)
    progress = progress or Progress()
    normalizer = str(settings.get("normalizer") or "none")
    if normalizer.lower() != "none" and not (isinstance(a, Result) or isinstance(b, Result)):
        raise InputError(
            "would be used for both policies. Score each with its own, and compare the results",
            "--normalizer",
        )
    if _run_of(b) and not (_run_of(a) or isinstance(a, Result)):
        b = _scored(b, a, grid, settings, progress)
    a = _scored(a, b, grid, settings, progress)
    return a, _scored(b, a, grid, settings, progress)
