"""Progress on standard error: a bar in a terminal, and a few plain lines in a log."""

import math
import sys
import time

import rich.progress
from rich.console import Console

from rbench_jax.cli.command import say
from rbench_jax.rollout.request import Progress

_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 15


class ShownProgress(Progress):
    """Shows how the rollouts are going. Call `clear` before printing anything else."""

    def __init__(self) -> None:
        console = Console(stderr=True, force_terminal=sys.stderr.isatty())
        self._has_bar = console.is_interactive
        # Redrawn from `episodes`, so that no thread draws over an error message.
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}"),
            rich.progress.BarColumn(),
            rich.progress.TimeRemainingColumn(),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=None)
        self._last_shown = -math.inf
        self._showed_end = False

    def compiling(self) -> None:
        """Say that programs are being compiled or loaded."""
        self._bar.reset(self._task)
        self._showed_end = False
        self._show("compiling")

    def episodes(self, done: int, total: int) -> None:
        """Show the count now and then, and once when it is complete."""
        if done == total:
            is_due = not self._showed_end
        else:
            pause = _REDRAW_SECONDS if self._has_bar else _LOG_SECONDS
            is_due = time.monotonic() - self._last_shown > pause
        self._showed_end = done == total
        if is_due:
            self._last_shown = time.monotonic()
            self._bar.update(self._task, completed=done, total=total)
            self._show(f"episodes {done:,}/{total:,}")

    def clear(self) -> None:
        """Take the bar off the screen, until there is more to show."""
        if self._bar.live.is_started:
            self._bar.stop()

    def _show(self, text: str) -> None:
        if not self._has_bar:
            say(text)
            return
        self._bar.update(self._task, description=text)
        if not self._bar.live.is_started:
            self._bar.start()
            # Ctrl-C ends the process without tidying up, which would leave the cursor hidden.
            self._bar.console.show_cursor()
        self._bar.refresh()
