"""Add episodes to each condition of a job until its standard error is small enough."""

import math
from dataclasses import replace

import numpy as np

from rbench_jax.evaluation.recorder import JobResults
from rbench_jax.evaluation.scoring import score
from rbench_jax.limits import MAX_EPISODES, MAX_UNTIL_SE_EPISODES
from rbench_jax.rollout.request import Progress

#: Fewer episodes too often all miss a fall, and show a spread that is far too small.
_FEWEST_EPISODES = 20
#: Each round adds at least this share, so that there are few.
_LEAST_GROWTH = 0.25


def _needed(results: JobResults, position: int, target: float) -> int:
    """How many episodes a condition needs in all. None helps one that has diverged."""
    returns = results.episodes_of(position).returns
    if np.isnan(returns).any():
        return 0
    if len(returns) < _FEWEST_EPISODES:
        return _FEWEST_EPISODES
    return math.ceil(len(returns) * min(results.standard_error(position) / target, 1e6) ** 2)


def add_episodes(results: JobResults, target: float, progress: Progress) -> None:
    """Play further rounds, each on the next seeds, of the conditions that are not yet settled."""
    job = results.job
    most = min(MAX_UNTIL_SE_EPISODES, MAX_EPISODES // len(job.plan.scenarios))
    played = len(job.seeds)
    while played < most:
        needs = {position: _needed(results, position, target) for position in job.played}
        settled = frozenset(position for position, need in needs.items() if need <= played)
        if len(settled) == len(needs):
            return
        least = min(need for need in needs.values() if need > played)
        total = min(max(least, math.ceil(played * (1 + _LEAST_GROWTH))), most)
        seeds = range(job.seeds.start + played, job.seeds.start + total)
        further = replace(job, seeds=seeds, earlier_episodes=played, settled=settled)
        results.further += score([further], progress)
        played = total
