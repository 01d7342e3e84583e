"""Threads that keep blocks full of live lanes.

Between segments, finished lanes leave and the rest are packed together again. Only a bounded number
are under way at once, so memory does not grow with the number of episodes.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

# With this many under way per thread, the last and longest episodes still fill whole blocks.
_LANES_PER_THREAD = 512
# Finished episodes are reported together once there are this many, or their wave has ended.
_REPORT_LANES = 2048
# Threads wait while the caller is this many reports behind, as it can be when saving is slow.
_MOST_UNREAD = 32
_POLL_SECONDS = 0.2


class Lanes(NamedTuple):
    """Episodes of one wave, one row each."""

    place: np.ndarray  # in the wave
    steps: np.ndarray
    returns: np.ndarray  # in float64, and NaN once diverged
    doubt: np.ndarray
    carried: np.ndarray

    def pick(self, rows: np.ndarray | slice) -> Lanes:
        """Some of the lanes."""
        return Lanes(*(column[rows] for column in self))

    @staticmethod
    def join(parts: Sequence[Lanes]) -> Lanes:
        """All of the parts' lanes."""
        if len(parts) == 1:
            return parts[0]
        return Lanes(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        """How many there are."""
        return len(self.place)


class Player(Protocol):
    """Plays the `size` episodes of one wave, up to `width` at a time. Any thread may call it."""

    size: int
    width: int

    def advance(self, lanes: Lanes | range) -> tuple[Lanes, np.ndarray]:
        """One segment of these lanes, or of new ones at these places. Also says which ended."""


class Report[AnyPlayer: Player](NamedTuple):
    """Finished lanes."""

    player: AnyPlayer
    lanes: Lanes
    is_last: bool


class _Backlog[AnyPlayer: Player]:
    """Where one wave's lanes are."""

    def __init__(self, player: AnyPlayer, threads: int) -> None:
        self.player = player
        self._capacity = threads * max(_LANES_PER_THREAD, 2 * player.width)
        self._waiting: deque[Lanes] = deque()
        self._finished: list[Lanes] = []
        self._admitted = 0
        self._queued = 0
        self._in_flight = 0

    @property
    def is_admitting(self) -> bool:
        return self._admitted < self.player.size

    def take(self, even_if_partial: bool) -> Lanes | range | None:
        """New lanes, or lanes to resume. A partial block waits for those that others hand back."""
        width = self.player.width
        if self.is_admitting and self._queued + self._in_flight + width <= self._capacity:
            places = range(self._admitted, min(self._admitted + width, self.player.size))
            self._admitted = places.stop
            self._in_flight += len(places)
            return places
        if not self._queued or (self._queued < width and self._in_flight and not even_if_partial):
            return None
        parts = []
        room = width
        while room and self._waiting:
            part = self._waiting.popleft()
            if part.size > room:
                self._waiting.appendleft(part.pick(slice(room, None)))
                part = part.pick(slice(room))
            parts.append(part)
            room -= part.size
        self._queued -= width - room
        self._in_flight += width - room
        return Lanes.join(parts)

    def hand_back(self, survivors: Lanes, finished: Lanes) -> Report[AnyPlayer] | None:
        self._in_flight -= survivors.size + finished.size
        self._queued += survivors.size
        if survivors.size:
            self._waiting.append(survivors)
        if finished.size:
            self._finished.append(finished)
        is_done = not (self.is_admitting or self._queued or self._in_flight)
        if not is_done and sum(lanes.size for lanes in self._finished) < _REPORT_LANES:
            return None
        report = Report(self.player, Lanes.join(self._finished), is_done)
        self._finished = []
        return report


class _Pool[AnyPlayer: Player]:
    def __init__(self, players: Iterator[AnyPlayer], threads: int) -> None:
        #: None says that a thread has left.
        self.reports: queue.SimpleQueue[Report[AnyPlayer] | BaseException | None] = (
            queue.SimpleQueue()
        )
        self.episodes_done = 0
        self._players = players
        self._threads = threads
        self._backlogs: list[_Backlog[AnyPlayer]] = []
        self._changed = threading.Condition()

    def _take(self, even_if_partial: bool) -> tuple[_Backlog[AnyPlayer], Lanes | range] | None:
        for backlog in self._backlogs:
            if (taken := backlog.take(even_if_partial)) is not None:
                return backlog, taken
        return None

    def _next(self) -> tuple[_Backlog[AnyPlayer], Lanes | range] | None:
        """Earlier waves go first, so that their results can be saved early."""
        with self._changed:
            while True:
                if self.reports.qsize() >= _MOST_UNREAD and self._backlogs:
                    self._changed.wait(_POLL_SECONDS)
                elif assignment := self._take(even_if_partial=False):
                    return assignment
                elif player := next(self._players, None):
                    self._backlogs.append(_Backlog(player, self._threads))
                elif assignment := self._take(even_if_partial=True):
                    return assignment
                elif self._backlogs:
                    self._changed.wait()
                else:
                    return None

    def serve(self) -> None:
        try:
            while assignment := self._next():
                backlog, taken = assignment
                lanes, ended = backlog.player.advance(taken)
                parts = lanes.pick(~ended), lanes.pick(ended)
                with self._changed:
                    self.episodes_done += int(ended.sum())
                    if report := backlog.hand_back(*parts):
                        self.reports.put(report)
                        if report.is_last and backlog in self._backlogs:
                            self._backlogs.remove(backlog)
                    self._changed.notify_all()
            self.reports.put(None)
        except BaseException as error:
            self.reports.put(error)

    def stop(self) -> None:
        with self._changed:
            self._players = iter(())
            self._backlogs.clear()
            self._changed.notify_all()


def play_on_threads[AnyPlayer: Player](
    players: Iterator[AnyPlayer], threads: int, on_progress: Callable[[int], None]
) -> Iterator[Report[AnyPlayer]]:
    """Yield lanes as they end. A player is taken only when a thread has nothing better to do."""
    pool = _Pool(players, threads)
    workers = [threading.Thread(target=pool.serve) for _ in range(threads)]
    for worker in workers:
        worker.start()
    try:
        while threads:
            try:
                report = pool.reports.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                on_progress(pool.episodes_done)
                continue
            if isinstance(report, BaseException):
                raise report
            if report is None:
                threads -= 1
            else:
                on_progress(pool.episodes_done)
                yield report
    finally:
        pool.stop()
        for worker in workers:
            worker.join()
