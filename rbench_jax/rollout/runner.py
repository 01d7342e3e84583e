"""The one way to run episodes: requests go in, and finished episodes come out."""

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from rbench_jax.callbacks import original_errors
from rbench_jax.errors import InputError, unknown
from rbench_jax.hosted.engine import HostedEngine
from rbench_jax.hosted.scheduler import HostedScheduler
from rbench_jax.physics.choose import REFERENCE_ENGINE
from rbench_jax.physics.cores import cores
from rbench_jax.physics.engine import Engine
from rbench_jax.rollout.device.scheduler import DeviceScheduler
from rbench_jax.rollout.request import EpisodeBatch, Progress, Request
from rbench_jax.rollout.scenario import ConditionBatch
from rbench_jax.rollout.threads.scheduler import ThreadScheduler
from rbench_jax.rollout.work import Finished, Scheduler, Work, costly_stages
from rbench_jax.tasks.task import Task

_PRECISIONS = ("float32", "float64")
_condition_batch = functools.lru_cache(16)(ConditionBatch.of)


def find_devices(name: str | None) -> list[jax.Device]:
    """`name` is auto, cpu, gpu, cuda or tpu, optionally with a number: cuda:0."""
    platform, _, number = (name or "auto").lower().partition(":")
    if platform not in ("auto", "cpu", "gpu", "cuda", "tpu"):
        raise InputError(unknown("device", name, ("auto", "cpu", "gpu", "cuda", "cuda:0", "tpu")))
    try:
        devices = jax.local_devices(backend=None if platform == "auto" else platform)
        return [devices[int(number)]] if number else devices
    except RuntimeError, IndexError, ValueError:
        raise InputError(
            f"JAX finds no device {name!r}. "
            "Install the cuda12, cuda13 or tpu extra, or use --device cpu"
        ) from None


@dataclass(frozen=True)
class Runner:
    """Plays episodes. One that its engine doubts is played again on C MuJoCo."""

    engine: type[Engine]
    #: The precision of the physics.
    dtype: np.dtype
    scheduler: Scheduler

    @classmethod
    def choose(
        cls, engine: type[Engine], device: str | None = None, precision: str | None = None
    ) -> Runner:
        """`device` and `precision` are as the user gave them. Equal choices give equal runners."""
        if precision not in (None, *_PRECISIONS):
            raise InputError(unknown("precision", precision, _PRECISIONS))
        devices = find_devices(device)
        if engine.runs_on_host:
            scheduler = ThreadScheduler.beside_host_engine(find_devices("cpu")[0])
            return cls(engine, np.dtype(precision or "float64"), scheduler)
        dtype = np.dtype(precision or "float32")
        if devices[0].platform == "cpu" and len(devices) == 1:
            return cls(engine, dtype, ThreadScheduler.on_all_cores(devices[0]))
        return cls(engine, dtype, DeviceScheduler(tuple(devices)))

    @classmethod
    def hosted(cls, timeout: float) -> Runner:
        """For Gymnasium's environments, whose reset or step may take `timeout` seconds."""
        scheduler = HostedScheduler((find_devices("cpu")[0],), cores(), timeout)
        return cls(HostedEngine, np.dtype(np.float64), scheduler)

    @classmethod
    def reference(cls) -> Runner:
        """On C MuJoCo, in float64."""
        return cls.choose(REFERENCE_ENGINE)

    @property
    def device_kind(self) -> str:
        """As JAX names it."""
        return self.scheduler.devices[0].device_kind

    def run(
        self, requests: Sequence[Request], progress: Progress | None = None
    ) -> Iterator[EpisodeBatch]:
        """Yield every episode once. Earlier requests tend to finish first."""
        missing = Counter({request: request.size for request in requests})
        batches = self._batches(self.works(requests), progress or Progress())
        del requests  # or a long batch would hold on to every finished job's episodes
        with original_errors():
            for batch in batches:
                missing[batch.request] -= len(batch.episode)
                if not missing[batch.request]:
                    del missing[batch.request]
                    batch = batch._replace(completes_request=True)
                yield batch

    def _batches(self, works: Iterator[Work], progress: Progress) -> Iterator[EpisodeBatch]:
        doubts: dict[Work, np.ndarray] = {}
        for work, finished in self._play(works, progress):
            is_doubted = finished.doubt > 0
            if is_doubted.any():
                if work not in doubts:
                    doubts[work] = np.zeros(work.size, np.int8)
                doubts[work][finished.number] = finished.doubt
                finished = finished.pick(~is_doubted)
            if len(finished.number):
                yield work.as_batch(finished)
        if doubts:
            yield from self.reference()._play_again(doubts, progress)

    def _play_again(
        self, doubts: dict[Work, np.ndarray], progress: Progress
    ) -> Iterator[EpisodeBatch]:
        """`doubts` has the `Doubt` about each episode of another runner's works."""
        again = {}
        for work, by_episode in doubts.items():
            conditions = self._conditions(work.request, work.positions)
            again[replace(work, conditions=conditions, only=np.flatnonzero(by_episode))] = (
                by_episode
            )
        for work, finished in self._play(iter(again), progress):
            yield work.as_batch(finished._replace(doubt=again[work][finished.number]))

    def _play(self, works: Iterator[Work], progress: Progress) -> Iterator[tuple[Work, Finished]]:
        progress.compiling()
        listed = list(works)
        total = sum(work.size for work in listed)
        return self.scheduler.play(listed, lambda done: progress.episodes(done, total))

    def works(self, requests: Sequence[Request]) -> Iterator[Work]:
        """For each request and task, one for each set of costly stages, the costliest first.

        Other lanes then never wait for those stages.
        """
        for request in requests:
            started = time.perf_counter()
            played = set(request.played)
            by_task: dict[Task, list[int]] = defaultdict(list)
            for position, scenario in enumerate(request.conditions):
                by_task[scenario.task].append(position)
            works = []
            for positions in by_task.values():
                conditions = self._conditions(request, positions)
                by_cost = defaultdict(list)
                for number, position in enumerate(positions):
                    if position in played:
                        by_cost[costly_stages(conditions, number)].append(number)
                for stages in sorted(by_cost, key=len, reverse=True):
                    works.append(Work(request, conditions, positions, by_cost[stages]))
            request.stopwatch.spans.append((started, time.perf_counter()))
            yield from works

    def _conditions(self, request: Request, positions: Sequence[int]) -> ConditionBatch:
        scenarios = tuple(request.conditions[position] for position in positions)
        with jax.enable_x64(self.dtype == np.float64):
            return _condition_batch(scenarios, self.engine, self.dtype)
