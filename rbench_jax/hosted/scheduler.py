"""The Gymnasium runner's scheduler: for each core, a worker process and a thread that feeds it.

The thread runs the same compiled block as on any CPU. A lane cannot leave its environment, so
lanes stay where they are, and those that end are refilled between segments.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import cast

import jax
import numpy as np

from rbench_jax.hosted.assignment import assignment_of
from rbench_jax.hosted.host import WorkerHost
from rbench_jax.hosted.task import HostedTask
from rbench_jax.rollout.program import SEGMENT
from rbench_jax.rollout.tables import EpisodeDraws, Member
from rbench_jax.rollout.threads.scheduler import (
    Block,
    CompiledBlock,
    Segment,
    blank_block,
    compiled_for,
)
from rbench_jax.rollout.work import Finished, Work

_WIDTH = 64
#: For large observations, such as images, where a step's fixed cost matters little.
_NARROW_WIDTH = 4
_LARGE_OBSERVATION = 2048
#: A worker spends this long on making environments, or else makes one for so many episodes.
_SECONDS_TO_MAKE = 0.25
_EPISODES_PER_ENVIRONMENT = 16


def _block_width(work: Work) -> int:
    spec = work.conditions.environment.task.spec
    return _NARROW_WIDTH if np.prod(spec.observation_shape) > _LARGE_OBSERVATION else _WIDTH


def _shares(work: Work, count: int) -> list[np.ndarray]:
    """The episodes' numbers, dealt out condition by condition.

    Each round is shuffled, or the seeds whose episodes are long might always go to one worker.
    """
    numbers = np.arange(work.size).reshape(-1, len(work.members)).T.ravel()
    rounds = np.tile(np.arange(count), (-(-work.size // count), 1))
    owners = np.random.default_rng(0).permuted(rounds, axis=1).ravel()[: work.size]
    return [numbers[owners == owner] for owner in range(count)]


def _environments_for(host: WorkerHost, work: Work, episodes: int) -> int:
    """As many as are worth making, but only one if the user's own would disturb each other."""
    tasks = [cast(HostedTask, scenario.task) for scenario in work.conditions.scenarios]
    recipes = {task.packed for task in tasks if task.is_users_own}
    if episodes < 2 or not all(map(host.are_independent, recipes)):
        return 1
    affordable = _SECONDS_TO_MAKE / tasks[0].seconds_to_make
    return int(max(affordable, episodes / _EPISODES_PER_ENVIRONMENT, 1))


