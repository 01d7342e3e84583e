"""The content of a result file."""

import functools
import json
import math
import shlex
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from rbench_jax import __version__
from rbench_jax.evaluation.early_digest import early_digest
from rbench_jax.evaluation.episodes import EpisodeTable
from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.near_random import near_random_warnings
from rbench_jax.results.result import FORMAT_VERSION, PRODUCT
from rbench_jax.tasks.card import REGISTERED, ScoreRange


def summarise(
    returns: np.ndarray, lengths: np.ndarray, scale: ScoreRange | None
) -> Iterator[dict[str, Any]]:
    """An entry for each row of episodes. NaN marks one that diverged, and leaves every statistic of its row null."""
    episodes, lost = returns.shape[1], np.isnan(returns)
    statistics = {
        "return_mean": returns.mean(axis=1),
        "return_std": returns.std(axis=1),
        "return_min": returns.min(axis=1),
        "cvar": np.sort(returns)[:, : math.ceil(episodes / 10)].mean(axis=1),
        **({"score": scale.normalise(returns.mean(axis=1))} if scale else {}),
        "episode_length_mean": lengths.mean(axis=1),
    }
    rows, listed = (
        np.transpose(list(statistics.values())).tolist(),
        np.where(lost, None, returns).tolist(),
    )  # type: ignore[call-overload]
    for row, own, diverged in zip(rows, listed, lost.sum(axis=1).tolist(), strict=True):
        entry = {
            name: None if diverged else value for name, value in zip(statistics, row, strict=True)
        }
        yield (
            entry
            | {"n_episodes": episodes, "returns": own}
            | ({"diverged": diverged} if diverged else {})
        )


@functools.cache
def _git(folder: Path) -> dict[str, Any]:
    try:
        status = subprocess.run(
            ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"],
            cwd=folder, capture_output=True, text=True, check=True, timeout=5,
        ).stdout.splitlines()  # fmt: skip
    except (OSError, subprocess.SubprocessError):
        return {"git_commit": None, "git_dirty": None}
    commit = status[0].removeprefix("# branch.oid ")
    return {
        "git_commit": None if commit == "(initial)" else commit,
        "git_dirty": any(not line.startswith("#") for line in status),
    }


@functools.cache
def _versions() -> dict[str, str]:
    import mujoco

    return {"product": PRODUCT, "version": __version__, "mujoco": mujoco.__version__} | {
        name: metadata.version(name) for name in ("jax", "gymnasium")
    }


def header(job: Job) -> dict[str, Any]:
    """All of a result that is known before the rollout."""
    subject, plan, run = job.subject, job.plan, job.subject.run
    task = plan.card.model_copy(
        update={"env_id": plan.nominal.task.env_id, "max_episode_steps": plan.nominal.time_limit}
    )
    tasks = {scenario.task for scenario in plan.scenarios}
    hints = {
        name: value
        for name in ("normalizer", "activation", "squash", "time_feature")
        if (value := getattr(subject.hints, name))
    }
    known = {
        "format_version": FORMAT_VERSION,
        "run": subject.method if run else subject.label,
        "method": job.options.name or subject.method,
        "train_seed": run.config.train.get("seed") if run else None,
        "checkpoint_rule": subject.rule,
        "checkpoint": subject.checkpoints
        if len(subject.checkpoints) > 1
        else subject.checkpoints[0],
        "seed": job.seeds.start,
        "episodes": len(job.seeds),
        "task": task.model_dump(exclude_none=True),
        "horizon": plan.nominal.horizon,
        "engine": job.runner.engine.name,
        "diagnostic": job.is_diagnostic,
        "warnings": job.warnings,
        "provenance": {
            **_versions(),
            "device": job.runner.device_kind,
            "precision": job.runner.dtype.name,
            "grid_digest": plan.grid.digest,
            "model_digests": sorted({task.model_digest for task in tasks}),
            "early_model_digests": sorted(set(map(early_digest, tasks))),
            "checkpoint_digests": [policy.digest for policy in subject.policies],
            "policy_options": {
                name: str(value) if isinstance(value, Path) else value
                for name, value in hints.items()
            },
            "attack_recurrent": job.options.attack_recurrent,
            "tracking": {
                name: sorted(value) if isinstance(value, frozenset | dict) else value
                for name, value in job.options
                if name.startswith(("track_", "step_", "save_step"))
                or name in ("statistics", "verify")
            },
            "own_model": plan.card.env_id.lower() in REGISTERED
            or "xml_file" in str([plan.card, plan.grid.written]),
            "named": bool(run or job.options.name),
            "source": subject.label,
            "algorithm": run.config.algorithm.name if run else None,
            "config": str(run.config_path) if run else None,
            "command": shlex.join(sys.orig_argv),
            "working_directory": str(Path.cwd()),
            **_git(Path.cwd()),
            "grid": {"name": plan.grid.name, "grid": plan.grid.written},
        },
    }
    # Strict JSON has no infinity, so an open bound is stored as the text "Infinity", which reads back as one.
    return json.loads(json.dumps(known, default=str), parse_constant=str)


def record(table: EpisodeTable) -> dict[str, Any]:
    scored, job, outcomes, conditions = table.scored, table.job, table.outcomes(), {}
    returns, lengths = (
        values.reshape(len(values), -1) for values in (scored.returns, scored.lengths)
    )
    entries = summarise(returns, lengths, job.plan.card.score)
    for position, (condition, entry) in enumerate(
        zip(job.plan.grid.conditions, entries, strict=True)
    ):
        if position in job.skipped:
            conditions[condition.name] = {"skipped": job.skipped[position]}
            continue
        if measured := scored.ref_std.get(position):
            entry["ref_std"] = measured if len(measured) > 1 else measured[0]
        conditions[condition.name] = entry | outcomes[position] | condition.labels
    timing = {
        "compile_seconds": scored.compile_seconds,
        "rollout_seconds": scored.rollout_seconds,
        "env_steps": int(scored.lengths.sum()),
    }
    known = header(job)
    known["warnings"] += near_random_warnings(job, conditions)
    provenance = known.pop("provenance")
    return known | {"conditions": conditions, "timing": timing, "provenance": provenance}
