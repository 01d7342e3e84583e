"""Progress on standard error: one line that rewrites itself in a terminal, and a few plain ones in a log."""

import sys
import time

from rbench_jax.evaluation.scoring import Progress

_LOG_SECONDS = 15


class ShownProgress(Progress):
    def __init__(self) -> None:
        self._in_terminal, self._last_shown = sys.stderr.isatty(), 0.0

    def compiling(self) -> None:
        self._show("compiling")

    def episodes(self, done: int, total: int) -> None:
        if (
            self._in_terminal
            or (done == total and self._last_shown != float("inf"))
            or time.monotonic() - self._last_shown > _LOG_SECONDS
        ):
            self._show(f"episodes {done:,}/{total:,}")
            self._last_shown = float("inf") if done == total else time.monotonic()

    def clear(self) -> None:
        if self._in_terminal:
            self._show("")

    def _show(self, text: str) -> None:
        print(
            f"\r\x1b[K{text}" if self._in_terminal else f"{text}\n",
            end="",
            file=sys.stderr,
            flush=True,
        )
