"""Intervals for several means at once, from the sign-flip test.

If two policies are equal, the difference between their episodes of one seed is as likely to have
either sign, whatever the shape of the returns. The means that this test accepts lie between the
k-th lowest and the k-th highest of the means of all subsets of the n differences, and each end errs
with a chance of k / 2^n (Hartigan's typical values). Student's interval errs far more often on a
few episodes that either fall or do not.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

#: The chance that all the intervals hold together.
CONFIDENCE = 0.99
#: More episodes are first averaged in this many blocks, which bounds the cost and stays exact.
_BLOCKS = 20


class Interval(NamedTuple):
    """Where a mean lies."""

    low: float
    high: float


def _tail(count: int) -> float:
    """The chance that one end of one of `count` intervals errs."""
    return (1 - CONFIDENCE) / (2 * max(count, 1))


def fewest_episodes(count: int) -> int:
    """With fewer, even episodes that all point one way could be chance in one of `count` means."""
    return math.ceil(-math.log2(_tail(count)))


def _lowest_subset_mean(totals: np.ndarray, sizes: np.ndarray, rank: int) -> np.ndarray:
    """For each row of blocks, the `rank`-th lowest among the means of all its subsets.

    Blocks join in rising order, so each can only raise a subset's mean. A subset that has dropped
    out of the lowest `rank` is therefore never needed again.
    """
    order = np.argsort(totals / sizes)
    totals = np.take_along_axis(totals, order, axis=1)
    sizes = sizes[order]
    sums = counts = np.zeros((len(totals), 0))
    for total, size in zip(totals.T[..., None], sizes.T[..., None], strict=True):
        sums = np.hstack([sums, sums + total, total])
        counts = np.hstack([counts, counts + size, size])
        if sums.shape[1] > rank:
            lowest = np.argpartition(sums / counts, rank)[:, :rank]
            sums = np.take_along_axis(sums, lowest, axis=1)
            counts = np.take_along_axis(counts, lowest, axis=1)
    return (sums / counts).max(axis=1)


def _intervals(samples: np.ndarray, count: int) -> list[Interval]:
    """Of the rows, which are among `count` means."""
    blocks = min(samples.shape[1], max(_BLOCKS, fewest_episodes(count) + 4))
    parts = np.array_split(samples, blocks, axis=1)
    totals = np.column_stack([part.sum(axis=1) for part in parts])
    sizes = np.array([part.shape[1] for part in parts])
    rank = int(_tail(count) * 2**blocks)
    lows = _lowest_subset_mean(totals, sizes, rank)
    highs = -_lowest_subset_mean(-totals, sizes, rank)
    return list(map(Interval, lows.tolist(), highs.tolist()))


def joint_intervals(samples: Sequence[np.ndarray]) -> list[Interval | None]:
    """One for each sample's mean, or None where it has too few episodes."""
    by_size = defaultdict(list)
    for position, sample in enumerate(samples):
        if len(sample) >= fewest_episodes(len(samples)):
            by_size[len(sample)].append(position)
    found: dict[int, Interval] = {}
    for positions in by_size.values():
        rows = np.array([samples[position] for position in positions])
        found.update(zip(positions, _intervals(rows, len(samples)), strict=True))
    return [found.get(position) for position in range(len(samples))]
