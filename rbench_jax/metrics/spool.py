"""Episodes finish in any order and are wanted in order. They wait here, on disk once there are many."""

import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from rbench_jax.metrics.tracker import Names, Predicates, Summary, Sums

_IN_MEMORY_BYTES = 4 << 20
CHUNK = 512


def scratch_file() -> Any:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)


class Spool:
    """Each episode's summary as one row, and the changes of its predicates as (step, bits) pairs."""

    def __init__(self) -> None:
        self._rows, self._changes, self._lock = scratch_file(), scratch_file(), threading.Lock()
        self.names = Names((), (), ())
        self._width = 0

    def put(self, numbers: np.ndarray, summary: Summary, changes: list[list[int]]) -> None:
        lengths = np.array(list(map(len, changes)))
        with self._lock:
            starts = self._changes.seek(0, 2) // 4 + np.cumsum(lengths) - lengths
            self._changes.write(
                np.array([value for own in changes for value in own], np.int32).tobytes()
            )
            rows = np.hstack(
                [*summary.sums, *summary.predicates, starts[:, None], lengths[:, None]], dtype=float
            )
            self.names, self._width = summary.names, rows.shape[1]
            for number, row in zip(numbers.tolist(), rows, strict=True):
                place = number * row.nbytes
                if place > _IN_MEMORY_BYTES:  # or the gap before it would be filled in memory first
                    self._rows.rollover()
                self._rows.seek(place)
                self._rows.write(row.tobytes())

    def get(self, numbers: range) -> tuple[Summary, Iterator[np.ndarray]]:
        self._rows.seek(numbers.start * self._width * 8)
        rows = np.frombuffer(self._rows.read(len(numbers) * self._width * 8)).reshape(
            len(numbers), -1
        )
        *parts, places = np.split(
            rows, np.cumsum([len(self.names.statistics)] * 4 + [self.names.predicates] * 3), axis=1
        )
        return Summary(Sums(*parts[:4]), Predicates(*parts[4:]), (), self.names), map(
            self._read_changes, places.astype(int).tolist()
        )

    def _read_changes(self, place: list[int]) -> np.ndarray:
        self._changes.seek(4 * place[0])
        return np.frombuffer(self._changes.read(4 * place[1]), np.int32).reshape(-1, 2)

    def __del__(self) -> None:
        self._rows.close()
        self._changes.close()
