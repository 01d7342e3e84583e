"""Statistics over training seeds, which are the unit of replication. Episodes never enter here.

Resampling a few seeds gives intervals that are far too narrow, since it cannot foresee a seed that
trains to something else altogether. So each end of an interval comes from a Bayesian bootstrap of
whole seeds within each task, with one imagined seed added that is as extreme as can be. For a mean
this is Gaffke's bound, and for a proportion it is Clopper and Pearson's.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbench_jax.results.rollup import Mean, combine

RESAMPLES = 2000
#: With fewer, the interval of an interquartile mean would span nearly the whole scale.
FEWEST_SEEDS = 5
#: The scores of a random policy and of an expert.
SCORE_SCALE = (0.0, 100.0)
NO_SCALE = (-np.inf, np.inf)
_TAIL = 0.025


class Estimate(NamedTuple):
    """A statistic over seeds, and the conditions that are missing from it."""

    value: float | None
    seeds: int
    sd: float | None = None
    interval: tuple[float, float] | None = None
    skipped: tuple[str, ...] = ()
    diverged: tuple[str, ...] = ()


def over_seeds(seeds: Sequence[Mean]) -> Estimate:
    """Mean and sample standard deviation. One seed has no spread."""
    pooled = combine(seeds)
    values = [seed.value for seed in seeds if seed.value is not None]
    sd = statistics.stdev(values) if pooled.value is not None and len(values) > 1 else None
    return Estimate(
        pooled.value,
        seeds=len(values) or len(seeds),
        sd=sd,
        skipped=pooled.skipped,
        diverged=pooled.diverged,
    )


def over_tasks(tasks: Sequence[Estimate]) -> Estimate:
    """The mean of the tasks, and the sd that it has with one training seed on each.

    Seeds on different tasks are independent, whatever their numbers, so their variances add.
    """
    mean = combine(Mean(task.value, task.skipped, task.diverged) for task in tasks)
    counted = [task for task in tasks if task.value is not None]
    spreads = [task.sd for task in counted if task.sd is not None]
    has_spread = mean.value is not None and len(spreads) == len(counted)
    return Estimate(
        mean.value,
        seeds=min(task.seeds for task in tasks),
        sd=math.hypot(*spreads) / len(spreads) if has_spread else None,
        skipped=mean.skipped,
        diverged=mean.diverged,
    )


def performance_profile(
    tasks: Sequence[np.ndarray], thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The share of cells above each threshold, and its sd, as `over_tasks` would give them.

    Each task is seeds x conditions, with NaN for a skipped cell. One seed gives an sd of NaN.
    """
    shares = [
        (task[..., None] > thresholds).sum(axis=1) / np.isfinite(task).sum(axis=1, keepdims=True)
        for task in tasks
    ]
    mean = np.mean([seeds.mean(axis=0) for seeds in shares], axis=0)
    if min(map(len, tasks)) == 1:
        return mean, np.full_like(mean, np.nan)
    variances = np.array([seeds.var(axis=0, ddof=1) for seeds in shares])
    return mean, np.sqrt(variances.sum(axis=0)) / len(tasks)


def _weights(generator: np.random.Generator, seeds: int) -> np.ndarray:
    """Resamples x seeds. Each row leaves the imagined seed what it lacks to sum to 1."""
    return generator.dirichlet(np.ones(seeds + 1), RESAMPLES)[:, :seeds]


def _lower_end(resampled: np.ndarray) -> float:
    return float(np.quantile(resampled, _TAIL, method="lower"))


def _lowest_interquartile_mean(tasks: Sequence[np.ndarray], floor: float) -> float:
    """The lower end of the interval, where each imagined seed has `floor` in every cell."""
    generator = np.random.default_rng(0)
    cells = np.concatenate([task.ravel() for task in tasks])
    cell_weights = np.hstack(
        [_weights(generator, len(task)) * len(task) / cells.size for task in tasks]
    )
    conditions = [task.shape[1] for task in tasks for _ in task]
    order = np.argsort(cells)
    seed_of_cell = np.repeat(np.arange(len(conditions)), conditions)[order]
    imagined = 1 - cell_weights @ conditions
    # The weight up to each cell, held to the middle half, grows by that cell's part in the mean.
    reached = (
        np.column_stack([imagined, cell_weights[:, seed_of_cell]]).cumsum(axis=1).clip(0.25, 0.75)
    )
    totals = np.einsum("rc,c", np.diff(reached), cells[order])  # `@` would start BLAS threads
    counts = imagined > 0.25
    totals[counts] += (reached[counts, 0] - 0.25) * min(floor, cells.min())
    return _lower_end(2 * totals)


def interquartile_mean(
    tasks: Sequence[np.ndarray], scale: tuple[float, float] = SCORE_SCALE
) -> Estimate:
    """Over all cells of all tasks, each given as seeds x conditions.

    An unseen seed is taken to lie within `scale`, or within the cells' range if that is wider.
    """
    cells = np.sort(np.concatenate([task.ravel() for task in tasks]))
    cut = len(cells) // 4
    value = float(cells[cut : len(cells) - cut].mean())
    seeds = min(map(len, tasks))
    if seeds < FEWEST_SEEDS:
        return Estimate(value, seeds)
    low = _lowest_interquartile_mean(tasks, scale[0])
    high = -_lowest_interquartile_mean([-task for task in tasks], -scale[1])
    return Estimate(value, seeds, interval=(low, high) if np.isfinite([low, high]).all() else None)


def _lowest_chance(tasks: Sequence[np.ndarray]) -> float:
    """The lower end of the interval, where every match of an imagined seed counts as lost."""
    generator = np.random.default_rng(0)
    resampled = []
    for wins in tasks:
        rows, columns = (_weights(generator, seeds) for seeds in wins.shape)
        resampled.append(np.sum(rows @ wins * columns, axis=1))
    return _lower_end(np.mean(resampled, axis=0))


def probability_of_improvement(tasks: Sequence[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """The chance that the first method beats the second, on a random task, condition and seeds."""
    # Per task, seeds of the first x seeds of the second. A tie counts half.
    wins = [
        (1 + np.sign(first[:, None] - second[None]).mean(axis=-1)) / 2 for first, second in tasks
    ]
    value = float(np.mean([task.mean() for task in wins]))
    seeds = min(min(task.shape) for task in wins)
    if seeds == 1:
        return Estimate(value, seeds)
    low = _lowest_chance(wins)
    high = 1 - _lowest_chance([1 - task for task in wins])
    return Estimate(value, seeds, interval=(low, high))
