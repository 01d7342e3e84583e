"""How much each feature of the observation varies under a policy."""

import numpy as np

from rbench_jax.policies.policy import Policy
from rbench_jax.rollout.request import Request, Stopwatch
from rbench_jax.rollout.runner import Runner
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.rollout.tracker import ObservationSums


def observation_std(
    runner: Runner, policy: Policy, scenario: Scenario, seeds: range, stopwatch: Stopwatch
) -> np.ndarray:
    """The standard deviation over all steps of the episodes that do not diverge."""
    request = Request(policy, [scenario], [0], seeds, stopwatch, lambda _: ObservationSums())
    # By episode, so that the order in which they finish cannot change the sum.
    sums = np.zeros((len(seeds), 2, scenario.task.observation_size))
    steps = 0
    for batch in runner.run([request]):
        valid = ~np.isnan(batch.returns)
        sums[batch.episode[valid]] = batch.summary[valid]
        steps += batch.lengths[valid].sum()
    mean, mean_square = sums.sum(axis=0) / max(steps, 1)
    return np.sqrt(np.maximum(mean_square - mean**2, 0))
