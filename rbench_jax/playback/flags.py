"""The flags that `replay` and `explain` share. Nothing here imports JAX."""

import runpy
from pathlib import Path

from rbench_jax.cli.command import Parser
from rbench_jax.errors import InputError, located, unknown


def add_result_flags(flags: Parser) -> None:
    """Add the result, where files go, and what it takes to find the policy and the task."""
    flags.add_argument(
        "result",
        type=Path,
        metavar="RESULT",
        help="a result file, such as run/eval/part1_mujoco.json",
    )
    flags.add_argument(
        "--out", type=Path, metavar="DIR", help="default: <grid>/replays beside the result"
    )
    flags.add_argument(
        "--policy",
        metavar="PATH|FILE.py:NAME",
        help="the scored policy, if its checkpoint has moved or it is a Python function",
    )
    flags.add_plugin_flag()


def named_policy(text: str | None) -> object:
    """What `--policy` stands for: a path as it is, or an object of a Python file, which is run."""
    file, _, name = (text or "").rpartition(":")
    if not file.endswith(".py"):
        return text
    with located(file):
        defined = runpy.run_path(file)
        if name not in defined:
            raise InputError(unknown("name", name, (key for key in defined if key[0] != "_")))
    return defined[name]
