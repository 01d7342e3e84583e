"""What every probe works with: one policy on one task, scored under any shifts."""

from collections.abc import Sequence
from functools import cached_property
from typing import TypedDict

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


class WrittenShift(TypedDict):
    """A shift as a grid file holds it."""

    target: str
    mode: str
    params: dict[str, object]


Shifts = list[WrittenShift]

#: Probes search on seeds from here. The protocol's seeds are kept for confirming what they find.
SEARCH_SEED = 1_000_000
CONFIRMING_EPISODES = 100


class ProbeContext:
    """Plays a probe's episodes, hands out its seeds and counts what it has spent."""

    def __init__(self, policy_set: PolicySet, options: Options) -> None:
        if len(policy_set.policies) > 1:
            raise InputError(
                f"a probe takes one checkpoint, but the rule {policy_set.rule} gives several. "
                "Pass --checkpoint last"
            )
        plan = Plan.bind(policy_set.card, load_grid("nominal"), options.horizon, options.engine)
        self.job = Job.prepare(policy_set, plan, options, None)
        self.method = policy_set.method
        self.policy = policy_set.policies[0]
        self.nominal = self.job.plan.nominal
        self.task = self.nominal.task
        first_seed = self.job.seeds.start
        self.held_out = range(first_seed, first_seed + (options.episodes or CONFIRMING_EPISODES))
        self._next_seed = max(SEARCH_SEED, self.held_out.stop)
        # What has been simulated so far. The seconds leave out compiling.
        self.episodes = 0
        self.steps = 0
        self.seconds = 0.0

    @property
    def measure(self) -> str:
        """The unit of findings: the score or, for a task without a score range, the return."""
        return "score" if self.job.plan.card.score else "return"

    def in_points[Returns: (float, np.ndarray)](self, returns: Returns) -> Returns:
        """Convert returns to the `measure`."""
        scale = self.job.plan.card.score
        return scale.normalise(returns) if scale else returns

    def fresh_seeds(self, count: int) -> range:
        """Seeds that neither the search so far nor the confirmation uses."""
        self._next_seed += count
        return range(self._next_seed - count, self._next_seed)

    def scenario(self, shifts: Shifts) -> Scenario:
        """The task under these shifts."""
        return self.nominal.under(parse_shifts(shifts))

    def takes(self, shifts: Shifts) -> bool:
        """Whether the task has what these shifts need."""
        try:
            self.scenario(shifts)
        except InputError:
            return False
        return True

    def differentiable(
        self, shifts: Shifts, seeds: Sequence[int], steps: int, window: int | None = None
    ) -> DifferentiableRollout:
        """The first `steps` of these episodes, as a function of the shifts' values."""
        return DifferentiableRollout(self.scenario(shifts), self.policy, seeds, steps, window)

    def scores(
        self, conditions: Sequence[Shifts], seeds: range, like: Sequence[Scenario] = ()
    ) -> np.ndarray:
        """Conditions x episodes, with NaN where one diverged.

        The conditions in `like` are not played, but keep the compiled program the same.
        """
        request = Request(
            self.policy,
            conditions=[*like, *map(self.scenario, conditions)],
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
        """The standard deviation of each of the policy's inputs over nominal episodes."""
        return observation_std(
            self.job.runner, self.policy, self.nominal, self.fresh_seeds(32), Stopwatch()
        )
