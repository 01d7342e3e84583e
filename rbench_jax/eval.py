"""Score frozen policies under a grid of shifts. With no run and no policy, a bundled run is scored."""

import argparse
import sys
from typing import TYPE_CHECKING

from rbench_jax.cli import command
from rbench_jax.cli.command import say

if TYPE_CHECKING:
    from rbench_jax.evaluation.study import Study
    from rbench_jax.results.result import Result


def _add_metric_flags(flags: argparse.ArgumentParser) -> None:
    group = flags.add_argument_group("metrics")

    def switch(name: str, default: bool | None, about: str) -> None:
        group.add_argument(
            f"--{name}", action=argparse.BooleanOptionalAction, default=default, help=about
        )

    switch("track_metrics", True, "joint and end-effector statistics (default: on)")
    switch("track_joint_metrics", None, "joint statistics (default: as --track_metrics)")
    switch("track_ee_metrics", None, "end-effector statistics (default: as --track_metrics)")
    switch("track_contact_metrics", False, "contact forces and counts (default: off)")
    group.add_argument("--save_step_metrics", action="store_true", help="write one CSV per episode")
    group.add_argument(
        "--step_conditions", nargs="+", metavar="NAME", help="only for these conditions"
    )
    group.add_argument(
        "--step_episodes", nargs="+", type=int, metavar="I", help="only for these episodes, from 0"
    )
    group.add_argument(
        "--collision",
        choices=("end", "penalize", "off"),
        help="when a bystander is disturbed (default: end)",
    )
    group.add_argument(
        "--wandb", action="store_true", help="log everything as one Weights & Biases run"
    )


def parser() -> argparse.ArgumentParser:
    flags = command.Parser("eval", __doc__)
    subject = flags.add_mutually_exclusive_group()
    subject.add_argument(
        "--run",
        nargs="+",
        action="extend",
        metavar="DIR",
        help="run directories, globs or folders of runs",
    )
    subject.add_argument("--policy", metavar="FILE", help="a checkpoint file; needs --task")
    flags.add_argument(
        "--task", metavar="NAME|CARD", help="a task's name, its Gymnasium id or a card file"
    )
    flags.add_argument(
        "--grid",
        "--eval",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME|FILE",
        help="nominal, part1, part2, part3 or grid files (default: the run's own, else part1)",
    )
    flags.add_argument(
        "--name", help="the method's name; a report pools policies of one name as its seeds"
    )
    flags.add_argument(
        "-c", "--config", metavar="FILE", help="a run config to use in place of <run>/config.yaml"
    )
    choice = flags.add_mutually_exclusive_group()
    choice.add_argument(
        "--checkpoint",
        metavar="last|last:K|best",
        help="the checkpoint rule (default: the run's, else last)",
    )
    choice.add_argument("--ckpt", metavar="PATH", help="one checkpoint; the result is a diagnostic")
    flags.add_argument(
        "--episodes",
        type=int,
        metavar="N",
        help="per condition and checkpoint (default: the grid's)",
    )
    flags.add_argument(
        "--seed", type=int, metavar="N", help="of the first episode (default: the grid's)"
    )
    flags.add_argument(
        "--horizon",
        type=int,
        metavar="N",
        help="control steps per episode; the result is a diagnostic",
    )
    flags.add_argument(
        "--attack-recurrent",
        action="store_true",
        help="run the observation attack on recurrent policies too",
    )
    flags.add_argument(
        "--out",
        metavar="DIR",
        help="where <grid>.json goes (default: <run>/eval, or ./<name>_eval)",
    )
    flags.add_argument(
        "--overwrite", action="store_true", help="score again, and replace whatever result is there"
    )
    flags.add_argument(
        "--verify", action="store_true", help="score again on C MuJoCo in float64, and compare"
    )
    _add_metric_flags(flags)
    flags.add_plugin_flag()
    command.add_policy_flags(flags)
    command.add_engine_flags(flags)
    cluster = flags.add_argument_group("several machines")
    cluster.add_argument(
        "--distributed",
        action="store_true",
        help="share the runs among the processes of a Slurm job or TPU pod",
    )
    cluster.add_argument(
        "--cluster",
        nargs=3,
        metavar=("HOST:PORT", "COUNT", "RANK"),
        help="the same, set up by hand",
    )
    return flags


def _score_one(study: "Study") -> "list[Result]":
    from rbench_jax.cli import tables
    from rbench_jax.cli.progress import ShownProgress

    results = list(study.run(progress := ShownProgress()))
    for result in results:
        progress.clear()
        print(*tables.describe(result), tables.timing(result), sep="\n\n")
        print(command.printable(f"wrote {result.path}"))
    if study.failures:
        raise study.failures[0]
    return results


def _score_many(study: "Study") -> "list[Result]":
    from rbench_jax.cli import tables
    from rbench_jax.cli.progress import ShownProgress

    progress, scored = ShownProgress(), []
    for result in study.up_to_date:
        print(command.printable(f"up to date {result.path}"))
    for result in study.run(progress):
        progress.clear()
        diverged = sum(entry.get("diverged", 0) for entry in result.conditions.values())
        print(
            command.printable(
                f"wrote {result.path} ({tables.timing(result)}{f'; {diverged} episodes diverged' * bool(diverged)})"
            ),
            flush=True,
        )
        scored.append(result)
    print(
        f"{len(scored)} scored, {len(study.up_to_date)} up to date, {len(study.failures)} failed",
        flush=True,
    )
    return [*study.up_to_date, *scored]


def main(arguments: list[str] | None = None) -> int:
    given = vars(parser().parse_args(arguments))
    from rbench_jax.cli import weights_and_biases
    from rbench_jax.cli.cluster import join_cluster
    from rbench_jax.cli.tables import disagreements
    from rbench_jax.config.options import Options
    from rbench_jax.evaluation.sources import find_runs
    from rbench_jax.evaluation.study import Study
    from rbench_jax.files.schema import validate
    from rbench_jax.rollout.compile_cache import enable_compile_cache

    runs, policy, grids = find_runs(given.pop("run") or []), given.pop("policy"), given.pop("grid")
    distributed, cluster = given.pop("distributed"), given.pop("cluster")
    wandb = weights_and_biases.client() if given.pop("wandb") else None
    options = validate(Options, given)
    share = join_cluster(cluster) if distributed or cluster else slice(0, None)
    enable_compile_cache()
    study = Study(
        options,
        grids,
        saves=True,
        resumes=len(runs) > 1 or len(grids) > 1 or share.step is not None,
    )
    if runs:
        study.add_runs(runs, share)
    elif share.start == 0:
        study.add(policy)
    if study.jobs and not (runs or policy or options.config or options.ckpt):
        say(
            f"no --run or --policy given, so this scores the bundled run {study.jobs[0].subject.method}"
        )
    for warning in study.warnings:
        say(f"warning: {warning}")
    results = _score_many(study) if study.resumes else _score_one(study)
    later = (warning for result in results for warning in study.later_warnings(result))
    sys.stdout.flush()  # so that these follow the tables in a shared log
    for warning in dict.fromkeys(later):
        say(f"warning: {warning}")
    if wandb and results:
        weights_and_biases.log(wandb, results)
    doubts = [doubt for result in results for doubt in disagreements(result)]
    for message in [*doubts, *(f"error: {failure}" for failure in study.failures)]:
        say(message)
    return command.BAD_INPUT if study.failures else int(bool(doubts))


if __name__ == "__main__":
    command.run(main)
