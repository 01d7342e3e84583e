"""Statistics over training seeds, which are the unit of replication. Episodes never enter here.

The bootstrap resamples whole seeds within each task, since one seed's conditions are not independent.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbench_jax.protocol.rollup import Mean, combine

RESAMPLES = 2000
_INTERVAL = (2.5, 97.5)


class Estimate(NamedTuple):
    value: float | None
    seeds: int
    sd: float | None = None
    interval: tuple[float, float] | None = None
    skipped: tuple[str, ...] = ()
    diverged: tuple[str, ...] = ()


def over_seeds(seeds: Sequence[Mean]) -> Estimate:
    """Mean and sample standard deviation. One seed has no spread."""
    pooled, values = combine(seeds), [seed.value for seed in seeds if seed.value is not None]
    sd = statistics.stdev(values) if pooled.value is not None and len(values) > 1 else None
    return Estimate(pooled.value, len(values) or len(seeds), sd, None, pooled.skipped, pooled.diverged)


def _middle_half(values: np.ndarray) -> np.ndarray:
    cut = values.shape[-1] // 4
    return np.sort(values, axis=-1)[..., cut : values.shape[-1] - cut].mean(axis=-1)


def _with_interval(value: float, resampled: np.ndarray, seeds: int) -> Estimate:
    low, high = np.percentile(resampled, _INTERVAL)
    return Estimate(float(value), seeds, interval=(float(low), float(high)) if seeds > 1 else None)


def interquartile_mean(tasks: Sequence[np.ndarray]) -> Estimate:
    """Over all cells of all tasks, each given as seeds x conditions."""
    generator = np.random.default_rng(0)
    resampled = [
        task[generator.integers(len(task), size=(RESAMPLES, len(task)))].reshape(RESAMPLES, -1) for task in tasks
    ]
    value = _middle_half(np.concatenate([task.ravel() for task in tasks]))
    return _with_interval(float(value), _middle_half(np.hstack(resampled)), min(map(len, tasks)))


def probability_of_improvement(tasks: Sequence[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """The chance that a seed of the first method beats one of the second, on a random task and condition."""
    generator, values, resampled = np.random.default_rng(0), [], []
    for first, second in tasks:
        wins = (1 + np.sign(first[:, None] - second[None]).mean(axis=-1)) / 2  # a tie counts half
        left, right = (generator.multinomial(size, np.full(size, 1 / size), RESAMPLES) / size for size in wins.shape)
        values.append(wins.mean())
        resampled.append(np.sum(left @ wins * right, axis=1))
    return _with_interval(
        float(np.mean(values)), np.mean(resampled, axis=0), min(len(side) for pair in tasks for side in pair)
    )
