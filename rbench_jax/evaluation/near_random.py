"""The last net under a wrongly loaded policy: say so when it does little better than chance."""

from collections.abc import Iterator
from typing import NamedTuple

from rbench_jax.evaluation.job import Job
from rbench_jax.policies.baselines import BASELINE
from rbench_jax.results.model import ConditionEntry
from rbench_jax.results.result import NEAR_RANDOM
from rbench_jax.tasks.card import is_users_task
from rbench_jax.tasks.registry import checked_arguments
from rbench_jax.tasks.versions import latest_id

#: On a task's own scale, a random policy scores 0 and an expert 100.
LOW_SCORE = 5.0
# Gymnasium's arguments that change the observation alone, and so no return without a policy.
_OBSERVATION_ARGUMENTS = ("include_", "exclude_")


class Baseline(NamedTuple):
    """Returns without a policy. Doing nothing can far outdo random actions: an Ant stands."""

    horizon: int
    random_mean: float
    random_sd: float
    idle_mean: float

    @property
    def ceiling(self) -> float:
        """The highest mean return that is still about what no policy earns."""
        return max(
            self.random_mean + 2 * self.random_sd, self.idle_mean + 0.1 * abs(self.idle_mean)
        )


#: As benchmarks/random_returns.py prints them.
BASELINES = {
    "Ant-v5": Baseline(1000, -37.2, 63.8, 994.9),
    "HalfCheetah-v5": Baseline(1000, -283.2, 78.3, -0.3),
    "Hopper-v5": Baseline(1000, 15.8, 13.4, 149.3),
    "Humanoid-v5": Baseline(1000, 116.5, 33.1, 198.0),
    "HumanoidStandup-v5": Baseline(1000, 34090.4, 3020.5, 29831.0),
    "InvertedDoublePendulum-v5": Baseline(1000, 51.1, 17.3, 88.5),
    "InvertedPendulum-v5": Baseline(1000, 5.3, 3.6, 25.4),
    "Pusher-v5": Baseline(100, -150.2, 7.0, -54.8),
    "Reacher-v5": Baseline(50, -42.8, 3.5, -12.2),
    "Swimmer-v5": Baseline(1000, 0.4, 10.4, 1.7),
    "Walker2d-v5": Baseline(1000, 1.4, 6.2, 92.6),
}


def _baseline(job: Job) -> Baseline | None:
    """It holds only for the task as it was measured, or an earlier version of that."""
    nominal = job.plan.nominal
    env_id = nominal.task.env_id
    baseline = None if is_users_task(job.plan.card) else BASELINES.get(latest_id(env_id))
    changed = checked_arguments(env_id, job.plan.card.env_kwargs)
    is_stock = all(name.startswith(_OBSERVATION_ARGUMENTS) for name in changed)
    return baseline if baseline and is_stock and baseline.horizon == nominal.horizon else None


def _comparison(job: Job, entry: ConditionEntry) -> str | None:
    if entry.score is not None and entry.score < LOW_SCORE:
        return f"it scores {entry.score:.1f}, where a random policy scores 0 and an expert 100"
    baseline = _baseline(job)
    if baseline and entry.return_mean is not None and entry.return_mean <= baseline.ceiling:
        return (
            f"it returns {entry.return_mean:.1f}, where random actions return "
            f"{baseline.random_mean:.1f} and no action {baseline.idle_mean:.1f}"
        )
    return None


def near_random_warnings(job: Job, entries: dict[str, ConditionEntry]) -> Iterator[str]:
    """At most one, from the first unshifted condition. Episodes cut short prove nothing."""
    plan = job.plan
    unshifted = [
        entries[condition.name]
        for condition in plan.grid.conditions
        if not (condition.shifts or condition.env_id or condition.env_kwargs)
    ]
    if job.policy_set.policies[0].format == BASELINE or not job.policy_set.is_latest:
        return
    if plan.nominal.horizon < plan.nominal.time_limit or not unshifted:
        return
    if comparison := _comparison(job, unshifted[0]):
        yield (
            f"{job.policy_set.label}: the nominal result {NEAR_RANDOM}: {comparison}. "
            "If the policy did better in training, check its normaliser, activation, squashing "
            "and task before you use this"
        )
