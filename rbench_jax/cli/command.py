"""Flags and error handling common to the commands. Nothing here imports JAX."""

import argparse
import gc
import os
import runpy
import sys
import warnings
from collections.abc import Callable
from typing import NoReturn

from rbench_jax.cli.interrupts import Interrupts, leave
from rbench_jax.errors import InputError
from rbench_jax.files.printable import printable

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
    """A command's flags. A mistake in them ends in one line."""

    def __init__(self, module: str = "", description: str | None = None, **options: object) -> None:
        options.setdefault("prog", f"rbench {module}")
        super().__init__(description=description, allow_abbrev=False, **options)  # type: ignore[arg-type]

    def add_plugin_flag(self) -> None:
        """Add `--plugin`, whose file runs as soon as the flag is read."""
        about = "a Python file to run first, which registers your own task or environment"
        self.add_argument(
            "--plugin", metavar="FILE", action=_RunPlugin, default=argparse.SUPPRESS, help=about
        )

    def error(self, message: str) -> NoReturn:
        """Exit without the usage text."""
        self.exit(BAD_INPUT, f"error: {message}. See {self.prog} --help\n")


def say(message: object) -> None:
    """Print a line to standard error."""
    print(printable(message), file=sys.stderr, flush=True)


def run(main: Callable[[], int]) -> NoReturn:
    """Run a command and exit. Bad input ends in one line and status 2, never a traceback."""
    interrupts = Interrupts()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # These are not the user's to fix.
    warnings.filterwarnings("ignore", category=FutureWarning, module="mujoco")
    # Importing and tracing make many lasting objects, and collecting among them would be a fifth
    # of a short run.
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
