"""rbench-jax tells you how a frozen policy holds up when the world shifts."""

import argparse
import importlib
import os
import sys
from typing import NoReturn

from rbench_jax import __version__
from rbench_jax.cli import command

#: Each is a module with a `main`. The first line of its docstring describes it in the list.
COMMANDS = ("eval", "compare", "report", "explain", "probe", "replay", "inspect", "grid", "train")


def _listing() -> str:
    lines = ["commands:"]
    for name in COMMANDS:
        about = importlib.import_module(f"rbench_jax.{name}").__doc__ or ""
        lines.append(f"  {name:9}{about.splitlines()[0]}")
    return "\n".join([*lines, "", "`rbench COMMAND --help` lists a command's flags."])


def main(arguments: list[str] | None = None) -> int:
    """Run the command that the first argument names, or else list the commands."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] in COMMANDS:
        return importlib.import_module(f"rbench_jax.{arguments[0]}").main(arguments[1:])
    flags = command.Parser(
        prog="rbench",
        description=__doc__,
        epilog=_listing(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        suggest_on_error=True,
    )
    flags.add_argument(
        "command", nargs="?", choices=COMMANDS, metavar="COMMAND", help="one of those below"
    )
    flags.add_argument("--version", action="version", version=f"rbench-jax {__version__}")
    flags.parse_args(arguments[:1])
    flags.print_help()
    return 0


def run() -> NoReturn:
    """The console script."""
    # As under `python -m`, a plugin or an environment's id may name a module in this folder.
    sys.path.append(os.getcwd())
    command.run(main)


if __name__ == "__main__":
    run()
