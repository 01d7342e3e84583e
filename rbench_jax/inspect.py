"""Say what is recognised in a checkpoint, or in the checkpoints that a run's rule picks."""

from pathlib import Path

from rbench_jax.cli import command


def main(arguments: list[str] | None = None) -> int:
    flags = command.Parser("inspect", __doc__)
    flags.add_argument("path", type=Path, metavar="PATH", help="a checkpoint or a run directory")
    command.add_policy_flags(flags)
    given = vars(flags.parse_args(arguments))
    from rbench_jax.cli.descriptions import describe_policy
    from rbench_jax.config.run_directory import Run, is_run
    from rbench_jax.evaluation.policy_set import run_policies
    from rbench_jax.policies.hints import Hints
    from rbench_jax.policies.load import load_policy

    path, hints = given.pop("path"), Hints(**given)
    if is_run(path):
        subject = run_policies(Run.open(path).checked(), None, None, None, hints)
        print(
            command.printable(
                f"run {subject.method} on {subject.card.env_id}, checkpoint rule {subject.rule}"
            ),
            end="\n\n",
        )
        print(*map(describe_policy, subject.checkpoints, subject.policies), sep="\n\n")
    else:
        print(describe_policy(str(path), load_policy(path, hints)))
    return 0


if __name__ == "__main__":
    command.run(main)
