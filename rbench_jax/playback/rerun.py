"""Rebuild the job behind a result, and trace single episodes of it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rbench_jax.config.grid import parse_grid
from rbench_jax.config.options import Options
from rbench_jax.config.run_directory import Run
from rbench_jax.config.training_setup import policy_on
from rbench_jax.errors import InputError, located, unknown
from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.plan import Plan
from rbench_jax.evaluation.policy_set import PolicySet
from rbench_jax.evaluation.recorder import JobResults
from rbench_jax.evaluation.scoring import playable_conditions
from rbench_jax.metrics.statistics import Motion
from rbench_jax.metrics.tracker import MetricsTracker
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy
from rbench_jax.results.result import Result
from rbench_jax.rollout.request import EpisodeBatch, Request, StepBatch
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.tasks.card import parse_card
from rbench_jax.tasks.task import Task


@dataclass
class Trace:
    """One episode, step by step."""

    title: str
    scenario: Scenario
    episode_return: float = np.nan
    ending: str = ""

    def __post_init__(self) -> None:
        self._rows: list[np.ndarray] = []
        self.columns: dict[str, np.ndarray] = {}

    def stepped(self, batch: StepBatch) -> None:
        """Keep a segment's rows."""
        if batch.first_step[0] == 0:
            self._rows.clear()
        self._rows.append(batch.rows[: batch.valid_steps[0], 0, 1:])

    def finished(self, batch: EpisodeBatch) -> None:
        """Name the columns, and say how the episode ended."""
        names = batch.summary.names
        self.columns = dict(zip(names.statistics, np.concatenate(self._rows).T, strict=True))
        self.episode_return = float(batch.returns[0])
        at_failure = batch.summary.predicates.at_failure[0]
        causes = [name for name, held in zip(names.health, at_failure, strict=False) if not held]
        if np.isnan(self.episode_return):
            self.ending = "diverged"
        else:
            self.ending = f"fell ({', '.join(causes)})" if causes else "ended"

    def motion(self, field: str) -> np.ndarray | None:
        """A field's values, as steps x entries."""
        parts = [
            values for name, values in self.columns.items() if name.startswith(f"motion/{field}/")
        ]
        return np.stack(parts, axis=1) if parts else None

    @property
    def seconds(self) -> np.ndarray:
        return np.cumsum(self.columns["motion/dt/0"], dtype=float)


def choose_episode(result: Result, condition: str, episode: str) -> int:
    """A position in the condition's `returns`. The worst is one that diverged, if any did."""
    if condition not in result.conditions:
        raise InputError(unknown("condition", condition, result.conditions))
    if "skipped" in result[condition]:
        raise InputError(f"{condition!r} was skipped, so it has no episodes")
    returns = np.array(result[condition]["returns"], float)
    if episode == "worst":
        return int(returns.argmin())
    if not episode.isdecimal() or int(episode) >= len(returns):
        raise InputError(f"--episode should be 'worst', or a number from 0 to {len(returns) - 1}")
    return int(episode)


def _find(result: Result, recorded: str) -> Path:
    """The run may have moved with its result, or the command may be run from another folder."""
    assert result.path
    path, run = Path(recorded), Path(result.source)
    moved = (
        [result.path.resolve().parent.parent / path.relative_to(run)]
        if path.is_relative_to(run) and path != run
        else []
    )
    return next(
        (
            place
            for place in (*moved, result.provenance["working_directory"] / path)
            if place.exists()
        ),
        path,
    )


def job_of(result: Result, checkpoint: int) -> Job:
    data, provenance = result.data, result.provenance
    if not provenance:
        raise InputError(
            "another tool wrote this result, and it does not record its shifts. Score the run with rbench_jax.eval"
        )
    hints = Hints(**provenance["policy_options"])
    if hints.normalizer and str(hints.normalizer).lower() != "none":
        hints = replace(hints, normalizer=_find(result, str(hints.normalizer)))
    if provenance["config"]:
        config = _find(result, provenance["config"])
        algorithm = Run.open(config.parent, config).config.algorithm
        hints = replace(hints, algorithm=algorithm.name, hparams=algorithm.hparams)
    path = _find(result, np.atleast_1d(data["checkpoint"])[checkpoint])
    if not path.exists():
        raise InputError(
            f"its policy {str(path)!r} is not a file here. Put it back, or save a function policy and score the file"
        )
    policy, card = load_policy(path, hints), parse_card(data["task"], Path())
    if policy.digest != provenance["checkpoint_digests"][checkpoint]:
        raise InputError(
            f"{path} has changed since it was scored, so a replay would show another policy. Score it again"
        )
    with located("its grid"):
        plan = Plan.bind(card, parse_grid(provenance["grid"], "its grid", Path()), data["horizon"])
    settings = {
        "engine": data["engine"],
        "precision": provenance["precision"],
        "attack_recurrent": provenance["attack_recurrent"],
    }
    subject = PolicySet(
        data["method"],
        card,
        data["checkpoint_rule"],
        [str(path)],
        [policy_on(card, policy)],
        hints,
        Path(),
    )
    return Job.prepare(
        subject, plan, Options(seed=data["seed"], episodes=data["episodes"], **settings), None
    )


def trace_beside_nominal(job: Job, condition: str, episode: int) -> list[Trace]:
    """The whole grid's program runs it, since a program of another structure would round differently."""
    policy = job.subject.policies[0]
    by_position = playable_conditions(JobResults.blank(job), policy)
    scenarios = list(by_position.values())
    names = [written.name for written in job.plan.grid.conditions]
    unshifted = (
        scenario
        for scenario in scenarios
        if not scenario.shifts and scenario.task is job.plan.nominal.task
    )
    traces = [
        Trace(condition, by_position[names.index(condition)]),
        Trace("nominal", next(unshifted, job.plan.nominal)),
    ]

    def tracker_for(task: Task) -> MetricsTracker:
        return MetricsTracker((*job.tracker(task).families, Motion()), traces=True)

    requests = {}
    for trace in traces:
        conditions = scenarios if trace.scenario in scenarios else [trace.scenario]
        request = Request(
            policy,
            conditions,
            played=[conditions.index(trace.scenario)],
            seeds=job.seeds[episode : episode + 1],
            tracker_for=tracker_for,
            on_steps=trace.stepped,
        )
        requests[request] = trace
    for batch in job.runner.run(list(requests)):
        requests[batch.request].finished(batch)
    return traces
