"""From subjects and grids to jobs, and from jobs to saved results."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rbench_jax.config.grid import TASK_GRIDS, Grid, load_grid
from rbench_jax.config.options import Options
from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.episodes import EpisodeTable
from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.plan import plan_for
from rbench_jax.evaluation.policy_set import PolicySet
from rbench_jax.evaluation.record import header, record
from rbench_jax.evaluation.recorder import JobResults
from rbench_jax.evaluation.scoring import Progress, score
from rbench_jax.evaluation.sources import RunFolder, find_policies
from rbench_jax.evaluation.verification import episodes_needed, verification
from rbench_jax.files.atomic import claimed
from rbench_jax.files.names import file_name
from rbench_jax.results import store
from rbench_jax.results.result import Result
from rbench_jax.rollout.runner import Runner
from rbench_jax.tasks.card import TaskCard, load_card

DEFAULT_GRID = "part1"
#: A job that takes step traces keeps a file open, and systems limit how many a process may have.
_TRACED_AT_ONCE = 64


@dataclass
class Study:
    """Any number of subjects on any number of grids. Bad shared input raises; a bad subject joins `failures`."""

    options: Options
    grid_sources: Sequence[Any]
    #: Whether results go to their usual folders when `options.out` is not set.
    saves: bool
    #: Whether a stored result of the same inputs stands in for its job.
    resumes: bool = False
    jobs: list[Job] = field(default_factory=list)
    up_to_date: list[Result] = field(default_factory=list)
    failures: list[InputError] = field(default_factory=list)
    _claimed: dict[Path, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._grids = [load_grid(source) for source in self.grid_sources]
        self._card = None if self.options.task is None else load_card(self.options.task)

    @cached_property
    def _default_grid(self) -> Grid:
        return load_grid(DEFAULT_GRID)

    def _grids_for(self, card: TaskCard) -> list[Grid]:
        """`part1` and `part3` stand for the task's own version of that part, where it has one."""
        own = TASK_GRIDS.get(card.env_id, {})
        return [
            load_grid(own[source]) if isinstance(source, str) and source in own else grid
            for source, grid in zip(self.grid_sources, self._grids, strict=True)
        ]

    def add(self, source: Any, params: Any = None, subfolder: Path = Path()) -> None:
        try:
            subject = find_policies(source, params, self.options, self._card)
            grids = self._grids_for(subject.card) or [
                subject.own_grid()
                or load_grid(
                    TASK_GRIDS.get(subject.card.env_id, {}).get(DEFAULT_GRID, self._default_grid)
                )
            ]
        except InputError as error:
            self.failures.append(error)
            return
        out = (
            self.options.out / subfolder
            if self.options.out
            else subject.default_out
            if self.saves
            else None
        )
        for grid in grids:
            try:
                self._add_job(subject, grid, out)
            except InputError as error:
                named = any(subject.label in place for place in error.places) or not self.resumes
                self.failures.append(
                    error if named else InputError(error.problem, subject.label, *error.places)
                )

    def add_runs(self, runs: Sequence[Path], share: slice = slice(None)) -> None:
        """Under one `out`, each of several runs keeps its <name>/<seed>, and as much more as tells them apart."""
        common = Path(
            os.path.commonpath(
                [run.resolve().parent.parent if len(runs) > 1 else run.resolve() for run in runs]
            )
        )
        for run in runs[share]:
            self.add(
                RunFolder(run),
                subfolder=Path(*map(file_name, run.resolve().relative_to(common).parts)),
            )

    def _add_job(self, subject: PolicySet, grid: Grid, out: Path | None) -> None:
        if self.options.collision:
            subject = replace(
                subject, card=subject.card.model_copy(update={"collision": self.options.collision})
            )
        job = Job.prepare(
            subject, plan_for(subject.card, grid, self.options.horizon), self.options, out
        )
        if job.path:
            if job.path.resolve() in self._claimed:
                raise InputError(
                    f"{grid.source} and {self._claimed[job.path.resolve()]} would both be saved here. Rename one",
                    str(job.path),
                )
            self._claimed[job.path.resolve()] = grid.source
            stored = store.check_destination(job.path, header(job), self.options.overwrite)
            # A function may have changed under the same name.
            if stored and self.resumes and not self.options.statistics:
                self.up_to_date.append(stored)
                return
        self.jobs.append(job)

    @cached_property
    def warnings(self) -> list[str]:
        """Of all the jobs, once they have been added."""
        return list(dict.fromkeys(warning for job in self.jobs for warning in job.warnings))

    def later_warnings(self, result: Result) -> list[str]:
        """Those of a result that `warnings` could not give before the rollout."""
        return [warning for warning in result.data["warnings"] if warning not in self.warnings]

    def run(self, progress: Progress) -> Iterator[Result]:
        """Each result is saved before it is yielded."""
        at_once = _TRACED_AT_ONCE if self.options.save_step_metrics else max(len(self.jobs), 1)
        for first in range(0, len(self.jobs), at_once):
            yield from self._run_together(self.jobs[first : first + at_once], progress)

    def _run_together(self, jobs: list[Job], progress: Progress) -> Iterator[Result]:
        with ExitStack() as stack:
            for folder in {job.out for job in jobs if job.out and self.options.save_step_metrics}:
                with located(folder):
                    stack.enter_context(claimed(folder))
            # Closing it stops the threads that write traces, before the claims are given up.
            finished = closing(score(jobs, progress))  # type: ignore[type-var]
            for scored in stack.enter_context(finished):
                table = EpisodeTable(scored)
                path = scored.job.path
                data = record(table)
                if self.options.verify:
                    data["verification"] = _verified(scored, progress)
                try:
                    if path:
                        store.save(path, data, table)
                except InputError as error:
                    self.failures.append(error)
                else:
                    yield Result(data, path, None if path else table)


def _verified(scored: JobResults, progress: Progress) -> dict[str, Any]:
    """Score the job again on C MuJoCo. If it has too few episodes, both engines play more."""
    job = scored.job
    names = {
        position: condition.name
        for position, condition in enumerate(job.plan.grid.conditions)
        if position not in job.skipped
    }
    seeds = range(
        job.seeds.start, job.seeds.start + max(len(job.seeds), episodes_needed(len(names)))
    )
    ours = scored.returns
    if seeds != job.seeds:
        untraced = job.options.model_copy(update={"save_step_metrics": False})
        (longer,) = score([replace(job, options=untraced, seeds=seeds)], progress)
        ours = np.concatenate([ours, longer.returns[..., len(job.seeds) :]], axis=-1)
    untracked = Options(track_metrics=False, attack_recurrent=job.options.attack_recurrent)
    on_c = Runner.reference()
    (reference,) = score([replace(job, options=untracked, seeds=seeds, runner=on_c)], progress)
    return verification(
        {name: ours[position] for position, name in names.items()},
        {name: reference.returns[position] for position, name in names.items()},
        scored=len(job.seeds),
    )
