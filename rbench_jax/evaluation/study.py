"""From policies and grids to jobs, and from jobs to saved results."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from rbench_jax.config.grid import TASK_GRIDS, Grid, GridSource, is_benchmarks, load_grid
from rbench_jax.config.options import ALL_CHECKPOINTS, Options
from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.episodes import episode_chunks
from rbench_jax.evaluation.every_checkpoint import every_checkpoint
from rbench_jax.evaluation.header import header_of
from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.plan import Plan, default_grid
from rbench_jax.evaluation.policy_set import PolicySet
from rbench_jax.evaluation.record import record_of
from rbench_jax.evaluation.recorder import JobResults
from rbench_jax.evaluation.scoring import score
from rbench_jax.evaluation.sources import PolicySource, RunFolder, find_policies
from rbench_jax.evaluation.until_se import add_episodes
from rbench_jax.evaluation.verification import compare_engines, episodes_needed
from rbench_jax.files.atomic import claimed
from rbench_jax.files.names import file_name
from rbench_jax.results import store
from rbench_jax.results.model import Record, Verification
from rbench_jax.results.result import Result, Unsaved
from rbench_jax.rollout.request import Progress
from rbench_jax.rollout.runner import Runner
from rbench_jax.tasks.card import load_card

#: A job that takes step traces keeps a file open, and systems limit how many a process may have.
_TRACED_AT_ONCE = 64


class Study:
    """Any number of runs or policies on any number of grids.

    Bad input that they share raises `InputError`. One that is bad by itself joins `failures`.
    """

    def __init__(
        self,
        options: Options,
        grids: Sequence[GridSource | Grid],
        saves: bool,
        resumes: bool = False,
    ) -> None:
        self.options = options
        #: Whether results go to their usual folders when `options.out` is not set.
        self.saves = saves
        #: Whether a stored result of the same inputs stands in for its job.
        self.resumes = resumes
        self.jobs: list[Job] = []
        self.up_to_date: list[Result] = []
        #: False where another process saves the same results.
        self._is_writer = True
        self.failures: list[InputError] = []
        #: Why each video that was asked for is missing.
        self._unfilmed: list[str] = []
        self._grids = [(source, load_grid(source)) for source in grids]
        self._card = None if options.task is None else load_card(options.task)
        #: By a result's path, where the grid that takes it came from.
        self._taken: dict[Path, str] = {}

    def add(self, source: PolicySource, params: object = None, subfolder: Path = Path()) -> None:
        """Add a job for each grid. Under `options.out`, its results go to `subfolder`."""
        try:
            if self.resumes and self.options.checkpoint == ALL_CHECKPOINTS:
                policy_sets = every_checkpoint(source, self.options, self._card)
            else:
                policy_sets = [find_policies(source, params, self.options, self._card)]
            grids = self._grids_for(policy_sets[0])
        except InputError as error:
            self.failures.append(error)
            return
        for policy_set in policy_sets:
            self._add_jobs(policy_set, grids, subfolder)

    def _add_jobs(self, policy_set: PolicySet, grids: list[Grid], subfolder: Path) -> None:
        on_card = self.options.model_dump(include={"collision", "episode_end"}, exclude_none=True)
        policy_set = replace(policy_set, card=policy_set.card.model_copy(update=on_card))
        out = policy_set.default_out if self.saves else None
        if out and subfolder.parts and not policy_set.run:
            out = Path(f"{file_name('_'.join(subfolder.parts))}_eval")
        if self.options.out:
            out = self.options.out / subfolder
        if out and policy_set.rule == ALL_CHECKPOINTS:
            out = out / "checkpoints" / file_name(Path(policy_set.checkpoints[0]).name)
        for grid in grids:
            try:
                self._add_job(policy_set, grid, out)
            except InputError as error:
                if self.resumes and not any(policy_set.label in place for place in error.places):
                    error = InputError(error.problem, policy_set.label, *error.places)
                self.failures.append(error)

    def add_runs(self, runs: Sequence[Path], share: slice = slice(None)) -> None:
        """Add this process's `share` of the runs.

        Under one `out`, each of several keeps its <name>/<seed>, and whatever else tells it apart.
        """
        folders = [run.resolve() for run in runs]
        common = folders[0]
        if len(runs) > 1:
            common = Path(os.path.commonpath([folder.parent.parent for folder in folders]))
        for run, folder in zip(runs[share], folders[share], strict=True):
            parts = map(file_name, folder.relative_to(common).parts)
            self.add(RunFolder(run), subfolder=Path(*parts))

    def add_policies(self, policies: Sequence[str], share: slice = slice(None)) -> None:
        """Add this process's `share` of lone policies. Their paths tell their results apart."""
        paths = [Path(os.path.abspath(policy)) for policy in policies]
        if len(paths) > 1 and len({path.with_suffix("") for path in paths}) == len(paths):
            paths = [path.with_suffix("") for path in paths]
        common = os.path.commonpath(paths)
        for policy, path in zip(policies[share], paths[share], strict=True):
            parts = map(file_name, path.relative_to(common).parts)
            self.add(policy, subfolder=Path(*parts))

    def _grids_for(self, policy_set: PolicySet) -> list[Grid]:
        """`part1` and `part3` stand for the task's own version of that part, where it has one."""
        of_task = TASK_GRIDS.get(policy_set.card.env_id, {})
        if not self._grids:
            in_config = policy_set.run.grid() if policy_set.run else None
            return [in_config or default_grid(policy_set.card)]
        return [
            load_grid(of_task[source]) if isinstance(source, str) and source in of_task else grid
            for source, grid in self._grids
        ]

    def _add_job(self, policy_set: PolicySet, grid: Grid, out: Path | None) -> None:
        was_asked_for = self._grids or (policy_set.run and policy_set.run.config.eval)
        if was_asked_for and is_benchmarks(grid) and self._card is None:
            policy_set = policy_set.on_v5()
        plan = Plan.bind(policy_set.card, grid, self.options.horizon, self.options.engine)
        job = Job.prepare(policy_set, plan, self.options, out)
        if job.path:
            place = job.path.resolve()
            if place in self._taken:
                raise InputError(
                    f"{grid.source} and {self._taken[place]} would both be saved here. Rename one",
                    str(job.path),
                )
            self._taken[place] = grid.source
            stored = store.check_destination(
                job.path,
                header_of(job),
                with_json=job.saves_episode_json,
                overwrite=self.options.overwrite,
            )
            # A statistic may have changed under the same name, and a failure may not come again.
            has_failures = stored and any(entry.failures for entry in stored.entries.values())
            is_due = self.options.statistics or has_failures or self.options.save_video
            if stored and self.resumes and not is_due:
                self.up_to_date.append(stored)
                return
        self.jobs.append(job)

    def span_cluster(self, is_writer: bool) -> None:
        """Play each job's episodes together with the other processes, which have the same jobs."""
        from rbench_jax.rollout.cluster import ClusterRunner, require_same_everywhere

        require_same_everywhere([job.identity for job in self.jobs])
        traces = self.options.save_step_metrics
        self.jobs = [
            replace(job, runner=ClusterRunner.over(job.runner, traces)) for job in self.jobs
        ]
        self._is_writer = is_writer

    @cached_property
    def warnings(self) -> list[str]:
        """Of all the jobs, once they have been added."""
        return list(dict.fromkeys(warning for job in self.jobs for warning in job.warnings))

    def later_warnings(self, results: Iterable[Result]) -> list[str]:
        """Of the results and their videos, which could not be given before the rollout."""
        recorded = (warning for result in results for warning in result.record.warnings)
        later = [warning for warning in dict.fromkeys(recorded) if warning not in self.warnings]
        return later + self._unfilmed

    def run(self, progress: Progress) -> Iterator[Result]:
        """Score the jobs. Each result is saved before it is yielded."""
        at_once = _TRACED_AT_ONCE if self.options.save_step_metrics else max(len(self.jobs), 1)
        for first in range(0, len(self.jobs), at_once):
            yield from self._run_together(self.jobs[first : first + at_once], progress)

    def _run_together(self, jobs: list[Job], progress: Progress) -> Iterator[Result]:
        with ExitStack() as stack:
            for folder in {job.out for job in jobs if job.out and self.options.save_step_metrics}:
                with located(folder):
                    stack.enter_context(claimed(folder))
            # Closing it stops the threads that write traces, before the claims are given up.
            for results in stack.enter_context(closing(score(jobs, progress))):
                if self.options.until_se:
                    add_episodes(results, self.options.until_se, progress)
                record = record_of(results)
                if self.options.verify:
                    record = record.updated(verification=_verified(results, progress))
                path = results.job.path
                if not self._is_writer:
                    if results.traces:
                        results.traces.staging.cleanup()
                    continue
                if path is None:
                    yield Result.of(record, unsaved=_unsaved(results))
                    continue
                try:
                    _save(path, record, results)
                    if self.options.save_video:
                        self._film(results.job, Result.of(record, path))
                except InputError as error:
                    self.failures.append(error)
                else:
                    yield Result.of(record, path)

    def _film(self, job: Job, result: Result) -> None:
        from rbench_jax.playback.filming import film  # needs the extra

        self._unfilmed += (f"{result.path}: {reason}" for reason in film(job, result))


