"""Show how policy B differs from policy A under each condition, and gate on it.

Each is a result file, a run, a checkpoint or a baseline. A run or policy is scored as the other
side was. The exit status is 1 if a gate fails, and 2 if the two cannot be compared.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from rbench_jax.cli import command
from rbench_jax.cli.command import say
from rbench_jax.cli.gates import add_gate_flags, finite, reaching_verdict
from rbench_jax.errors import located

if TYPE_CHECKING:
    from rbench_jax.results.result import Result

#: The evaluator's options for a side that is scored here, with their help where that differs.
_SCORING_OPTIONS: dict[str, str | None] = {
    "task": "a task's name, its Gymnasium id or a card file (default: the other side's)",
    "checkpoint": "the checkpoint rule of runs (default: each run's, else last)",
    "episodes": "per condition (default: the other side's, else the grid's)",
    "seed": "of the first episode (default: the other side's, else the grid's)",
    "horizon": "control steps per episode (default: the other side's, else the task's)",
    "engine": "the physics engine (default: the other side's, else auto)",
    "device": None,
    "precision": "of the physics (default: the other side's)",
}


def parser() -> argparse.ArgumentParser:
    """The two sides, the gates, and how a side that is no result is scored."""
    from rbench_jax.cli.flags import add_flags
    from rbench_jax.config.options import CheckpointOptions, Options

    flags = command.Parser("compare", __doc__)
    flags.add_argument("a", metavar="A", help="the policy to compare with, such as the old one")
    flags.add_argument("b", metavar="B", help="the policy in question")
    add_gate_flags(flags, "B's").add_argument(
        "--fail-on-drop",
        type=finite,
        metavar="POINTS",
        help="exit 1 if B's score is surely more than this under A's in any condition",
    )
    flags.add_argument(
        "--markdown",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write it all for a pull request: to this file, or else in place of the table",
    )
    flags.add_argument(
        "--grid",
        metavar="NAME|FILE",
        help="for a run or policy (default: the other side's, else as for eval)",
    )
    add_flags(flags, Options, _SCORING_OPTIONS | dict.fromkeys(CheckpointOptions.model_fields))
    flags.add_plugin_flag()
    return flags


def _results(given: argparse.Namespace) -> tuple[Result, Result]:
    from rbench_jax.comparison.sides import is_result_file, results_of
    from rbench_jax.config.options import Options

    settings = {name: value for name, value in vars(given).items() if name in Options.model_fields}
    if is_result_file(given.a) and is_result_file(given.b):
        return results_of(given.a, given.b, given.grid, settings)
    from rbench_jax.cli.progress import ShownProgress
    from rbench_jax.rollout.compile_cache import enable_compile_cache

    enable_compile_cache()
    progress = ShownProgress()
    try:
        return results_of(given.a, given.b, given.grid, settings, progress)
    finally:
        progress.clear()


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    given = parser().parse_args(arguments)
    from rbench_jax.comparison.comparison import Comparison

    comparison = Comparison.of(*_results(given), given.ignore)
    verdicts = []
    if given.fail_on_drop is not None:
        verdicts.append(comparison.fail_on_drop(given.fail_on_drop))
    if given.fail_under is not None:
        verdicts.append(comparison.fail_under(given.fail_under))
    shown: list[object] = [comparison, *verdicts]
    if given.markdown == "-":
        shown = [comparison.to_markdown(*verdicts)]
    elif given.markdown:
        with located(given.markdown):
            Path(given.markdown).write_text(comparison.to_markdown(*verdicts), "utf-8")
    with reaching_verdict(is_gate=bool(verdicts)):
        print(*shown, sep="\n\n", flush=True)
    for warning in comparison.warnings:
        say(f"warning: {warning}")
    return int(not all(verdicts))


if __name__ == "__main__":
    command.run(main)