class _SharePlayer:
    """Plays one worker's share of a work. A lane's `place` is its episode's number."""

    def __init__(
        self, host: WorkerHost, work: Work, compiled: CompiledBlock, share: np.ndarray
    ) -> None:
        self._host = host
        self._work = work
        self._compiled = compiled
        self._waiting: Iterator[int] = map(int, share)
        self._missing = len(share)
        self._block = blank_block(compiled.program)
        self._lanes = compiled.fresh_lanes(range(compiled.program.lanes))
        #: Of the lanes that have an episode.
        self._draws: dict[int, EpisodeDraws] = {}
        self._used_lanes = min(_environments_for(host, work, len(share)), compiled.program.lanes)

    def segments(self) -> Iterator[Finished]:
        """The episodes that end in each segment."""
        started = time.perf_counter()
        with jax.enable_x64(True):
            weights = jax.device_put(self._work.weights, self._compiled.device)
        while self._missing:
            with jax.enable_x64(True):
                if fresh := self._admit():
                    begun = self._compiled.start(weights, self._inputs(fresh))
                    self._lanes.carried[fresh] = np.asarray(begun)[fresh]
                busy = list(self._draws)
                for lane, draws in self._draws.items():
                    self._block.draws[:, lane] = draws.take(SEGMENT)
                segment = self._compiled.advance(weights, self._inputs(busy))
            finished = self._retire(busy, segment)
            self._missing -= len(finished.number)
            if not self._missing:
                self._work.request.stopwatch.spans.append((started, time.perf_counter()))
            yield finished

    def _admit(self) -> list[int]:
        """Give waiting episodes to the idle lanes, and say which those are."""
        work = self._work
        idle = (lane for lane in range(self._used_lanes) if lane not in self._draws)
        recipes = {}
        for lane, number in zip(idle, self._waiting, strict=False):
            episode, member = divmod(number, len(work.members))
            seed = work.request.seeds[episode]
            scenario = work.conditions.scenarios[work.members[member]]
            draws = EpisodeDraws(Member(work.conditions, work.members[member]), seed)
            self._draws[lane] = draws
            self._block.episodes[lane] = draws.episode(start=np.array([self._host.number]))
            self._block.seeds[lane] = seed % 2**32
            self._lanes.place[lane] = number
            self._lanes.steps[lane] = self._lanes.returns[lane] = 0
            self._host.assign(lane, assignment_of(scenario, seed, work.request.previous_seed(seed)))
            recipes[lane] = cast(HostedTask, scenario.task).packed
        self._host.provide(recipes)
        return list(recipes)

    def _inputs(self, running: list[int]) -> Block:
        is_running = np.isin(np.arange(self._lanes.size), running)
        return self._block._replace(carried=self._lanes.carried, running=is_running)

    def _retire(self, busy: list[int], segment: Segment) -> Finished:
        rows = np.array(busy)
        before = self._lanes.pick(rows)
        after, ended = self._compiled.account(self._work, before.place, before, segment, rows)
        for whole, part in zip(self._lanes, after, strict=True):
            whole[rows] = part
        failures = {}
        lost = []
        for lane in rows[ended].tolist():
            del self._draws[lane]
            failure = self._host.failures.pop(lane, None)
            is_cut_off = np.isnan(self._lanes.returns[lane]) and not self._host.has_environment(
                lane
            )
            if is_cut_off and not failure:  # by another lane, which took the process with it
                lost.append(int(self._lanes.place[lane]))
            else:
                failures[lane] = failure
        if lost:
            self._waiting = itertools.chain(lost, self._waiting)
        done = self._lanes.pick(np.array(list(failures), int))
        finished = self._compiled.as_finished(done.place, done)
        return finished._replace(failure=np.array(list(failures.values()), object))


def _served(
    host: WorkerHost, shares: deque[tuple[Work, CompiledBlock, np.ndarray]]
) -> Iterator[tuple[Work, Finished]]:
    while shares:
        work, compiled, share = shares.popleft()
        for finished in _SharePlayer(host, work, compiled, share).segments():
            yield work, finished


@dataclass(frozen=True)
class HostedScheduler:
    """`timeout` is the seconds that one environment's reset or step may take."""

    devices: tuple[jax.Device]
    workers: int
    timeout: float

    def play(
        self, works: Sequence[Work], on_progress: Callable[[int], None]
    ) -> Iterator[tuple[Work, Finished]]:
        """Compile while the workers start, and yield each episode once."""
        count = min(self.workers, max((work.size for work in works), default=0))
        if any(work.is_sequential for work in works):
            count = 1
        with ExitStack() as stack:
            hosts = [stack.enter_context(closing(WorkerHost(self.timeout))) for _ in range(count)]
            queues: list[deque[tuple[Work, CompiledBlock, np.ndarray]]] = [deque() for _ in hosts]
            for work in works:
                compiled = compiled_for(work, _block_width(work), self.devices[0])
                for queue, share in zip(queues, _shares(work, count), strict=True):
                    queue.append((work, compiled, share))
            del works  # or a long batch would hold on to every finished job's episodes
            threads = stack.enter_context(ThreadPoolExecutor(max(count, 1)))
            pending = {
                threads.submit(next, each, None): each for each in map(_served, hosts, queues)
            }
            done = 0
            try:
                while pending:
                    for future in wait(pending, return_when=FIRST_COMPLETED).done:
                        served = pending.pop(future)
                        if played := future.result():
                            pending[threads.submit(next, served, None)] = served
                            done += len(played[1].number)
                            on_progress(done)
                            yield played
            except BaseException:
                for host in hosts:
                    host.interrupt()
                raise
