"""The one way to run episodes: requests go in, and finished episodes come out."""

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from rbench_jax.physics.choose import REFERENCE_ENGINE
from rbench_jax.rollout import scheduler
from rbench_jax.rollout.hardware import Hardware
from rbench_jax.rollout.request import EpisodeBatch, Progress, Request
from rbench_jax.rollout.scenario import Ensemble
from rbench_jax.rollout.work import Finished, Work, split_by_cost
from rbench_jax.tasks.task import Task

_ensemble = functools.lru_cache(16)(Ensemble.of)


class Runner:
    """Plays episodes on some hardware. One that its engine doubts is played again on C MuJoCo."""

    def __init__(self, hardware: Hardware, progress: Progress | None = None) -> None:
        self.hardware = hardware
        self.progress = progress or Progress()

    def run(self, requests: Sequence[Request]) -> Iterator[EpisodeBatch]:
        """Yield every episode once. Earlier requests tend to finish first."""
        missing = Counter({request: len(request.played) * len(request.seeds) for request in requests})
        self.progress.compiling()
        batches = self._batches(self._play([work for request in requests for work in self._works(request)]))
        del requests  # or a long batch would hold on to every finished job's episodes
        for batch in batches:
            missing[batch.request] -= len(batch.episode)
            if missing[batch.request]:
                yield batch
            else:
                del missing[batch.request]
                yield batch._replace(completes_request=True)

    def _batches(self, first_tries: Iterator[tuple[Work, Finished]]) -> Iterator[EpisodeBatch]:
        doubted: dict[Work, list[Finished]] = defaultdict(list)
        for work, finished in first_tries:
            is_doubted = finished.doubt > 0
            if is_doubted.any():
                doubted[work].append(finished.pick(is_doubted)._replace(summary=None))
                finished = finished.pick(~is_doubted)
            if len(finished.number):
                yield work.as_batch(finished)
        if doubted:
            reference = Runner(Hardware.choose(REFERENCE_ENGINE, None, None), self.progress)
            yield from reference._play_again(doubted)

    def _play_again(self, doubted: dict[Work, list[Finished]]) -> Iterator[EpisodeBatch]:
        self.progress.compiling()
        reasons = {}
        for first_try, parts in doubted.items():
            doubts = np.zeros(first_try.size, np.int8)
            for part in parts:
                doubts[part.number] = part.doubt
            work = self._work(first_try.request, first_try.group, first_try.members, np.flatnonzero(doubts))
            reasons[work] = doubts
        for work, finished in self._play(list(reasons)):
            yield work.as_batch(finished._replace(doubt=reasons[work][finished.number]))

    def _play(self, works: list[Work]) -> Iterator[tuple[Work, Finished]]:
        total = sum(work.size for work in works)
        return scheduler.run(works, self.hardware, lambda done: self.progress.episodes(done, total))

    def _works(self, request: Request) -> Iterator[Work]:
        """One for each task, and within it for each set of costly stages."""
        started = time.perf_counter()
        groups: dict[Task, list[int]] = defaultdict(list)
        for position, scenario in enumerate(request.conditions):
            groups[scenario.task].append(position)
        played = set(request.played)
        parts = [
            (group, [member for member in members if group[member] in played])
            for group in groups.values()
            for members in split_by_cost(self._ensemble(request, group))
        ]
        request.stopwatch.spans.append((started, time.perf_counter()))
        return (self._work(request, group, members) for group, members in parts if members)

    def _ensemble(self, request: Request, group: Sequence[int]) -> Ensemble:
        scenarios = tuple(request.conditions[position] for position in group)
        return _ensemble(scenarios, self.hardware.engine, self.hardware.dtype)

    def _work(
        self, request: Request, group: Sequence[int], members: Sequence[int], numbers: np.ndarray | None = None
    ) -> Work:
        """With its program compiled."""
        started = time.perf_counter()
        with jax.enable_x64(self.hardware.dtype == np.float64):
            ensemble = self._ensemble(request, group)
            width = self.hardware.lanes(ensemble, len(group) * len(request.seeds))
            work = Work(request, ensemble, group, members, width, numbers)
            prepared = time.perf_counter()
            for device in dict.fromkeys(self.hardware.workers):
                work.program.compiled_for(device)
        request.stopwatch.spans.append((started, prepared))
        request.stopwatch.compile_seconds += time.perf_counter() - prepared
        return work
