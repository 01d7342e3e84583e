"""Score frozen policies under a grid of shifts.

With no run and no policy, a bundled run is scored.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rbench_jax.cli import command
from rbench_jax.cli.command import say
from rbench_jax.cli.gates import add_gate_flags, reaching_verdict
from rbench_jax.files.printable import printable

# The rest is imported once `command.run` handles Ctrl-C, and JAX only after `--help` is ruled out.
if TYPE_CHECKING:
    from rbench_jax.config.options import Options
    from rbench_jax.evaluation.study import Study
    from rbench_jax.results.result import Result


def parser() -> argparse.ArgumentParser:
    """The flags that say what is scored and where, and one for each of the `Options`."""
    from rbench_jax.cli.flags import add_flags
    from rbench_jax.config.options import Options

    flags = command.Parser("eval", __doc__)
    source = flags.add_mutually_exclusive_group()
    source.add_argument(
        "--run",
        nargs="+",
        action="extend",
        default=[],
        metavar="DIR",
        help="run directories, libraries' log folders, globs or folders of runs",
    )
    source.add_argument(
        "--policy",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="checkpoint files, globs, or the baselines zero and random",
    )
    flags.add_argument(
        "--grid",
        "--eval",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME|FILE",
        help="nominal, part1, part2, part3, robot or grid files "
        "(default: the run's own, else part1, or robot for a model with servos)",
    )
    add_flags(flags, Options)
    add_gate_flags(flags, "the")
    flags.add_plugin_flag()
    flags.add_argument(
        "--wandb", action="store_true", help="log everything as one Weights & Biases run"
    )
    cluster = flags.add_argument_group("several machines")
    cluster.add_argument(
        "--distributed",
        action="store_true",
        help="share the work among the processes of a Slurm job or TPU pod",
    )
    cluster.add_argument(
        "--cluster",
        nargs=3,
        metavar=("HOST:PORT", "COUNT", "RANK"),
        help="the same, set up by hand",
    )
    return flags


def _study(given: argparse.Namespace, options: Options) -> Study:
    """This process's share of the jobs."""
    from rbench_jax.cli.cluster import join_cluster
    from rbench_jax.config.options import ALL_CHECKPOINTS
    from rbench_jax.evaluation.sources import find_policy_files, find_runs
    from rbench_jax.evaluation.study import Study
    from rbench_jax.rollout.compile_cache import enable_compile_cache

    runs = find_runs(given.run)
    policies = find_policy_files(given.policy)
    sources = max(len(runs), len(policies), 1)
    in_cluster = bool(given.distributed or given.cluster)
    share = join_cluster(given.cluster) if in_cluster else slice(0, None, 1)
    enable_compile_cache()
    is_batch = sources > 1 or len(given.grid) > 1 or in_cluster
    is_batch |= options.checkpoint == ALL_CHECKPOINTS
    study = Study(options, given.grid, saves=True, resumes=is_batch)
    # Whole runs are dealt out, unless there are too few to go round.
    spans_cluster = sources < share.step
    ours = slice(None) if spans_cluster else share
    if runs:
        study.add_runs(runs, ours)
    elif policies:
        study.add_policies(policies, ours)
    else:
        study.add(None)
    if spans_cluster:
        study.span_cluster(is_writer=share.start == 0)
    if study.jobs and not (runs or given.policy or options.config or options.ckpt):
        method = study.jobs[0].policy_set.method
        say(f"no --run or --policy given, so this scores the bundled run {method}")
    return study


def _score_one(study: Study) -> list[Result]:
    from rbench_jax.cli import tables
    from rbench_jax.cli.progress import ShownProgress

    progress = ShownProgress()
    try:
        results = list(study.run(progress))
    finally:
        progress.clear()
    for result in results:
        print(*tables.describe(result), tables.timing(result), sep="\n\n")
        print(printable(f"wrote {result.path}"))
    if study.failures:
        raise study.failures[0]
    return results


def _score_many(study: Study) -> list[Result]:
    from rbench_jax.cli import tables
    from rbench_jax.cli.progress import ShownProgress

    for result in study.up_to_date:
        print(printable(f"up to date {result.path}"))
    progress = ShownProgress()
    scored = []
    try:
        for result in study.run(progress):
            progress.clear()
            remarks = tables.timing(result)
            if diverged := sum(entry.diverged for entry in result.entries.values()):
                remarks += f"; {diverged} episodes diverged"
            print(printable(f"wrote {result.path} ({remarks})"), flush=True)
            scored.append(result)
    finally:
        progress.clear()
    print(
        f"{len(scored)} scored, {len(study.up_to_date)} up to date, {len(study.failures)} failed",
        flush=True,
    )
    return [*study.up_to_date, *scored]


def _check_gate(given: argparse.Namespace, study: Study) -> None:
    """What would stop the gate should not come to light only after the rollout."""
    from rbench_jax.comparison.episodes import condition_names, without
    from rbench_jax.comparison.gate import require_episodes
    from rbench_jax.errors import InputError

    if given.fail_under is None:
        if given.ignore:
            raise InputError("leaves conditions out of a gate. Add --fail-under", "--ignore")
        return
    names = condition_names(*study.up_to_date)
    for job in study.jobs:
        of_job = [condition.name for condition in job.plan.grid.conditions]
        names += of_job
        if not study.options.until_se:
            require_episodes(len(job.seeds), len(set(of_job).difference(given.ignore)))
    if names:
        without(names, given.ignore)


def _passes_gate(given: argparse.Namespace, results: list[Result]) -> bool:
    from rbench_jax.comparison.gate import fail_under

    passed = True
    for result in results:
        verdict = fail_under(result, given.fail_under, result.entries.keys() & given.ignore)
        print(f"\n{printable(result.path)}\n{verdict}", flush=True)
        passed &= bool(verdict)
    return passed


def _draw_curves(results: list[Result], out: Path | None) -> None:
    from rbench_jax.comparison.training import training_curves

    for curves in training_curves(results):
        print(f"\n{curves}\n")
        figure = curves.save(out or "rbench_curves")
        print(printable(f"wrote {figure}, with .pdf and .csv beside it"))


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    given = parser().parse_args(arguments)
    from rbench_jax.cli import weights_and_biases
    from rbench_jax.cli.tables import disagreements
    from rbench_jax.config.options import ALL_CHECKPOINTS, Options
    from rbench_jax.files.schema import validate

    settings = {name: value for name, value in vars(given).items() if name in Options.model_fields}
    options = validate(Options, settings)
    wandb = weights_and_biases.client() if given.wandb else None
    study = _study(given, options)
    _check_gate(given, study)
    for warning in study.warnings:
        say(f"warning: {warning}")
    is_gate = given.fail_under is not None
    with reaching_verdict(is_gate):
        results = _score_many(study) if study.resumes else _score_one(study)
        # A process of a cluster has only its own share of the seeds.
        if options.checkpoint == ALL_CHECKPOINTS and not (given.distributed or given.cluster):
            _draw_curves(results, options.out)
        passed = not is_gate or _passes_gate(given, results)
        sys.stdout.flush()  # so that the remarks follow the tables in a shared log
    for warning in study.later_warnings(results):
        say(f"warning: {warning}")
    if wandb and results:
        weights_and_biases.log(wandb, results)
    doubts = [doubt for result in results for doubt in disagreements(result)]
    for doubt in doubts:
        say(doubt)
    for failure in study.failures:
        say(f"error: {failure}")
    return command.BAD_INPUT if study.failures else int(bool(doubts) or not passed)


if __name__ == "__main__":
    command.run(main)
