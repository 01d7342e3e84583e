"""Train a small PPO policy, as a reference run for the evaluator."""

from pathlib import Path

from rbench_jax.cli import command
from rbench_jax.cli.command import say
from rbench_jax.errors import InputError
from rbench_jax.files.printable import printable


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    flags = command.Parser("train", __doc__)
    flags.add_argument("--task", default="hopper", metavar="NAME|CARD", help="default: hopper")
    flags.add_argument(
        "--train-shift",
        metavar="FILE",
        help="train under a list of shifts, or under a grid's conditions",
    )
    flags.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    flags.add_argument(
        "--steps",
        type=int,
        default=10_000_000,
        metavar="N",
        help="environment steps (default: 10000000)",
    )
    flags.add_argument(
        "--checkpoints",
        type=int,
        default=1,
        metavar="K",
        help="how many to save, evenly spaced (default: 1)",
    )
    flags.add_argument(
        "--name", help="the method's name (default: <task>_ppo, then the shift file's name)"
    )
    flags.add_argument(
        "--out", type=Path, metavar="DIR", help="the run directory (default: runs/<name>/seed<N>)"
    )
    flags.add_plugin_flag()
    given = flags.parse_args(arguments)
    if not 0 <= given.seed < 2**31:
        raise InputError("--seed should be from 0 to 2147483647")
    from rbench_jax.files.names import file_name
    from rbench_jax.rollout.compile_cache import enable_compile_cache
    from rbench_jax.tasks.card import load_card
    from rbench_jax.training.run import load_training_shifts, train

    enable_compile_cache()
    card = load_card(given.task)
    shifts = load_training_shifts(given.train_shift or "nominal")
    suffix = f"_{shifts.name}" if given.train_shift else ""
    name = given.name or f"{card.name}_ppo{suffix}"
    out = given.out or Path("runs", file_name(name), f"seed{given.seed}")
    train(
        card,
        shifts,
        name=name,
        seed=given.seed,
        steps=given.steps,
        checkpoints=given.checkpoints,
        out=out,
        say=say,
    )
    print(printable(f"wrote {out}"))
    return 0


if __name__ == "__main__":
    command.run(main)
