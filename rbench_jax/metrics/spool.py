"""Episodes finish in any order and are wanted in order. They wait here, on disk if many."""

import os
import threading
import weakref
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from rbench_jax.files.atomic import IN_MEMORY_BYTES, scratch_file


class Rows(NamedTuple):
    """Rows of a table, and the number of the episode that each belongs to."""

    numbers: np.ndarray
    values: np.ndarray

    @classmethod
    def joined(cls, parts: list[Rows]) -> Rows:
        """One part after the other."""
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def pick(self, positions: np.ndarray) -> Rows:
        """Some of the rows."""
        return Rows(self.numbers[positions], self.values[positions])


class Spool:
    """Sorts rows into the spans of episode numbers in which they will be read back.

    Rows gather in memory, and then go to disk as one piece for each span that they touch.
    """

    def __init__(self, spans: list[range], width: int, dtype: np.dtype) -> None:
        self._starts = np.array([span.start for span in spans])
        self._none = Rows(np.zeros(0, np.int64), np.zeros((0, width), dtype))
        self._waiting: list[Rows] = []
        self._waiting_bytes = 0
        #: By the start of a span, where each of its pieces lies in the file, and its rows.
        self._pieces: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._file = scratch_file()
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, numbers: np.ndarray, values: np.ndarray) -> None:
        """Add rows. Several threads may do so at once."""
        rows = Rows(
            numbers.astype(np.int64, copy=False), values.astype(self._none.values.dtype, copy=False)
        )
        with self._lock:
            self._waiting.append(rows)
            self._waiting_bytes += rows.numbers.nbytes + rows.values.nbytes
            if self._waiting_bytes > IN_MEMORY_BYTES:
                self._spill()

    def get(self, span: range) -> Rows:
        """The rows of one of the spans by episode, and for each episode in the order they came."""
        with self._lock:
            parts = [self._read(start, size) for start, size in self._pieces[span.start]]
            waiting = Rows.joined(self._waiting or [self._none])
            self._waiting = [waiting]
        parts.append(waiting.pick((span.start <= waiting.numbers) & (waiting.numbers < span.stop)))
        rows = Rows.joined(parts)
        return rows.pick(np.argsort(rows.numbers, kind="stable"))

    def _spill(self) -> None:
        rows = Rows.joined(self._waiting)
        spans = np.searchsorted(self._starts, rows.numbers, side="right") - 1
        order = np.argsort(spans, kind="stable")
        touched, firsts = np.unique(spans[order], return_index=True)
        for span, positions in zip(touched, np.split(order, firsts[1:]), strict=True):
            start = self._file.seek(0, os.SEEK_END)
            for array in rows.pick(positions):
                self._file.write(array.tobytes())
            self._pieces[int(self._starts[span])].append((start, len(positions)))
        self._waiting = []
        self._waiting_bytes = 0

    def _read(self, start: int, size: int) -> Rows:
        self._file.seek(start)
        arrays = []
        for like in self._none:
            array = np.empty((size, *like.shape[1:]), like.dtype)
            self._file.readinto(array.data)
            arrays.append(array)
        return Rows(*arrays)
