"""Which devices run a job, with how many host threads and how many lanes to a block."""

from dataclasses import dataclass

import jax
import numpy as np

from rbench_jax.errors import InputError, unknown
from rbench_jax.physics.c_mujoco import CONCURRENT_BLOCKS
from rbench_jax.physics.cores import cores
from rbench_jax.physics.engine import Engine
from rbench_jax.rollout.scenario import ConditionBatch

# C steps a block on its own threads, and is handed it once per control step.
_C_LANES = 256
_CPU_LANES = 64
_ACCELERATOR_LANES = (1024, 8192, 65536)


def find_devices(name: str | None) -> list[jax.Device]:
    """`name` is auto, cpu, gpu, cuda or tpu, optionally with a number: cuda:0."""
    platform, _, number = (name or "auto").lower().partition(":")
    if platform not in ("auto", "cpu", "gpu", "cuda", "tpu"):
        raise InputError(unknown("device", name, ("auto", "cpu", "gpu", "cuda", "cuda:0", "tpu")))
    try:
        devices = jax.local_devices(backend=None if platform == "auto" else platform)
        return [devices[int(number)]] if number else devices
    except (RuntimeError, IndexError, ValueError):
        raise InputError(
            f"JAX finds no device {name!r}. Install the cuda12, cuda13 or tpu extra, or use --device cpu"
        ) from None


@dataclass(frozen=True)
class Hardware:
    engine: type[Engine]
    dtype: np.dtype
    #: One entry per host thread: the device that it feeds.
    workers: tuple[jax.Device, ...]

    @classmethod
    def choose(cls, engine: type[Engine], device: str | None, precision: str | None) -> "Hardware":
        if precision not in (None, "float32", "float64"):
            raise InputError(unknown("precision", precision, ("float32", "float64")))
        devices = find_devices(device)
        if engine.runs_on_host:
            return cls(
                engine,
                np.dtype(precision or "float64"),
                (find_devices("cpu")[0],) * min(CONCURRENT_BLOCKS, cores()),
            )
        workers = [devices[0]] * cores() if devices[0].platform == "cpu" else devices
        return cls(engine, np.dtype(precision or "float32"), tuple(workers))

    @property
    def platform(self) -> str:
        return self.workers[0].platform

    def lanes(self, conditions: ConditionBatch, episodes: int) -> int:
        """On a CPU the size of the job plays no part, so that it changes neither the program nor any episode."""
        if self.engine.runs_on_host:
            return _C_LANES
        if self.platform == "cpu":
            # The few lanes with a costly stage have blocks of their own, and pay for the idle lanes there too.
            return _CPU_LANES // (
                2 if any(stage.costly for stage in conditions.environment.pipeline.stages) else 1
            )
        return next(
            (size for size in _ACCELERATOR_LANES if size * len(self.workers) >= episodes),
            _ACCELERATOR_LANES[-1],
        )
