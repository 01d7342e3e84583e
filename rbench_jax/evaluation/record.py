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


def summarise(returns: np.ndarray, lengths: np.ndarray, scale: ScoreRange | None) -> Fields:
    """The protocol's statistics of a condition. An episode that diverged makes them all None."""
    statistics = {
        "return_mean": returns.mean(),
        "return_std": returns.std(),
        "return_min": returns.min(),
        "cvar": np.sort(returns)[: math.ceil(len(returns) / 10)].mean(),
        "episode_length_mean": lengths.mean(),
    }
    if scale:
        statistics["score"] = scale.normalise(statistics["return_mean"])
    fields: Fields = {name: float(value) for name, value in statistics.items()}
    diverged = np.isnan(returns)
    if diverged.any():
        fields = dict.fromkeys(statistics) | {"diverged": int(diverged.sum())}
        returns = returns.astype(object)
        returns[diverged] = None
    return fields | {"n_episodes": len(returns), "returns": returns.tolist()}


def _outcomes(results: JobResults) -> dict[int, Fields]:
    """By a condition's position, the shares of its episodes that succeeded, collided and fell."""
    counts: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    health = {}
    spans = [(part, span) for part in results.rounds for span in part.spans]
    for part, span in spans:
        metrics = part.metrics(span)
        positions = part.conditions_in(span)
        predicates = part.names(span).health
        health.update(dict.fromkeys(positions, predicates))
        causes = [f"fail_cause/{name}" for name in predicates]
        for name in metrics.keys() & {*_RATES.values(), "fail_once", *causes}:
            totals = metrics[name].reshape(len(positions), -1).sum(axis=1, dtype=float)
            for position, total in zip(positions, totals.tolist(), strict=True):
                counts[position][name] += total
    outcomes: dict[int, Fields] = {}
    for position, counted in counts.items():
        returns = results.episodes_of(position).returns
        has_diverged = np.isnan(returns).any()
        shares = {
            name: None if has_diverged else round(count / len(returns), 12)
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
    failures = defaultdict(list)
    for part in results.rounds:
        job = part.job
        for number, reason in sorted(part.failures.items()):
            position, episode = divmod(number, job.episodes_per_condition)
            seed = job.seeds[episode % len(job.seeds)]
            failure = Failure(episode=job.earlier_episodes + episode, seed=seed, reason=reason)
            failures[position].append(failure)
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


def _unsettled_warnings(target: float | None, entries: dict[str, ConditionEntry]) -> Iterator[str]:
    for name, entry in entries.items():
        if target and entry.standard_error and entry.standard_error > target:
            yield (
                f"condition {name!r} still has a standard error of {entry.standard_error:.3g} "
                f"after {entry.n_episodes:,} episodes, where --until-se stops"
            )


def _entries(results: JobResults) -> Iterator[tuple[str, ConditionEntry]]:
    job = results.job
    outcomes = _outcomes(results)
    failures = _failures(results)
    for position, condition in enumerate(job.plan.grid.conditions):
        if position in job.skipped:
            yield condition.name, ConditionEntry(skipped=job.skipped[position])
            continue
        returns, lengths, doubts = results.episodes_of(position)
        fields = summarise(returns, lengths, job.plan.card.score)
        if job.options.until_se:
            fields["standard_error"] = (
                None if "diverged" in fields else results.standard_error(position)
            )
        if measured := results.ref_std.get(position):
            fields["ref_std"] = measured if len(measured) > 1 else measured[0]
        if doubts.any():
            fields["played_on_mujoco"] = _played_on_mujoco(doubts)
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
            *_unsettled_warnings(header.until_se, entries),
            *near_random_warnings(results.job, entries),
            *start_noise_warnings(results),
        ],
        conditions=entries,
        timing=Timing(
            compile_seconds=sum(part.stopwatch.compile_seconds for part in results.rounds),
            rollout_seconds=sum(part.stopwatch.rollout_seconds for part in results.rounds),
            env_steps=sum(int(part.lengths.sum()) for part in results.rounds),
        ),
    )
