"""A worker process, as seen from the process that scores."""

import os
import select
import signal
import tempfile
from collections.abc import Sequence

import numpy as np
from loky.backend import get_context

from rbench_jax.hosted.simulation import Fields
from rbench_jax.hosted.worker import send, serve

#: Seconds. Making an environment includes its imports, and those of a new process.
_LEAST_TIME_TO_MAKE = 120.0
_TIME_TO_CLOSE = 1.0
#: There is a worker for each core already.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


Column = Sequence[object] | np.ndarray


class Lost(Exception):
    """The process is gone, with all its environments. The text says what this lane's did."""

    def __init__(self, lane: int, reason: str) -> None:
        super().__init__(reason)
        self.lane = lane


class WorkerProcess:
    """It is started afresh, since a fork of a process that runs JAX can hang."""

    def __init__(self, timeout: float) -> None:
        context = get_context("loky")  # which does not run the user's script again
        self._timeout = timeout
        self._progress_file = tempfile.NamedTemporaryFile(prefix="rbench-jax-")  # noqa: SIM115
        self._busy = np.memmap(self._progress_file, np.uint8, "w+", shape=1).data
        self._connection, theirs = context.Pipe()
        arguments = theirs, self._progress_file.name
        self._process = context.Process(target=serve, args=arguments, env=_ONE_THREAD)
        self._process.start()
        theirs.close()
        self._answers = select.poll()
        self._answers.register(self._connection, select.POLLIN)

    def ask(self, method: str, lanes: list[int], *columns: Column) -> tuple[Fields, dict[int, str]]:
        """Call a method for each lane, with that lane's item of each column.

        Gives the readings of the lanes that answered, in order, and what the others raised.
        """
        makes = method in ("make", "try")
        timeout = max(self._timeout, _LEAST_TIME_TO_MAKE) if makes else self._timeout
        self._busy[0] = watched = lanes[0]
        try:
            send(self._connection, (method, lanes, columns))
            while not self._answers.poll(1000 * timeout):
                if self._busy[0] == watched:
                    self.kill()
                    self.close()
                    raise Lost(watched, f"hung: its {method} took over {timeout:g} s")
                watched = self._busy[0]
            return self._connection.recv()
        except EOFError, ConnectionError:
            self.close()
            code = self._process.exitcode
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise Lost(self._busy[0], f"ended its process ({cause})") from None

    def kill(self) -> None:
        """End it at once. An `ask` that another thread has under way then returns."""
        if self._process.is_alive():
            os.kill(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        """Let it close its environments, and then end it."""
        self._connection.close()
        self._process.join(_TIME_TO_CLOSE)
        self.kill()
        self._process.join()
        self._progress_file.close()
