"""Say what is recognised in a checkpoint, or in the checkpoints that a run's rule picks."""

from dataclasses import replace
from pathlib import Path

from rbench_jax.cli import command
from rbench_jax.errors import InputError
from rbench_jax.files.printable import printable


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    from rbench_jax.cli.flags import add_flags
    from rbench_jax.config.options import CheckpointOptions

    flags = command.Parser("inspect", __doc__)
    flags.add_argument("path", type=Path, metavar="PATH", help="a checkpoint or a run directory")
    flags.add_argument(
        "--task", help="the task, where a run does not record it or a file has several networks"
    )
    add_flags(flags, CheckpointOptions)
    given = vars(flags.parse_args(arguments))
    from rbench_jax.cli.descriptions import describe_policy
    from rbench_jax.config.run_directory import Run, is_run
    from rbench_jax.evaluation.policy_set import run_policies
    from rbench_jax.files.schema import validate
    from rbench_jax.policies.load import load_policy
    from rbench_jax.policies.outline import outline
    from rbench_jax.tasks.card import load_card
    from rbench_jax.tasks.registry import task_of

    path = given.pop("path")
    task = given.pop("task", None)
    hints = validate(CheckpointOptions, given).hints
    card = load_card(task) if task else None
    if card:
        spec = task_of(card).spec
        hints = replace(hints, spec=lambda: spec)
    if not is_run(path):
        try:
            policy = load_policy(path, hints)
        except InputError:
            if content := outline(path.expanduser()):
                print(content, end="\n\n", flush=True)
            raise
        print(describe_policy(str(path), policy))
        return 0
    found = run_policies(Run.open(path).checked(), hints, card)
    heading = f"run {found.method} on {found.card.env_id}, checkpoint rule {found.rule}"
    descriptions = map(describe_policy, found.checkpoints, found.policies)
    print(printable(heading), *descriptions, sep="\n\n")
    return 0


if __name__ == "__main__":
    command.run(main)
