"""Flags and error handling common to the commands. Nothing here imports JAX."""

import argparse
import gc
import os
import re
import runpy
import sys
import warnings
from collections.abc import Callable
from typing import NoReturn

from rbench_jax.cli.interrupts import Interrupts, leave
from rbench_jax.errors import InputError

BAD_INPUT = 2


class _RunPlugin(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        _namespace: object,
        path: object,
        _flag: object = None,
    ) -> None:
        if not os.path.isfile(str(path)):
            raise InputError("no such file. Check the path", str(path))
        runpy.run_path(str(path))


class Parser(argparse.ArgumentParser):
    def __init__(self, module: str = "", description: str | None = None, **options: object) -> None:
        options.setdefault("prog", f"python -m rbench_jax.{module}")
        super().__init__(description=description, allow_abbrev=False, **options)  # type: ignore[arg-type]

    def add_plugin_flag(self) -> None:
        about = "a Python file to run first, which registers your own task"
        self.add_argument(
            "--plugin", metavar="FILE", action=_RunPlugin, default=argparse.SUPPRESS, help=about
        )

    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"error: {message}. See {self.prog} --help\n")


def printable(text: object) -> str:
    """Control characters in a name would steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def say(message: object) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def add_policy_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what a checkpoint file may not record")
    group.add_argument(
        "--normalizer",
        metavar="PATH|none",
        help="its observation normaliser, or none to say that it has none",
    )
    group.add_argument(
        "--activation", metavar="NAME", help="its hidden activation: relu, tanh, elu, ..."
    )
    group.add_argument(
        "--squash", choices=("tanh", "none"), help="whether its output goes through tanh"
    )
    group.add_argument(
        "--time-feature", action="store_true", help="its last input is RL Zoo's 1 - t/T"
    )


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how it runs")
    group.add_argument(
        "--engine",
        choices=("auto", "fast", "mjx", "mujoco"),
        default="auto",
        help="physics engine (default: auto)",
    )
    group.add_argument(
        "--device",
        metavar="NAME",
        help="cpu, cuda, cuda:N or tpu (default: all of JAX's default devices)",
    )
    group.add_argument(
        "--precision",
        choices=("float32", "float64"),
        help="of the physics (default: float32; float64 on mujoco)",
    )


def run(main: Callable[[], int]) -> NoReturn:
    """Bad input ends in one line and status 2, never a traceback."""
    interrupts = Interrupts()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.filterwarnings(
        "ignore", category=FutureWarning, module="mujoco"
    )  # not the user's to fix
    # Importing and tracing make many lasting objects, and collecting among them is a fifth of a short run.
    gc.set_threshold(200_000, 20, 100)
    try:
        status = _status_of(main)
    except BaseException:
        if not interrupts.seen:
            raise
    if interrupts.seen:
        leave()
    interrupts.stop()
    gc.freeze()
    sys.exit(status)


def _status_of(main: Callable[[], int]) -> int:
    try:
        status = main()
        sys.stdout.flush()
    except InputError as error:
        say(f"error: {error}")
        return BAD_INPUT
    except BrokenPipeError:  # the reader, `head` say, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status