def _unsaved(results: JobResults) -> Unsaved:
    return Unsaved(
        chunks=partial(episode_chunks, results),
        args=results.job.options.model_dump(exclude={"statistics", "task"}),
        with_json=results.job.saves_episode_json,
        traces=Path(results.traces.staging.name) if results.traces else None,
    )


def _save(path: Path, record: Record, results: JobResults) -> None:
    with results.traces.staging if results.traces else nullcontext():
        store.save(path, record, _unsaved(results), results.job.options.overwrite)


def _verified(results: JobResults, progress: Progress) -> Verification:
    """Score the job again on C MuJoCo. If it has too few episodes, both engines play more."""
    job = results.job
    names = {position: job.plan.grid.conditions[position].name for position in job.played}
    episodes = max(len(job.seeds), episodes_needed(len(names)))
    seeds = range(job.seeds.start, job.seeds.start + episodes)
    ours = results.returns
    if seeds != job.seeds:
        untraced = job.options.model_copy(update={"save_step_metrics": False})
        (longer,) = score([replace(job, options=untraced, seeds=seeds)], progress)
        ours = np.concatenate([ours, longer.returns[..., len(job.seeds) :]], axis=-1)
    untracked = Options(track_metrics=False, attack_recurrent=job.options.attack_recurrent)
    on_c = replace(job, options=untracked, seeds=seeds, runner=Runner.reference())
    (reference,) = score([on_c], progress)
    return compare_engines(
        {name: ours[position] for position, name in names.items()},
        {name: reference.returns[position] for position, name in names.items()},
        scored=len(job.seeds),
    )
