"""Roll jobs out together, and yield each one's episodes as soon as they are all in."""

import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from rbench_jax.policies.policy import Policy
from rbench_jax.protocol.filing import Filing, Scored
from rbench_jax.protocol.job import Job
from rbench_jax.rollout import scheduler
from rbench_jax.rollout.hardware import Hardware
from rbench_jax.rollout.scenario import Ensemble, Scenario
from rbench_jax.rollout.tracker import ObservationSums
from rbench_jax.rollout.work import ObservationSpread, Work, split_by_cost
from rbench_jax.shifts.observation import lacks_ref_std


class Progress:
    """Hears how a scoring is going. This one stays silent."""

    def compiling(self) -> None: ...

    def episodes(self, done: int, total: int) -> None: ...


#: The nominal episodes that `ref_std` is measured on, from the job's first seed.
REF_STD_EPISODES = 20


_ensemble = functools.lru_cache(16)(Ensemble.of)


class Scorer:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware

    def ensemble(self, scenarios: tuple[Scenario, ...]) -> Ensemble:
        return _ensemble(scenarios, self.hardware.engine, self.hardware.dtype)

    def compile(self, scored: Scored, works: list[Work]) -> None:
        started = time.perf_counter()
        for work, device in itertools.product(works, dict.fromkeys(self.hardware.workers)):
            work.program.compiled_for(device)
        scored.compile_seconds += time.perf_counter() - started

    def with_ref_std(self, scored: Scored, policy: Policy, scenarios: list[Scenario]) -> list[Scenario]:
        """Fill in what `relative` noise leaves out, from this policy's episodes without any shift."""
        measured: dict[Any, list[float]] = {}
        filled = []
        for position, scenario in enumerate(scenarios):
            if any(map(lacks_ref_std, (shift.params for shift in scenario.shifts))):
                if scenario.task not in measured:
                    nominal = scored.job.plan.nominal
                    unshifted = nominal if nominal.task == scenario.task else scenario.under(())
                    measured[scenario.task] = self._measure(scored, policy, unshifted)
                scored.ref_std.setdefault(position, []).append(measured[scenario.task])
                ref_std = {"ref_std": tuple(measured[scenario.task])}
                shifts = [
                    replace(s, params=s.params.model_copy(update=ref_std)) if lacks_ref_std(s.params) else s
                    for s in scenario.shifts
                ]
                scenario = scenario.under(tuple(shifts))
            filled.append(scenario)
        return filled

    def _measure(self, scored: Scored, policy: Policy, scenario: Scenario) -> list[float]:
        first, spread = scored.job.seeds.start, ObservationSpread(REF_STD_EPISODES, scenario.task.observation_size)
        seeds, ensemble = range(first, first + REF_STD_EPISODES), self.ensemble((scenario,))
        work = Work(ensemble, [0], policy, seeds, ObservationSums(), spread, self.hardware.lanes(ensemble, len(seeds)))
        self.compile(scored, [work])
        list(scheduler.run([work], self.hardware, lambda _: None))
        return spread.std()

    def works(self, scored: Scored) -> list[Work]:
        job, works = scored.job, []
        started = time.perf_counter()
        for checkpoint, policy in enumerate(job.subject.policies):
            scenarios, by_task = self.with_ref_std(scored, policy, job.plan.scenarios), dict[Any, list[int]]()
            for position in sorted(set(range(len(scenarios))) - job.skipped.keys()):
                by_task.setdefault(scenarios[position].task, []).append(position)
            for positions in by_task.values():
                ensemble = self.ensemble(tuple(scenarios[position] for position in positions))
                filing, lanes = (
                    Filing(scored, positions, checkpoint),
                    self.hardware.lanes(ensemble, len(positions) * len(job.seeds)),
                )
                tracker = job.tracker(ensemble.environment.task)
                works += [
                    Work(ensemble, members, policy, job.seeds, tracker, filing, lanes)
                    for members in split_by_cost(ensemble)
                ]
        self.compile(scored, works)
        scored.rollout_seconds = time.perf_counter() - started - scored.compile_seconds
        return works


def score(jobs: Sequence[Job], progress: Progress) -> Iterator[Scored]:
    for hardware in dict.fromkeys(job.hardware for job in jobs):
        yield from _score_together([job for job in jobs if job.hardware == hardware], hardware, progress)


def _score_together(jobs: list[Job], hardware: Hardware, progress: Progress) -> Iterator[Scored]:
    progress.compiling()
    scorer = Scorer(hardware)
    with jax.enable_x64(hardware.dtype == np.float64):
        pending = {scored: scorer.works(scored) for scored in map(Scored.blank, jobs)}
    yield from [scored for scored, works in pending.items() if not works]
    owners = {work: scored for scored, works in pending.items() for work in works}
    total = sum(work.size for work in owners)
    for work in scheduler.run(list(owners), hardware, lambda done: progress.episodes(done, total)):
        scored = owners.pop(work)
        if not any(other in owners for other in pending[scored]):
            works = pending.pop(scored)
            scored.rollout_seconds += max(work.ended for work in works) - min(work.started for work in works)
            yield scored
