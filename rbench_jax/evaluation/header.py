"""All of a job's result that is known before the rollout."""

import functools
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium
import jax
import mujoco

from rbench_jax import __version__
from rbench_jax.config.grid import Grid
from rbench_jax.config.options import CheckpointOptions, Options
from rbench_jax.evaluation.job import Job
from rbench_jax.results.model import (
    FORMAT_VERSION,
    PRODUCT,
    JsonObject,
    PolicyOptions,
    Provenance,
    Record,
    RecordedGrid,
    RecordedTask,
)
from rbench_jax.tasks.card import is_users_task

_TRACKING_OPTIONS = ("track_", "statistics", "save_step_", "step_", "verify")


class _GitState(NamedTuple):
    commit: str | None = None
    is_dirty: bool | None = None


@functools.cache
def _git_state(folder: Path) -> _GitState:
    arguments = ["status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        status = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            capture_output=True,
            text=True,
            check=True,
            timeout=5,
        ).stdout.splitlines()
    except OSError, subprocess.SubprocessError:
        return _GitState()
    commit = status[0].removeprefix("# branch.oid ")
    return _GitState(
        commit=None if commit == "(initial)" else commit,
        is_dirty=any(not line.startswith("#") for line in status),
    )


def _strict(mapping: object) -> JsonObject:
    """Strict JSON has no infinity, so an open bound becomes "Infinity", which reads back as one."""
    return json.loads(json.dumps(mapping, default=str), parse_constant=str)


@functools.lru_cache(16)
def _recorded_grid(grid: Grid) -> RecordedGrid:
    return RecordedGrid.model_validate(_strict({"name": grid.name, "grid": grid.written}))


def _tracking(options: Options) -> JsonObject:
    chosen = {name: value for name, value in options if name.startswith(_TRACKING_OPTIONS)}
    for name, value in chosen.items():
        if isinstance(value, frozenset | dict):
            chosen[name] = sorted(value)
    return chosen


def _provenance(job: Job) -> Provenance:
    policy_set = job.policy_set
    plan = job.plan
    run = policy_set.run
    hints = {name: getattr(policy_set.hints, name) for name in CheckpointOptions.model_fields}
    given_hints = {name: value for name, value in hints.items() if value}
    arguments = [plan.card.env_kwargs, *(entry.env_kwargs for entry in plan.grid.conditions)]
    has_model_file = any("xml_file" in env_kwargs for env_kwargs in arguments)
    git = _git_state(Path.cwd())
    return Provenance(
        product=PRODUCT,
        version=__version__,
        mujoco=mujoco.__version__,
        jax=jax.__version__,
        gymnasium=gymnasium.__version__,
        device=job.runner.device_kind,
        precision=job.runner.dtype.name,
        grid_digest=plan.grid.digest,
        model_digests=plan.model_digests,
        checkpoint_digests=[policy.digest for policy in policy_set.policies],
        policy_options=PolicyOptions.model_validate(_strict(given_hints)),
        attack_recurrent=job.options.attack_recurrent,
        tracking=_tracking(job.options),
        own_model=has_model_file or is_users_task(plan.card),
        named=bool(run or job.options.name),
        source=policy_set.label,
        algorithm=run.config.algorithm.name if run else None,
        config=str(run.config_path) if run and run.config_path else None,
        command=shlex.join(sys.orig_argv),
        working_directory=str(Path.cwd()),
        git_commit=git.commit,
        git_dirty=git.is_dirty,
        grid=_recorded_grid(plan.grid),
    )


def header_of(job: Job) -> Record:
    """The job's record, without conditions or timing."""
    policy_set = job.policy_set
    checkpoints = policy_set.checkpoints
    nominal = job.plan.nominal
    as_scored = {"env_id": nominal.task.env_id, "max_episode_steps": nominal.time_limit}
    task = job.plan.card.model_dump(exclude_none=True) | as_scored
    training = policy_set.run.config.train if policy_set.run else {}
    occasional = {"until_se": job.options.until_se, "train_step": policy_set.train_step}
    record = Record(
        format_version=FORMAT_VERSION,
        run=policy_set.method if policy_set.run else policy_set.label,
        method=job.options.name or policy_set.method,
        train_seed=_strict({"seed": training.get("seed")})["seed"],
        checkpoint_rule=policy_set.rule,
        checkpoint=checkpoints if len(checkpoints) > 1 else checkpoints[0],
        seed=job.seeds.start,
        episodes=len(job.seeds),
        task=RecordedTask.model_validate(_strict(task)),
        horizon=nominal.horizon,
        engine=job.runner.engine.name,
        diagnostic=job.is_diagnostic,
        warnings=job.warnings,
        provenance=_provenance(job),
    )
    return record.updated(**{key: value for key, value in occasional.items() if value is not None})
