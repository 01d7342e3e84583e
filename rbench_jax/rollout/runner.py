"""The one way to run episodes: requests go in, and finished episodes come out."""

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from rbench_jax.physics.choose import REFERENCE_ENGINE
from rbench_jax.physics.engine import Engine
from rbench_jax.rollout import scheduler
from rbench_jax.rollout.hardware import Hardware
from rbench_jax.rollout.request import EpisodeBatch, Progress, Request
from rbench_jax.rollout.scenario import ConditionBatch
from rbench_jax.rollout.work import Finished, Work, split_by_cost
from rbench_jax.tasks.task import Task

_condition_batch = functools.lru_cache(16)(ConditionBatch.of)


@dataclass(frozen=True)
class Runner:
    """Plays episodes. One that its engine doubts is played again on C MuJoCo."""

    hardware: Hardware

    @classmethod
    def choose(
        cls, engine: type[Engine], device: str | None = None, precision: str | None = None
    ) -> "Runner":
        """`device` and `precision` are as the user gave them. Equal choices give equal runners."""
        return cls(Hardware.choose(engine, device, precision))

    @classmethod
    def reference(cls) -> "Runner":
        """On C MuJoCo, in float64."""
        return cls.choose(REFERENCE_ENGINE)

    @property
    def engine(self) -> type[Engine]:
        """The physics engine."""
        return self.hardware.engine

    @property
    def dtype(self) -> np.dtype:
        """The precision of the physics."""
        return self.hardware.dtype

    @property
    def device_kind(self) -> str:
        """As JAX names it."""
        return self.hardware.workers[0].device_kind

    def run(
        self, requests: Sequence[Request], progress: Progress | None = None
    ) -> Iterator[EpisodeBatch]:
        """Yield every episode once. Earlier requests tend to finish first."""
        progress = progress or Progress()
        missing = Counter(
            {request: len(request.played) * len(request.seeds) for request in requests}
        )
        progress.compiling()
        batches = self._batches(
            self._play([work for request in requests for work in self._works(request)], progress),
            progress,
        )
        del requests  # or a long batch would hold on to every finished job's episodes
        for batch in batches:
            missing[batch.request] -= len(batch.episode)
            if missing[batch.request]:
                yield batch
            else:
                del missing[batch.request]
                yield batch._replace(completes_request=True)

    def _batches(
        self, first_tries: Iterator[tuple[Work, Finished]], progress: Progress
    ) -> Iterator[EpisodeBatch]:
        doubted: dict[Work, list[Finished]] = defaultdict(list)
        for work, finished in first_tries:
            is_doubted = finished.doubt > 0
            if is_doubted.any():
                doubted[work].append(finished.pick(is_doubted)._replace(summary=None))
                finished = finished.pick(~is_doubted)
            if len(finished.number):
                yield work.as_batch(finished)
        if doubted:
            yield from self.reference()._play_again(doubted, progress)

    def _play_again(
        self, doubted: dict[Work, list[Finished]], progress: Progress
    ) -> Iterator[EpisodeBatch]:
        progress.compiling()
        reasons = {}
        for first_try, parts in doubted.items():
            doubts = np.zeros(first_try.size, np.int8)
            for part in parts:
                doubts[part.number] = part.doubt
            work = self._work(
                first_try.request, first_try.group, first_try.members, np.flatnonzero(doubts)
            )
            reasons[work] = doubts
        for work, finished in self._play(list(reasons), progress):
            yield work.as_batch(finished._replace(doubt=reasons[work][finished.number]))

    def _play(self, works: list[Work], progress: Progress) -> Iterator[tuple[Work, Finished]]:
        total = sum(work.size for work in works)
        return scheduler.run(works, self.hardware, lambda done: progress.episodes(done, total))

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
            for members in split_by_cost(self._condition_batch(request, group))
        ]
        request.stopwatch.spans.append((started, time.perf_counter()))
        return (self._work(request, group, members) for group, members in parts if members)

    def _condition_batch(self, request: Request, group: Sequence[int]) -> ConditionBatch:
        scenarios = tuple(request.conditions[position] for position in group)
        return _condition_batch(scenarios, self.hardware.engine, self.hardware.dtype)

    def _work(
        self,
        request: Request,
        group: Sequence[int],
        members: Sequence[int],
        numbers: np.ndarray | None = None,
    ) -> Work:
        """With its program compiled."""
        started = time.perf_counter()
        with jax.enable_x64(self.hardware.dtype == np.float64):
            condition_batch = self._condition_batch(request, group)
            width = self.hardware.lanes(condition_batch, len(group) * len(request.seeds))
            work = Work(request, condition_batch, group, members, width, numbers)
            prepared = time.perf_counter()
            for device in dict.fromkeys(self.hardware.workers):
                work.program.compiled_for(device)
        request.stopwatch.spans.append((started, prepared))
        request.stopwatch.compile_seconds += time.perf_counter() - prepared
        return work
