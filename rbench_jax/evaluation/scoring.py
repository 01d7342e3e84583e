"""Roll jobs out together, and yield each one's episodes as soon as they are all in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.recorder import EpisodeRecorder, JobResults
from rbench_jax.policies.policy import Policy
from rbench_jax.rollout.request import Progress, Request
from rbench_jax.rollout.scenario import Scenario
from rbench_jax.rollout.spread import observation_std
from rbench_jax.shifts.observation import lacks_ref_std
from rbench_jax.tasks.task import Task

#: The nominal episodes that `ref_std` is measured on, from the job's first seed.
REF_STD_EPISODES = 20


def playable_conditions(scored: JobResults, policy: Policy) -> dict[int, Scenario]:
    """The job's conditions by position, less the skipped ones.

    What `relative` noise leaves out is filled in from this policy's episodes without any shift.
    """
    job = scored.job
    measured: dict[Task, list[float]] = {}
    conditions = {}
    for position, scenario in enumerate(job.plan.scenarios):
        if any(lacks_ref_std(shift.params) for shift in scenario.shifts):
            if scenario.task not in measured:
                measured[scenario.task] = _measure_ref_std(scored, policy, scenario)
            scored.ref_std.setdefault(position, []).append(measured[scenario.task])
            scenario = _with_ref_std(scenario, measured[scenario.task])
        if position not in job.skipped:
            conditions[position] = scenario
    return conditions


def _measure_ref_std(scored: JobResults, policy: Policy, scenario: Scenario) -> list[float]:
    job = scored.job
    nominal = job.plan.nominal
    unshifted = nominal if nominal.task == scenario.task else scenario.under(())
    seeds = range(job.seeds.start, job.seeds.start + REF_STD_EPISODES)
    return observation_std(job.runner, policy, unshifted, seeds, scored.stopwatch).tolist()


def _with_ref_std(scenario: Scenario, ref_std: list[float]) -> Scenario:
    shifts = (
        replace(shift, params=shift.params.model_copy(update={"ref_std": tuple(ref_std)}))
        if lacks_ref_std(shift.params)
        else shift
        for shift in scenario.shifts
    )
    return scenario.under(tuple(shifts))


def _requests(scored: JobResults) -> Iterator[tuple[Request, EpisodeRecorder]]:
    """One for each checkpoint."""
    job = scored.job
    for checkpoint, policy in enumerate(job.subject.policies):
        conditions = playable_conditions(scored, policy)
        recorder = EpisodeRecorder(scored, list(conditions), checkpoint)
        request = Request(
            policy,
            conditions=list(conditions.values()),
            played=range(len(conditions)),
            seeds=job.seeds,
            stopwatch=scored.stopwatch,
            tracker_for=job.tracker,
            on_steps=recorder.stepped,
        )
        yield request, recorder


def score(jobs: Sequence[Job], progress: Progress) -> Iterator[JobResults]:
    """Jobs of the same runner share its threads and programs."""
    for runner in dict.fromkeys(job.runner for job in jobs):
        recorders: dict[Request, EpisodeRecorder] = {}
        for scored in (JobResults.blank(job) for job in jobs if job.runner == runner):
            if len(scored.job.skipped) == len(scored.job.plan.scenarios):
                yield scored
            else:
                recorders.update(_requests(scored))
        for batch in runner.run(list(recorders), progress):
            scored = recorders[batch.request].scored
            recorders[batch.request].finished(batch)
            if batch.completes_request:
                del recorders[batch.request]
                if not any(recorder.scored is scored for recorder in recorders.values()):
                    yield scored
