"""A scored job's episodes, read back in order and in chunks, as metrics, aggregates and records."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rbench_jax.evaluation.recorder import JobResults
from rbench_jax.metrics.episode import Aggregate, episode_metrics
from rbench_jax.metrics.spool import CHUNK
from rbench_jax.metrics.tracker import CONJUNCT, WHOLE_GOAL, Names
from rbench_jax.physics.doubt import Doubt
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.shifts.draws import Stream


class Chunk(NamedTuple):
    numbers: range
    #: Episodes x the table's metrics. A diverged episode's are all NaN.
    values: np.ndarray
    names: Names
    changes: Iterator[np.ndarray]


def _drawn_shifts(scenario: Scenario, seed: int) -> list[dict[str, Any]]:
    """What each shift drew for the episode as a whole. Draws made at every step are not listed."""
    return [
        {
            "shift": number,
            "target": shift.target,
            "mode": shift.mode,
            **effect.drawn(Stream(effect, seed).episode_draw),
        }
        for number, (shift, effect) in enumerate(
            zip(scenario.shifts, scenario.effects, strict=True), 1
        )
        if effect.drawn and effect.stage.episode_draw.size
    ]


def _trace(changes: list[list[int]], bit: int) -> list[list[int]]:
    points = ([step, bits >> bit & 1] for step, bits in changes)
    return [next(run) for _, run in itertools.groupby(points, lambda point: point[1])]


def _goal_progress(
    names: Names, metrics: dict[str, Any], changes: list[list[int]]
) -> dict[str, Any]:
    progress = [
        {"index": bit, "metric_key": CONJUNCT + name, "predicate": name}
        | {
            part: metrics[f"stats/{CONJUNCT}{name}/{part}"]
            for part in ("initial", "first_true_step", "final", "max", "mean")
        }
        | {"trace": _trace(changes, bit)}
        for bit, name in enumerate(names.conjuncts)
    ]
    return (
        {"goal_progress": progress, f"{WHOLE_GOAL}_trace": _trace(changes, len(progress))}
        if progress
        else {}
    )


class EpisodeTable:
    def __init__(self, scored: JobResults) -> None:
        self.scored, self.job = scored, scored.job
        self.per_condition = scored.returns[0].size
        self.size = len(scored.spools) * self.per_condition

    def _spans(self) -> Iterator[tuple[Any, range]]:
        """Runs of neighbouring conditions that share a spool, cut into chunks."""
        for spool, run in itertools.groupby(
            range(len(self.scored.returns)), self.scored.spools.get
        ):
            conditions = list(run)
            numbers = range(
                conditions[0] * self.per_condition, (conditions[-1] + 1) * self.per_condition
            )
            yield from (
                (spool, numbers[first : first + CHUNK])
                for first in range(0, len(numbers), CHUNK)
                if spool
            )

    def _columns(
        self, spool: Any, numbers: range
    ) -> tuple[dict[str, np.ndarray], Iterator[np.ndarray]]:
        (summary, changes), rows = spool.get(numbers), slice(numbers.start, numbers.stop)
        return episode_metrics(
            summary,
            self.scored.lengths.ravel()[rows],
            self.scored.returns.ravel()[rows],
            self.job.plan.nominal.collision,
        ), changes

    @cached_property
    def metrics(self) -> list[str]:
        firsts = dict(reversed(list(self._spans())))
        return list(
            dict.fromkeys(
                name
                for spool in reversed(firsts)
                for name in self._columns(spool, firsts[spool][:1])[0]
            )
        )

    def chunks(self) -> Iterator[Chunk]:
        for spool, numbers in self._spans():
            columns, changes = self._columns(spool, numbers)
            values = np.stack(
                [columns.get(name, np.full(len(numbers), np.nan)) for name in self.metrics],
                axis=1,
                dtype=float,
            )
            values[np.isnan(columns["return"])] = np.nan
            yield Chunk(numbers, values, spool.names, changes)

    def by_condition(self) -> Iterator[tuple[str, dict[str, dict[str, float | None]]]]:
        """Each condition's name and aggregates."""

        def pieces() -> Iterator[tuple[int, np.ndarray]]:
            for chunk in self.chunks():
                conditions, starts = np.unique(
                    np.array(chunk.numbers) // self.per_condition, return_index=True
                )
                yield from zip(conditions.tolist(), np.split(chunk.values, starts[1:]), strict=True)

        for condition, own in itertools.groupby(pieces(), lambda piece: piece[0]):
            yield (
                self.job.plan.grid.conditions[condition].name,
                self._aggregated(rows for _, rows in own),
            )

    def overall(self) -> dict[str, dict[str, float | None]]:
        return self._aggregated(chunk.values for chunk in self.chunks())

    def _aggregated(self, blocks: Iterable[np.ndarray]) -> dict[str, dict[str, float | None]]:
        aggregate = Aggregate(len(self.metrics))
        for rows in blocks:
            aggregate.add(rows)
        return aggregate.by_name(self.metrics)

    def outcomes(self) -> dict[int, dict[str, Any]]:
        """Per condition, the shares of episodes that succeeded and that fell, and those played on C."""
        counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(self.scored.returns)))
        for spool, numbers in self._spans():
            conditions = np.arange(numbers.start, numbers.stop) // self.per_condition
            for name, happened in self._columns(spool, numbers)[0].items():
                if name in ("success_once", "fail_once", "collision") or name.startswith(
                    "fail_cause/"
                ):
                    np.add.at(counts[name], conditions, happened)
        diverged = np.isnan(self.scored.returns).any(axis=(1, 2))
        shares = {
            name: [
                None if void else round(count / self.per_condition, 12)
                for count, void in zip(own.tolist(), diverged, strict=True)
            ]
            for name, own in counts.items()
        }
        outcomes: dict[int, dict[str, Any]] = {}
        for condition, spool in self.scored.spools.items():
            task, own = spool.names, {name: values[condition] for name, values in shares.items()}
            outcomes[condition] = {"success_rate": own["success_once"]} if task.goals else {}
            if "collision" in own:
                outcomes[condition]["collision_rate"] = own["collision"]
            if task.health:
                causes = {name: own[f"fail_cause/{name}"] for name in task.health}
                outcomes[condition] |= {"fall_rate": own["fail_once"], "fall_causes": causes}
        for condition in np.flatnonzero(self.scored.doubts.any(axis=(1, 2))).tolist():
            doubts = self.scored.doubts[condition].ravel()
            outcomes[condition]["played_on_mujoco"] = {
                Doubt(doubt).name.lower(): np.flatnonzero(doubts == doubt).tolist()
                for doubt in np.unique(doubts[doubts > 0]).tolist()
            }
        return outcomes

    def aggregates(self) -> dict[str, Any]:
        return {"metrics": self.overall(), "metrics_per_condition": dict(self.by_condition())}

    def records(self) -> Iterator[dict[str, Any]]:
        job = self.job
        for chunk in self.chunks():
            rows = np.where(np.isfinite(chunk.values), chunk.values, None).tolist()  # type: ignore[call-overload]
            for number, row, changes in zip(chunk.numbers, rows, chunk.changes, strict=True):
                sim_env, episode = divmod(number, len(job.seeds))
                condition, checkpoint = divmod(sim_env, len(job.subject.checkpoints))
                scenario, metrics = (
                    job.plan.scenarios[condition],
                    dict(zip(self.metrics, row, strict=True)),
                )
                varying = any(effect.stage.signal == "period" for effect in scenario.effects)
                yield {
                    "sim_env_idx": sim_env,
                    "episode_idx_for_sim_env": episode,
                    "condition": job.plan.grid.conditions[condition].name,
                    "checkpoint": job.subject.checkpoints[checkpoint],
                    "seed": job.seeds[episode],
                    "drawn_shifts": _drawn_shifts(scenario, job.seeds[episode]),
                    "diverged": metrics["return"] is None,
                    "step_dt_s": None
                    if varying
                    else scenario.task.frame_skip * scenario.task.model.opt.timestep,
                    "video_path": None,
                    **metrics,
                    **_goal_progress(chunk.names, metrics, changes.tolist()),
                }
