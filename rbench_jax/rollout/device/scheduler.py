"""The accelerators' scheduler: it starts launches, and reads each one back while the next runs."""

import functools
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jax.stages import Compiled

from rbench_jax.rollout.device import program as on_device
from rbench_jax.rollout.device.launch import Launch, launches, size_for
from rbench_jax.rollout.device.program import Progress, Results
from rbench_jax.rollout.executables import load_or_compile
from rbench_jax.rollout.packing import Shapes
from rbench_jax.rollout.program import Program, Status, program_for
from rbench_jax.rollout.work import Finished, Work

# Where a device does not say, as the CPU's do not.
_ASSUMED_MEMORY = 1 << 30
_POLL_SECONDS = 0.2


@functools.lru_cache(32)
def _compile(program: Program, shapes: Shapes, devices: tuple[jax.Device, ...]) -> list[Compiled]:
    description = program.layout.description(program.lanes, shapes)
    return load_or_compile(description, devices, on_device.units(program, shapes.tree(), devices))


def _memory_limit(device: jax.Device) -> int:
    """By the limit alone: what happens to be in use must not decide the program."""
    return (device.memory_stats() or {}).get("bytes_limit", _ASSUMED_MEMORY)


@dataclass(frozen=True)
class DeviceScheduler:
    """All works of one layout go through one program, with their weights stacked."""

    devices: tuple[jax.Device, ...]
    #: Lanes to a group, which share their weights.
    width: int = 256

    def play(
        self, works: Sequence[Work], on_progress: Callable[[int], None]
    ) -> Iterator[tuple[Work, Finished]]:
        """Compile, and yield each episode once. A thread keeps the devices busy meanwhile."""
        driver = _Driver(self, works)
        del works  # or a long batch would hold on to every finished job's episodes
        thread = threading.Thread(target=driver.drive)
        thread.start()
        try:
            while True:
                try:
                    played = driver.played.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    if driver.episodes_done:
                        on_progress(driver.episodes_done)
                    continue
                if played is None:
                    return
                if isinstance(played, BaseException):
                    raise played
                on_progress(driver.episodes_done)
                yield from played.finished()
                driver.room.release()
        finally:
            driver.is_stopped = True
            driver.room.release()
            thread.join()

    def plan(self, works: Sequence[Work]) -> tuple[Program, Iterator[Launch]]:
        """For works of one layout."""
        program = program_for(works[0].layout, self.width)
        memory = min(map(_memory_limit, self.devices))
        return program, launches(works, size_for(works, program, len(self.devices), memory))


@dataclass
class _Played:
    """A launch whose results are on their way to the host."""

    launch: Launch
    program: Program
    results: Results
    spans: list[tuple[float, float]]

    def finished(self) -> Iterator[tuple[Work, Finished]]:
        started = time.perf_counter()
        results = jax.device_get(self.results)
        self.spans.append((started, time.perf_counter()))
        for work in self.launch.works:
            work.request.stopwatch.spans += self.spans
        for wave, groups in self.launch.groups_of:
            totals, summary = _of_groups(results, groups, len(wave.number))
            returns = np.add(totals.reward, totals.reward_error, dtype=float)
            finished = Finished(
                wave.number,
                steps=np.asarray(totals.steps, int),
                returns=np.where(totals.status == Status.DIVERGED, np.nan, returns),
                doubt=np.asarray(totals.doubt, np.int8),
                summary=self.program.summary.unpack(summary),
            )
            yield wave.work, finished


def _of_groups(results: Results, groups: slice, count: int) -> Results:
    """The first `count` results of these groups' queues, joined."""
    rows = (groups.stop - groups.start) * results.summary.shape[1]
    return jax.tree.map(
        lambda table: table[groups].reshape(rows, *table.shape[2:])[:count], results
    )


class _Driver:
    def __init__(self, scheduler: DeviceScheduler, works: Sequence[Work]) -> None:
        #: None says that all is done.
        self.played: queue.SimpleQueue[_Played | BaseException | None] = queue.SimpleQueue()
        #: One launch may run while the caller takes in the one before it.
        self.room = threading.Semaphore(2)
        self.episodes_done = 0
        self.is_stopped = False
        self._scheduler = scheduler
        self._is_float64 = any(work.conditions.environment.dtype == np.float64 for work in works)
        self._works = list(works)

    def drive(self) -> None:
        try:
            with jax.enable_x64(self._is_float64):
                for works in self._by_layout():
                    started = time.perf_counter()
                    program, planned = self._scheduler.plan(works)
                    works[0].request.stopwatch.compile_seconds += time.perf_counter() - started
                    for launch in planned:
                        self.room.acquire()
                        if self.is_stopped:
                            return
                        self.played.put(self._play(program, launch))
            self.played.put(None)
        except BaseException as error:
            self.played.put(error)

    def _by_layout(self) -> Iterator[list[Work]]:
        """Costly stages go apart, since all lanes of a launch wait for its slowest."""
        alike = defaultdict(list)
        while self._works:
            work = self._works.pop(0)
            alike[work.layout, work.costly_stages].append(work)
        while alike:
            yield alike.pop(next(iter(alike)))

    def _play(self, program: Program, launch: Launch) -> _Played:
        devices = self._scheduler.devices
        started = time.perf_counter()
        inputs = launch.inputs()
        prepared = time.perf_counter()
        empty_pool, play_segment = _compile(program, Shapes.of(inputs), devices)
        compiled = time.perf_counter()
        launch.works[0].request.stopwatch.compile_seconds += compiled - prepared

        done_after = self.episodes_done + int(inputs.queue.size.sum())
        inputs = jax.device_put(inputs, on_device.shardings(inputs, devices))
        pool, latest = play_segment(empty_pool(inputs.queue), inputs)
        while self.episodes_done < done_after and not self.is_stopped:
            # The next segment is under way before this one is read, so the device never waits.
            awaited = latest
            pool, latest = play_segment(pool, inputs)
            progress = jax.device_get(awaited)
            _report_steps(launch, program, progress)
            self.episodes_done = done_after - int(progress.unfinished.sum())
        for table in jax.tree.leaves(pool.results):
            table.copy_to_host_async()
        spans = [(started, prepared), (compiled, time.perf_counter())]
        return _Played(launch, program, pool.results, spans)


def _report_steps(launch: Launch, program: Program, progress: Progress) -> None:
    for wave, groups in launch.groups_of:
        if not wave.work.request.on_steps:
            continue
        group, lane = np.nonzero(progress.valid_steps[groups] >= 0)
        places = group * launch.size.queue_length + progress.place[groups][group, lane]
        wave.work.report_steps(
            wave.number[places],
            first_step=np.asarray(progress.first_step[groups][group, lane], int),
            valid_steps=np.asarray(progress.valid_steps[groups][group, lane], int),
            rows=np.asarray(progress.rows[groups][group, lane]).swapaxes(0, 1),
            blank_summary=program.blank_summary,
        )
