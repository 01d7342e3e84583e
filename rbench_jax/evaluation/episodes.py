"""A scored job's episodes as records. They are built a column at a time, a chunk at a time."""

from collections.abc import Iterator

import numpy as np
from arro3.core import Array

from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.recorder import JobResults, PredicateChanges
from rbench_jax.files import arrow
from rbench_jax.metrics.episode import Columns
from rbench_jax.metrics.tracker import CONJUNCT, WHOLE_GOAL
from rbench_jax.results.episode_records import DRAWN_SHIFTS, EpisodeChunk
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.shifts.streams import Stream

_PROGRESS_PARTS = ("initial", "first_true_step", "final", "max", "mean")


def _drawn_shifts(scenario: Scenario, seeds: range, episodes: np.ndarray) -> list[str]:
    """For each episode, a JSON list of what its shifts drew once. Draws per step are left out."""
    size = len(episodes)
    same = np.zeros(size, np.int32)
    by_shift = []
    for position, effect in enumerate(scenario.effects):
        if effect.drawn and effect.stage.episode_draw.size:
            shift = scenario.shifts[position]
            columns = {
                "shift": arrow.column(np.full(size, position + 1)),
                "target": arrow.texts([shift.target], same),
                "mode": arrow.texts([shift.mode], same),
            }
            for name, values in effect.drawn(
                Stream.of(effect).episode_draws(seeds)[episodes]
            ).items():
                columns[name] = arrow.column(np.asarray(values))
            lines = arrow.json_lines(arrow.table(columns))
            by_shift.append(lines.decode().split("\n")[:size])
    if not by_shift:
        return ["[]"] * size
    return list(map("[{}]".format, map(",".join, zip(*by_shift, strict=True))))


def _step_seconds(scenario: Scenario) -> float:
    """NaN where the length of a control step varies, or is not known."""
    spec = scenario.task.spec
    if not spec.has_clock or any(effect.stage.signal == "period" for effect in scenario.effects):
        return np.nan
    return spec.dt


def _identity(job: Job, span: range, conditions: range, diverged: np.ndarray) -> dict[str, Array]:
    """The columns that say which episode each is."""
    sim_env, episode = np.divmod(np.arange(span.start, span.stop), len(job.seeds))
    position, checkpoint = np.divmod(sim_env, len(job.policy_set.checkpoints))
    condition = position - conditions.start
    names = [job.plan.grid.conditions[position].name for position in conditions]
    scenarios = [job.plan.scenarios[position] for position in conditions]
    drawn = []
    for scenario, episodes in zip(scenarios, episode.reshape(len(scenarios), -1), strict=True):
        drawn += _drawn_shifts(scenario, job.seeds, episodes)
    return {
        "sim_env_idx": arrow.column(sim_env),
        "episode_idx_for_sim_env": arrow.column(job.earlier_episodes + episode),
        "condition": arrow.texts(names, condition),
        "checkpoint": arrow.texts(job.policy_set.checkpoints, checkpoint),
        "seed": arrow.column(job.seeds.start + episode),
        DRAWN_SHIFTS: arrow.texts(drawn),
        "diverged": arrow.column(diverged),
        "step_dt_s": arrow.nullable(np.array(list(map(_step_seconds, scenarios)))[condition]),
        "video_path": arrow.texts([None], np.zeros_like(episode)),
    }


def _traces(changes: PredicateChanges, span: range, predicates: int) -> Array:
    """The [[step, value], ...] of each predicate in each episode, one predicate after the other."""
    held = changes.bits[None] >> np.arange(predicates, dtype=np.int32)[:, None] & 1
    is_point = np.ones(held.shape, bool)
    is_point[:, 1:] = (np.diff(held) != 0) | (np.diff(changes.numbers) != 0)[None]
    predicate, change = np.nonzero(is_point)
    points = np.stack([changes.steps[change], held[predicate, change]], axis=1)
    pairs = arrow.lists(arrow.column(points.ravel()), np.full(len(points), 2))
    trace = predicate * len(span) + changes.numbers[change] - span.start
    return arrow.lists(pairs, np.bincount(trace, minlength=predicates * len(span)))


def _goal_progress(results: JobResults, span: range, metrics: Columns) -> dict[str, Array]:
    """For each episode, a list with an entry for each conjunct, and the whole goal's trace."""
    conjuncts = list(results.names(span).conjuncts)
    keys = [CONJUNCT + name for name in conjuncts]
    size = len(span)
    traces = _traces(results.changes(span), span, predicates=len(conjuncts) + 1)
    episode, index = np.indices((size, len(conjuncts))).reshape(2, -1)
    entries = {
        "index": arrow.column(index),
        "metric_key": arrow.texts(keys, index),
        "predicate": arrow.texts(conjuncts, index),
    }
    for part in _PROGRESS_PARTS:
        values = np.array([metrics[f"stats/{key}/{part}"] for key in keys], float)
        entries[part] = arrow.nullable(values.T.ravel())
    entries["trace"] = traces.take(arrow.column(index * size + episode))
    return {
        "goal_progress": arrow.lists(arrow.structs(entries), np.full(size, len(conjuncts))),
        f"{WHOLE_GOAL}_trace": traces.slice(len(conjuncts) * size, size),
    }


def episode_chunks(results: JobResults) -> Iterator[EpisodeChunk]:
    """All the episodes in order, round by round. Every metric of one that diverged is missing."""
    types = results.metric_types()
    has_goals = any(results.names(span).conjuncts for span in results.spans)
    for part in results.rounds:
        yield from _chunks(part, types, has_goals)


def _chunks(
    results: JobResults, types: dict[str, np.dtype], has_goals: bool
) -> Iterator[EpisodeChunk]:
    job = results.job
    for span in results.spans:
        measured = results.metrics(span)
        absent = np.full(len(span), np.nan)
        values = np.array([measured.get(name, absent) for name in types], float)
        diverged = ~np.isfinite(measured["return"])
        values[:, diverged] = np.nan
        values[np.isinf(values)] = np.nan
        metrics = dict(zip(types, values, strict=True))
        conditions = results.conditions_in(span)
        columns = _identity(job, span, conditions, diverged)
        for name, dtype in types.items():
            columns[name] = arrow.nullable(metrics[name].astype(dtype, copy=False))
        if has_goals:
            columns |= _goal_progress(results, span, metrics)
        yield EpisodeChunk(
            conditions=[job.plan.grid.conditions[position].name for position in conditions],
            metrics=list(types),
            values=values,
            records=arrow.table(columns),
        )
