"""What runs in a worker process: an environment for each lane of one block."""

import functools
import io
import pickle
import signal
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import gymnasium
import numpy as np

from rbench_jax.hosted.independence import are_independent
from rbench_jax.hosted.simulation import Fields, Readings, Simulation, simulation_of


class _Pickler(pickle.Pickler):
    """A small array's own way of pickling costs more than the step of many an environment."""

    def reducer_override(self, value: object) -> Any:
        if type(value) is not np.ndarray or value.dtype.hasobject:
            return NotImplemented
        return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))


def send(connection: Connection, message: object) -> None:
    """For the other end's `recv`."""
    buffer = io.BytesIO()
    _Pickler(buffer, protocol=5).dump(message)
    connection.send_bytes(buffer.getvalue())


def stacked(rows: list[Readings]) -> Fields:
    """Each reading, lanes first."""
    return {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}


@functools.lru_cache(1)
def _maker(recipe: bytes) -> Callable[[], gymnasium.Env]:
    registered, make = pickle.loads(recipe)
    gymnasium.registry.update(registered)
    return make


def _close(simulation: Simulation | None) -> None:
    with suppress(Exception):  # it may be beyond closing
        if simulation:
            simulation.env.close()


def _reason(error: BaseException) -> str:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return f"raised {type(error).__name__}: {error} (in {frame.f_code.co_qualname}, line {line})"


def serve(connection: Connection, progress_file: str) -> None:
    """Answer orders until the other end closes. The file's one byte shows which lane is at work."""
    busy = np.memmap(progress_file, np.uint8).data
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    warnings.filterwarnings("ignore", ".*Overriding environment")
    simulations: dict[int, Simulation] = {}
    with suppress(EOFError, ConnectionError):
        while True:
            method, lanes, columns = connection.recv()
            rows: list[Readings] = []
            failures = {}
            for lane, *arguments in zip(lanes, *columns, strict=True):
                busy[0] = lane
                try:
                    if method == "make":
                        _close(simulations.pop(lane, None))
                        simulations[lane] = simulation_of(_maker(*arguments)())
                    elif method == "try":
                        rows.append({"independent": are_independent(_maker(*arguments))})
                    else:
                        rows.append(getattr(simulations[lane], method)(*arguments))
                except (Exception, SystemExit) as error:
                    failures[lane] = _reason(error)
            send(connection, (stacked(rows), failures))
    for simulation in simulations.values():
        _close(simulation)
