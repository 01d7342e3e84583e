"""Roll jobs out together, and yield each one's episodes as soon as they are all in."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.recorder import JobResults
from rbench_jax.policies.policy import Policy
from rbench_jax.rollout.request import Progress, Request
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.rollout.spread import observation_std
from rbench_jax.shifts.observation import lacks_ref_std
from rbench_jax.tasks.task import Task

#: The nominal episodes that `ref_std` is measured on, from the job's first seed.
REF_STD_EPISODES = 20


class _Destination(NamedTuple):
    results: JobResults
    checkpoint: int


def playable_conditions(results: JobResults, policy: Policy) -> dict[int, Scenario]:
    """The job's conditions by position, less the skipped ones.

    What `relative` noise leaves out is filled in from this policy's episodes without any shift.
    """
    job = results.job
    measured: dict[Task, list[float]] = {}
    conditions = {}
    for position, scenario in enumerate(job.plan.scenarios):
        if any(lacks_ref_std(shift.params) for shift in scenario.shifts):
            if scenario.task not in measured:
                measured[scenario.task] = _measure_ref_std(results, policy, scenario)
            results.ref_std.setdefault(position, []).append(measured[scenario.task])
            scenario = _with_ref_std(scenario, measured[scenario.task])
        if position not in job.skipped:
            conditions[position] = scenario
    return conditions


def _measure_ref_std(results: JobResults, policy: Policy, scenario: Scenario) -> list[float]:
    job = results.job
    nominal = job.plan.nominal
    unshifted = nominal if nominal.task == scenario.task else scenario.under(())
    seeds = range(job.first_seed, job.first_seed + REF_STD_EPISODES)
    return observation_std(job.runner, policy, unshifted, seeds, results.stopwatch).tolist()


def _with_ref_std(scenario: Scenario, ref_std: list[float]) -> Scenario:
    shifts = (
        replace(shift, params=shift.params.model_copy(update={"ref_std": tuple(ref_std)}))
        if lacks_ref_std(shift.params)
        else shift
        for shift in scenario.shifts
    )
    return scenario.under(tuple(shifts))


def _requests(results: JobResults) -> Iterator[tuple[Request, _Destination]]:
    """One for each checkpoint."""
    job = results.job
    for checkpoint, policy in enumerate(job.policy_set.policies):
        conditions = playable_conditions(results, policy)
        request = Request(
            policy,
            conditions=list(conditions.values()),
            played=[
                index for index, position in enumerate(conditions) if position not in job.settled
            ],
            seeds=job.seeds,
            stopwatch=results.stopwatch,
            tracker_for=job.tracker,
            on_steps=partial(results.add_steps, checkpoint),
            previous_seed=partial(job.previous_seed, checkpoint),
        )
        yield request, _Destination(results, checkpoint)


def score(jobs: Sequence[Job], progress: Progress) -> Generator[JobResults]:
    """Jobs of the same runner share its threads and programs."""
    for runner in dict.fromkeys(job.runner for job in jobs):
        destinations: dict[Request, _Destination] = {}
        for results in (JobResults(job) for job in jobs if job.runner == runner):
            if results.job.played:
                destinations.update(_requests(results))
            else:
                yield results
        unfinished = Counter(results.job for results, _ in destinations.values())
        for batch in runner.run(list(destinations), progress):
            results, checkpoint = destinations[batch.request]
            results.add_episodes(checkpoint, batch)
            if batch.completes_request:
                del destinations[batch.request]  # so that memory goes with each finished job
                unfinished[results.job] -= 1
                if not unfinished[results.job]:
                    yield results
