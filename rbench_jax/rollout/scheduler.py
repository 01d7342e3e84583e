"""Host threads that keep the compiled program's blocks full of live lanes.

Between segments, finished lanes leave and the rest are packed together again. Only a bounded number
are under way at once, so memory does not grow with the number of episodes.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from rbench_jax.rollout.hardware import Hardware
from rbench_jax.rollout.work import Finished, Lanes, Work

# Lanes under way per thread. With many, the last and longest episodes still fill whole blocks.
_LANES_PER_THREAD = 512
_PROGRESS_SECONDS = 0.2
# Threads wait while the caller is this many reports behind, as it can be when saving is slow.
_MOST_UNREAD = 1024


class _Backlog:
    def __init__(self, work: Work, threads: int) -> None:
        self.work, self.width = work, work.width
        self.capacity = threads * max(_LANES_PER_THREAD, 2 * self.width)
        self.waiting: deque[Lanes] = deque()
        self.admitted = self.queued = self.in_flight = 0

    def take(self, even_if_partial: bool) -> range | Lanes | None:
        """New lanes to build, or lanes to resume. A partial block waits for those that others will hand back."""
        taken: range | Lanes
        if (
            self.admitted < self.work.size
            and self.queued + self.in_flight + self.width <= self.capacity
        ):
            taken = range(self.admitted, min(self.admitted + self.width, self.work.size))
            self.admitted, self.in_flight = taken.stop, self.in_flight + len(taken)
            return taken
        if not self.queued or (self.queued < self.width and self.in_flight and not even_if_partial):
            return None
        parts, room = [], self.width
        while room and self.waiting:
            part = self.waiting.popleft()
            if part.size > room:
                self.waiting.appendleft(part.pick(slice(room, None)))
                part = part.pick(slice(room))
            parts.append(part)
            room -= part.size
        taken = Lanes.join(parts)
        self.queued, self.in_flight = self.queued - taken.size, self.in_flight + taken.size
        return taken

    def hand_back(self, taken: int, survivors: Lanes) -> None:
        self.in_flight, self.queued = self.in_flight - taken, self.queued + survivors.size
        if survivors.size:
            self.waiting.append(survivors)

    @property
    def is_done(self) -> bool:
        return self.admitted == self.work.size and not self.queued and not self.in_flight


class _Pool:
    def __init__(self, works: Sequence[Work], threads: int) -> None:
        self.backlogs = [_Backlog(work, threads) for work in works]
        self.changed = threading.Condition()
        self.reports: queue.SimpleQueue[tuple[Work, Finished] | BaseException] = queue.SimpleQueue()

    def _next(self) -> tuple[_Backlog, range | Lanes] | None:
        """Earlier work goes first, so that its results can be saved early."""
        with self.changed:
            while self.backlogs:
                for even_if_partial in (False, True) if self.reports.qsize() < _MOST_UNREAD else ():
                    for backlog in self.backlogs:
                        if (taken := backlog.take(even_if_partial)) is not None:
                            return backlog, taken
                self.changed.wait(_PROGRESS_SECONDS)
        return None

    def serve(self, device: jax.Device, wide: bool) -> None:
        try:
            with jax.enable_x64(wide):
                while assignment := self._next():
                    backlog, taken = assignment
                    lanes = backlog.work.build(taken) if isinstance(taken, range) else taken
                    survivors, finished = backlog.work.advance(lanes, device)
                    with self.changed:
                        backlog.hand_back(lanes.size, survivors)
                        if backlog.is_done and backlog in self.backlogs:
                            self.backlogs.remove(backlog)
                            backlog.work.close()
                        if finished:
                            self.reports.put((backlog.work, finished))
                        self.changed.notify_all()
        except BaseException as error:
            self.reports.put(error)

    def stop(self) -> None:
        with self.changed:
            self.backlogs.clear()
            self.changed.notify_all()


def run(
    works: Sequence[Work], hardware: Hardware, on_progress: Callable[[int], None]
) -> Iterator[tuple[Work, Finished]]:
    """Yield episodes as they end. The works' programs must be compiled already."""
    pool = _Pool(works, len(hardware.workers))
    total = sum(work.size for work in works)
    done = 0
    del works  # or a long batch would hold on to every finished job's episodes
    threads = [
        threading.Thread(target=pool.serve, args=(device, hardware.dtype == np.float64))
        for device in hardware.workers
    ]
    for thread in threads:
        thread.start()
    try:
        while done < total:
            try:
                report = pool.reports.get(timeout=_PROGRESS_SECONDS)
            except queue.Empty:
                on_progress(done)
                continue
            if isinstance(report, BaseException):
                raise report
            done += len(report[1].number)
            on_progress(done)
            yield report
    finally:
        pool.stop()
        for thread in threads:
            thread.join()
