"""Scoring from Python."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack

from rbench_jax.config.options import Options
from rbench_jax.errors import InputError, ProtocolWarning
from rbench_jax.evaluation.scoring import Progress
from rbench_jax.evaluation.sources import find_runs
from rbench_jax.evaluation.study import Study
from rbench_jax.files.schema import validate
from rbench_jax.metrics.statistics import Statistic
from rbench_jax.results.result import Result
from rbench_jax.rollout.differentiable import DifferentiableRollout

if TYPE_CHECKING:
    from rbench_jax.probes.finding import Finding

PolicySource = str | Path | Callable[..., Any] | None
GridSource = str | Path | dict[str, Any]


class Settings(TypedDict, total=False):
    """The flags of `python -m rbench_jax.eval`, as keywords."""

    task: str | Path | dict[str, Any] | None
    name: str | None
    config: str | Path | None
    checkpoint: str | None
    ckpt: str | Path | None
    normalizer: str | Path | None
    activation: str | None
    squash: Literal["tanh", "none"] | None
    time_feature: bool
    episodes: int | None
    seed: int | None
    horizon: int | None
    attack_recurrent: bool
    track_metrics: bool
    track_joint_metrics: bool | None
    track_ee_metrics: bool | None
    track_contact_metrics: bool
    #: Your own step statistics: JAX functions of a `Step`. This one has no flag.
    statistics: Statistic | Sequence[Statistic] | dict[str, Statistic]
    save_step_metrics: bool
    step_conditions: Sequence[str] | None
    step_episodes: Sequence[int] | None
    collision: Literal["end", "penalize", "off"] | None
    verify: bool
    engine: Literal["auto", "fast", "mjx", "mujoco"]
    device: str | None
    precision: Literal["float32", "float64"] | None
    out: str | Path | None
    overwrite: bool


class Batch(NamedTuple):
    results: list[Result]
    failures: list[InputError]


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, ProtocolWarning, stacklevel=4)


def _run(study: Study) -> list[Result]:
    _warn(study.warnings)
    results = list(study.run(Progress()))
    later = (
        warning
        for result in [*study.up_to_date, *results]
        for warning in study.later_warnings(result)
    )
    _warn(list(dict.fromkeys(later)))
    return results


def evaluate(
    policy: PolicySource = None,
    params: Any = None,
    *,
    grid: GridSource | None = None,
    **settings: Unpack[Settings],
) -> Result:
    """Score one policy on one grid. A file is written only if `out` is given.

    `policy` is a run directory, a checkpoint file, a Flax module, or a JAX function of `(params, observation)`
    for one observation. Without it, the task's bundled run is scored. Bad input raises `InputError`.
    """
    study = Study(validate(Options, settings), [] if grid is None else [grid], saves=False)
    study.add(policy, params)
    results = _run(study)
    if study.failures:
        raise study.failures[0]
    return results[0]


def run_probe(
    name: str, policy: PolicySource = None, params: Any = None, **settings: Any
) -> "Finding":
    """Run `sensitivity`, `margin` or `worst-case`. The keywords are the flags; files are written only with `out`."""
    from rbench_jax.probes.catalogue import run_probe as run  # brings in Matplotlib

    return run(
        name,
        policy,
        params,
        settings,
        saves=False,
        on_start=lambda header: _warn(header["warnings"]),
    )[0]


def differentiable_rollout(
    policy: PolicySource = None,
    params: Any = None,
    *,
    shifts: Sequence[dict[str, Any]] = (),
    steps: int,
    window: int | None = None,
    **settings: Unpack[Settings],
) -> DifferentiableRollout:
    """The first `steps` of the episodes that `evaluate` would run under `shifts`, for `jax.grad` and `jax.jvp`."""
    if steps < 1 or (window is not None and window < 1):
        raise InputError("`steps` and `window` should be at least 1")
    study = Study(
        validate(Options, settings),
        [{"grid": [{"name": "shifted", "shifts": list(shifts)}]}],
        saves=False,
    )
    study.add(policy, params)
    if study.failures:
        raise study.failures[0]
    (job,) = study.jobs
    return DifferentiableRollout(
        job.plan.scenarios[0], job.subject.policies[-1], job.seeds, steps, window
    )


def evaluate_runs(
    runs: str | Path | Sequence[str | Path],
    *,
    grids: Sequence[GridSource] = (),
    **settings: Unpack[Settings],
) -> Batch:
    """Score run directories, globs or folders of runs, saving each result as it finishes.

    Finished results with unchanged inputs are read back. A bad run is listed in `failures` and stops no other.
    """
    study = Study(
        validate(Options, settings),
        [grids] if isinstance(grids, str | Path | dict) else grids,
        saves=True,
        resumes=True,
    )
    if found := find_runs([runs] if isinstance(runs, str | Path) else runs):
        study.add_runs(found)
    results = [*study.up_to_date, *_run(study)]
    return Batch(sorted(results, key=lambda result: str(result.path)), study.failures)
