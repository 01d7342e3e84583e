"""Check a grid without compiling it, or list what a grid can name."""

from rbench_jax.cli import command
from rbench_jax.files.printable import printable


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    flags = command.Parser("grid", __doc__)
    actions = flags.add_subparsers(dest="action", required=True)
    check = actions.add_parser(
        "check",
        help="build each condition, say what it changes, and flag what cannot change anything",
    )
    check.add_argument("grid", metavar="NAME|FILE")
    listing = actions.add_parser(
        "list", help="show the grids, tasks, modes, parameters and the model's names"
    )
    for action in (check, listing):
        action.add_argument("--task", default="hopper", metavar="NAME|CARD", help="default: hopper")
        action.add_plugin_flag()
    given = flags.parse_args(arguments)
    from rbench_jax.cli import descriptions
    from rbench_jax.config.grid import TASK_GRIDS, load_grid
    from rbench_jax.evaluation.plan import Plan
    from rbench_jax.tasks.card import load_card

    card = load_card(given.task)
    if given.action == "check":
        grid = load_grid(TASK_GRIDS.get(card.env_id, {}).get(given.grid, given.grid))
        print(*map(printable, descriptions.describe_plan(Plan.bind(card, grid))), sep="\n")
    else:
        print(*descriptions.catalogue(card), sep="\n\n")
    return 0


if __name__ == "__main__":
    command.run(main)
