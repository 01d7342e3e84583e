"""The content of a scored job's result file."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from rbench_jax.evaluation.header import header_of
from rbench_jax.evaluation.near_random import near_random_warnings
from rbench_jax.evaluation.recorder import JobResults
from rbench_jax.evaluation.start_noise import start_noise_warnings
from rbench_jax.physics.doubt import Doubt
from rbench_jax.results.model import ConditionEntry, Failure, Record, Timing
from rbench_jax.tasks.card import ScoreRange

#: Some keys of a `ConditionEntry`.
Fields = dict[str, object]

#: By an entry's key, the episode metric whose mean it is, for a task that has that metric.
_RATES = {"success_rate": "success_once", "collision_rate": "collision"}


def summarise(
    returns: np.ndarray, lengths: np.ndarray, scale: ScoreRange | None
) -> Iterator[Fields]:
    """The protocol's statistics of each row of episodes. One that diverged makes them all None."""
    episodes = returns.shape[1]
    statistics = {
        "return_mean": returns.mean(axis=1),
        "return_std": returns.std(axis=1),
        "return_min": returns.min(axis=1),
        "cvar": np.sort(returns)[:, : math.ceil(episodes / 10)].mean(axis=1),
        "episode_length_mean": lengths.mean(axis=1),
    }
    if scale:
        statistics["score"] = scale.normalise(statistics["return_mean"])
    figures = np.transpose(list(statistics.values())).tolist()
    for row, row_figures in zip(returns, figures, strict=True):
        fields: Fields = dict(zip(statistics, row_figures, strict=True))
        diverged = np.isnan(row)
        if diverged.any():
            fields = dict.fromkeys(statistics) | {"diverged": int(diverged.sum())}
            row = row.astype(object)
            row[diverged] = None
        yield fields | {"n_episodes": episodes, "returns": row.tolist()}


def _outcomes(results: JobResults) -> dict[int, Fields]:
    """By a condition's position, the shares of its episodes that succeeded, collided and fell."""
    size = results.job.episodes_per_condition
    counts: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    health = {}
    for span in results.spans:
        metrics = results.metrics(span)
        positions = results.conditions_in(span)
        predicates = results.names(span).health
        health.update(dict.fromkeys(positions, predicates))
        causes = [f"fail_cause/{name}" for name in predicates]
        for name in metrics.keys() & {*_RATES.values(), "fail_once", *causes}:
            totals = metrics[name].reshape(len(positions), -1).sum(axis=1, dtype=float)
            for position, total in zip(positions, totals.tolist(), strict=True):
                counts[position][name] += total
    has_diverged = np.isnan(results.returns).any(axis=(1, 2))
    outcomes: dict[int, Fields] = {}
    for position, counted in counts.items():
        shares = {
            name: None if has_diverged[position] else round(count / size, 12)
            for name, count in counted.items()
        }
        fields: Fields = {key: shares[name] for key, name in _RATES.items() if name in shares}
        if health[position]:
            fields["fall_rate"] = shares["fail_once"]
            fields["fall_causes"] = {
                name: shares[f"fail_cause/{name}"] for name in health[position]
            }
        outcomes[position] = fields
    return outcomes


def _played_on_mujoco(doubts: np.ndarray) -> dict[str, list[int]]:
    return {
        Doubt(doubt).name.lower(): np.flatnonzero(doubts == doubt).tolist()
        for doubt in np.unique(doubts[doubts > 0]).tolist()
    }


def _failures(results: JobResults) -> dict[int, list[Failure]]:
    """By the position of their condition."""
    job = results.job
    failures = defaultdict(list)
    for number, reason in sorted(results.failures.items()):
        position, episode = divmod(number, job.episodes_per_condition)
        seed = job.seeds[episode % len(job.seeds)]
        failures[position].append(Failure(episode=episode, seed=seed, reason=reason))
    return failures


def _failure_warnings(entries: dict[str, ConditionEntry]) -> Iterator[str]:
    """One for each condition with any."""
    for name, entry in entries.items():
        if entry.failures:
            first, *others = entry.failures
            more = (
                f". {len(others)} more of its episodes failed: see 'failures' in the result"
                if others
                else ""
            )
            yield f"condition {name!r}, seed {first.seed}: the environment {first.reason}{more}"


def _entries(results: JobResults) -> Iterator[tuple[str, ConditionEntry]]:
    job = results.job
    conditions = job.plan.grid.conditions
    summaries = summarise(
        results.returns.reshape(len(conditions), -1),
        results.lengths.reshape(len(conditions), -1),
        job.plan.card.score,
    )
    outcomes = _outcomes(results)
    failures = _failures(results)
    for position, (condition, fields) in enumerate(zip(conditions, summaries, strict=True)):
        if position in job.skipped:
            yield condition.name, ConditionEntry(skipped=job.skipped[position])
            continue
        if measured := results.ref_std.get(position):
            fields["ref_std"] = measured if len(measured) > 1 else measured[0]
        if results.doubts[position].any():
            fields["played_on_mujoco"] = _played_on_mujoco(results.doubts[position])
        if position in failures:
            fields["failures"] = failures[position]
        fields |= outcomes[position] | condition.labels
        yield condition.name, ConditionEntry.model_validate(fields)


def record_of(results: JobResults) -> Record:
    """The job's header, with its conditions' entries, its timing and any further warning."""
    header = header_of(results.job)
    entries = dict(_entries(results))
    return header.updated(
        warnings=[
            *header.warnings,
            *_failure_warnings(entries),
            *near_random_warnings(results.job, entries),
            *start_noise_warnings(results),
        ],
        conditions=entries,
        timing=Timing(
            compile_seconds=results.stopwatch.compile_seconds,
            rollout_seconds=results.stopwatch.rollout_seconds,
            env_steps=int(results.lengths.sum()),
        ),
    )
