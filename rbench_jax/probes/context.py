"""What every probe works with: one policy on one task, scored under any shifts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rbench_jax.config.grid import load_grid
from rbench_jax.config.options import Options
from rbench_jax.errors import InputError
from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.plan import Plan
from rbench_jax.evaluation.policy_set import PolicySet
from rbench_jax.rollout.differentiable import DifferentiableRollout
from rbench_jax.rollout.request import Request, Stopwatch
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.rollout.spread import observation_std
from rbench_jax.shifts.modes import parse_shifts

Shifts = list[dict[str, Any]]

#: Probes search on seeds from here, far from the protocol's, which are kept for confirming what they find.
SEARCH_SEED = 1_000_000
CONFIRMING_EPISODES = 100


class ProbeContext:
    def __init__(self, subject: PolicySet, options: Options) -> None:
        if len(subject.policies) > 1:
            raise InputError(
                f"a probe takes one checkpoint, but the rule {subject.rule} gives several. Pass --checkpoint last"
            )
        self.job = Job.prepare(
            subject, Plan.bind(subject.card, load_grid("nominal"), options.horizon), options, None
        )
        self.policy, self.nominal, self.task = (
            subject.policies[0],
            self.job.plan.nominal,
            self.job.plan.nominal.task,
        )
        self.held_out = range(
            self.job.seeds.start, self.job.seeds.start + (options.episodes or CONFIRMING_EPISODES)
        )
        self._next_seed = SEARCH_SEED if self.held_out.stop <= SEARCH_SEED else self.held_out.stop
        #: What has been simulated so far. The seconds leave out compiling.
        self.episodes, self.steps, self.seconds = 0, 0, 0.0

    @property
    def measure(self) -> str:
        return "score" if self.job.plan.card.score else "return"

    def in_points(self, returns: Any) -> Any:
        scale = self.job.plan.card.score
        return scale.normalise(returns) if scale else returns

    def fresh_seeds(self, count: int) -> range:
        self._next_seed += count
        return range(self._next_seed - count, self._next_seed)

    def scenario(self, shifts: Shifts) -> Scenario:
        return self.nominal.under(parse_shifts(shifts))

    def differentiable(
        self, shifts: Shifts, seeds: Sequence[int], steps: int, window: int | None = None
    ) -> DifferentiableRollout:
        return DifferentiableRollout(self.scenario(shifts), self.policy, seeds, steps, window)

    def scores(
        self, conditions: Sequence[Shifts], seeds: range, like: Sequence[Shifts] = ()
    ) -> np.ndarray:
        """Conditions x episodes, with NaN where one diverged. `like` is not run, but keeps the program the same."""
        request = Request(
            self.policy,
            conditions=list(map(self.scenario, [*like, *conditions])),
            played=range(len(like), len(like) + len(conditions)),
            seeds=seeds,
        )
        returns = np.zeros((len(conditions), len(seeds)))
        for batch in self.job.runner.run([request]):
            returns[batch.condition - len(like), batch.episode] = batch.returns
            self.steps += int(batch.lengths.sum())
        self.episodes += returns.size
        self.seconds += request.stopwatch.rollout_seconds
        return self.in_points(returns)

    @cached_property
    def observation_std(self) -> np.ndarray:
        return observation_std(
            self.job.runner, self.policy, self.nominal, self.fresh_seeds(32), Stopwatch()
        )


def mean_and_error(scores: np.ndarray) -> dict[str, float | None]:
    """With its standard error. Nothing, if an episode diverged."""
    if np.isnan(scores).any():
        return {"mean": None, "standard_error": None}
    return {
        "mean": float(scores.mean()),
        "standard_error": float(scores.std(ddof=1) / np.sqrt(len(scores)))
        if len(scores) > 1
        else None,
    }


def shown(estimate: dict[str, float | None] | None, decimals: int = 1) -> str:
    if estimate is None or estimate["mean"] is None:
        return "" if estimate is None else "diverged"
    error = estimate["standard_error"]
    return f"{estimate['mean']:.{decimals}f}" + (
        "" if error is None else f" ± {error:.{decimals}f}"
    )
