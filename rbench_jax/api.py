"""Scoring from Python."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rbench_jax.config.grid import GridSource
from rbench_jax.config.options import Options
from rbench_jax.errors import InputError, ProtocolWarning, listed, require_type
from rbench_jax.evaluation.sources import PolicySource, find_runs
from rbench_jax.evaluation.study import Study
from rbench_jax.files.schema import validate
from rbench_jax.results.result import Result
from rbench_jax.rollout.differentiable import DifferentiableRollout
from rbench_jax.rollout.request import Progress

if TYPE_CHECKING:
    from rbench_jax.probes.finding import Finding


class Batch(NamedTuple):
    """What `evaluate_runs` gives: the results by path, and an error for each run that failed."""

    results: list[Result]
    failures: list[InputError]


def _takes_options[Function: Callable[..., object]](function: Function) -> Function:
    """Have `help` and notebooks show each of the `Options` in place of `**options`."""
    signature = inspect.signature(function)
    *named, _ = signature.parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
        for name, field in Options.model_fields.items()
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*named, *keywords])
    return function


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, ProtocolWarning, stacklevel=4)


def _run(study: Study) -> list[Result]:
    _warn(study.warnings)
    results = [*study.up_to_date, *study.run(Progress())]
    _warn(study.later_warnings(results))
    return results


@_takes_options
def evaluate(
    policy: PolicySource = None,
    params: object = None,
    *,
    grid: GridSource | None = None,
    **options: object,
) -> Result:
    """Score one policy on one grid. A file is written only if `out` is given.

    `policy` is a run directory, a checkpoint file, a Flax module, a JAX function of
    `(params, observation)` for one observation, a Stable-Baselines3 model, a PyTorch module or a
    `host_policy`. Without it, the task's bundled run is scored. `task` may also be a function that
    makes a Gymnasium environment. With an initial `memory`, the function maps
    `(params, observation, memory)` to `(action, memory)`.
    The keywords are the flags of `rbench eval`, `memory` and `statistics`. Bad input
    raises `InputError`.
    """
    study = Study(validate(Options, options), [] if grid is None else [grid], saves=False)
    study.add(policy, params)
    results = _run(study)
    if study.failures:
        raise study.failures[0]
    return replace(results[0], job=study.jobs[0])


@_takes_options
def evaluate_runs(
    runs: str | Path | Sequence[str | Path],
    *,
    grids: GridSource | Sequence[GridSource] = (),
    **options: object,
) -> Batch:
    """Score run directories, globs or folders of runs, saving each result as it finishes.

    Finished results with unchanged inputs are read back. A bad run is listed in `failures` and
    stops no other.
    """
    if isinstance(grids, str | Path | Mapping):
        grids = [grids]
    if isinstance(runs, str | Path):
        runs = [runs]
    runs = listed("runs", runs, str | PathLike, "paths")
    grids = listed("grids", grids, str | PathLike | Mapping, "names, paths or dicts")
    study = Study(validate(Options, options), grids, saves=True, resumes=True)
    if found := find_runs(runs):
        study.add_runs(found)
    return Batch(sorted(_run(study), key=lambda result: str(result.path)), study.failures)


def run_probe(
    name: str, policy: PolicySource = None, params: object = None, **options: object
) -> Finding:
    """Run `sensitivity`, `margin` or `worst-case`.

    The keywords are the probe's flags. Files are written only if `out` is given.
    """
    from rbench_jax.probes import catalogue  # brings in Matplotlib

    require_type("name", name, str, "a probe's name")
    finding, _ = catalogue.run_probe(
        name,
        policy,
        params,
        options,
        saves=False,
        on_start=lambda header: _warn(header["warnings"]),
    )
    return finding


@_takes_options
def differentiable_rollout(
    policy: PolicySource = None,
    params: object = None,
    *,
    shifts: Sequence[dict[str, object]] = (),
    steps: int,
    window: int | None = None,
    **options: object,
) -> DifferentiableRollout:
    """The first `steps` of what `evaluate` would run under `shifts`, for `jax.grad` and `jvp`."""
    require_type("steps", steps, Integral, "a whole number")
    require_type("window", window, Integral | None, "a whole number")
    if steps < 1 or (window is not None and window < 1):
        raise InputError("`steps` and `window` should be at least 1")
    grid = {"grid": [{"name": "shifted", "shifts": listed("shifts", shifts, object, "dicts")}]}
    study = Study(validate(Options, options), [grid], saves=False)
    study.add(policy, params)
    if study.failures:
        raise study.failures[0]
    (job,) = study.jobs
    (scenario,) = job.plan.scenarios
    return DifferentiableRollout(scenario, job.policy_set.policies[-1], job.seeds, steps, window)
