"""Ctrl-C ends a command with one line and status 130, whenever it comes."""

import os
import signal
import sys
import traceback
from types import FrameType
from typing import NoReturn

INTERRUPTED = 130


def leave() -> NoReturn:
    """Exit without Python's teardown, which can crash under threads that are still compiling."""
    try:
        os.write(sys.stderr.fileno(), b"interrupted; what had finished is saved\n")
        sys.stdout.flush()
    finally:
        os._exit(INTERRUPTED)


class Interrupts:
    """Raises KeyboardInterrupt where the command can tidy up, and elsewhere leaves at once."""

    def __init__(self) -> None:
        #: Libraries may turn the KeyboardInterrupt into an error of their own, so it is noted here.
        self.seen = False
        # A shell starts background jobs deaf to Ctrl-C, and they should stay so.
        self._listens = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._listens:
            signal.signal(signal.SIGINT, self._on_signal)
            sys.unraisablehook = self._on_unraisable

    def stop(self) -> None:
        """From here on there is nothing to tidy, and Ctrl-C simply ends the process."""
        if self._listens:
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    def _on_signal(self, _number: int, frame: FrameType | None) -> None:
        # An exception inside the import of an extension module can abort the process.
        importing = any(
            caller.f_code.co_filename.startswith("<frozen importlib")
            for caller, _ in traceback.walk_stack(frame)
        )
        if importing or self.seen:
            leave()
        self.seen = True
        raise KeyboardInterrupt

    def _on_unraisable(self, unraisable: sys.UnraisableHookArgs) -> None:
        """In a destructor or a collector's callback, Python would drop the interrupt and go on."""
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            leave()
        sys.__unraisablehook__(unraisable)
