"""One request across the processes of a `jax.distributed` cluster: each plays some of its seeds."""

import pickle
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from rbench_jax.errors import InputError
from rbench_jax.files.digest import digest
from rbench_jax.rollout.request import EpisodeBatch, Progress, Request, StepBatch
from rbench_jax.rollout.runner import Runner

# What a process plays between exchanges, in control steps at most. It bounds their size.
_ROUND_STEPS = 1 << 27
_ROUND_STEPS_TRACED = 1 << 20


class _Share(NamedTuple):
    """What one process played in one round. Episodes count from the request's first seed."""

    steps: list[StepBatch]
    #: The fields of each `EpisodeBatch` that follow its request, which stays in its process.
    batches: list[tuple[object, ...]]


@dataclass(frozen=True)
class ClusterRunner(Runner):
    """All processes must make the same requests in the same order. Each gets every episode."""

    #: Whether rows hold every statistic, which makes an exchange far larger.
    traces: bool = False

    @classmethod
    def over(cls, local: Runner, traces: bool) -> ClusterRunner:
        """With `local` playing this process's share."""
        return cls(local.engine, local.dtype, local.scheduler, traces)

    def run(
        self, requests: Sequence[Request], progress: Progress | None = None
    ) -> Iterator[EpisodeBatch]:
        """Yield every episode once, request by request."""
        progress = progress or Progress()
        progress.compiling()
        total = sum(request.size for request in requests)
        done = 0
        for request in requests:
            missing = request.size
            for seeds in self._rounds(request):
                for batch in self._play_round(request, seeds):
                    missing -= len(batch.episode)
                    done += len(batch.episode)
                    progress.episodes(done, total)
                    yield batch._replace(completes_request=not missing)

    def _rounds(self, request: Request) -> Iterator[range]:
        steps_per_seed = sum(request.conditions[played].horizon for played in request.played)
        steps = _ROUND_STEPS_TRACED if self.traces else _ROUND_STEPS
        size = jax.process_count() * max(1, steps // steps_per_seed)
        return (request.seeds[first : first + size] for first in range(0, len(request.seeds), size))

    def _play_round(self, request: Request, seeds: range) -> Iterator[EpisodeBatch]:
        first, end = (
            len(seeds) * process // jax.process_count()
            for process in (jax.process_index(), jax.process_index() + 1)
        )
        played = self._play_share(request, seeds[first:end])
        started = time.perf_counter()
        shares = _exchange(played)
        request.stopwatch.spans.append((started, time.perf_counter()))
        for share in shares:
            if request.on_steps:
                for steps in share.steps:
                    request.on_steps(steps)
            yield from (EpisodeBatch._make([request, *fields]) for fields in share.batches)

    def _play_share(self, request: Request, seeds: range) -> _Share:
        share = _Share([], [])
        offset = seeds.start - request.seeds.start

        def keep(steps: StepBatch) -> None:
            share.steps.append(steps._replace(episode=steps.episode + offset))

        if seeds:
            part = replace(request, seeds=seeds, on_steps=keep if request.on_steps else None)
            for batch in super().run([part]):
                share.batches.append(batch._replace(episode=batch.episode + offset)[1:])
        return share


def require_same_everywhere(description: object) -> None:
    """Processes that disagree on their requests would wait for each other for ever."""
    mine = np.frombuffer(bytes.fromhex(digest(description)), np.uint8)
    if (multihost_utils.process_allgather(mine) != mine).any():
        raise InputError(
            "the processes of the cluster see different runs, grids or stored results. "
            "Give each the same command and the same files"
        )


def _exchange(share: _Share) -> list[_Share]:
    """Every process's share. They are the user's own processes, so their pickles are trusted."""
    message = np.frombuffer(zlib.compress(pickle.dumps(share), 1), np.uint8)
    sizes = multihost_utils.process_allgather(np.array(len(message), np.int32))
    messages = multihost_utils.process_allgather(np.pad(message, (0, sizes.max() - len(message))))
    return [
        pickle.loads(zlib.decompress(padded[:size].tobytes()))
        for padded, size in zip(messages, sizes, strict=True)
    ]
