"""The mean, std, min, max and count of each episode metric, by condition and overall."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

#: By metric, then "mean", "std", "min", "max" or "count".
MetricSummary = dict[str, dict[str, float | None]]


class Moments(NamedTuple):
    """Of groups of values, leaving out NaN. The first axis is the metric."""

    size: np.ndarray
    mean: np.ndarray
    #: The sum of squared distances from the mean.
    squares: np.ndarray
    least: np.ndarray
    most: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Moments:
        """Over the last axis."""
        missing = np.isnan(values)
        size = values.shape[-1] - np.count_nonzero(missing, axis=-1)
        gaps = np.where(missing, 0, values)
        mean = gaps.sum(axis=-1) / np.maximum(size, 1)
        gaps -= mean[..., None]
        gaps[missing] = 0
        return cls(
            size=size,
            mean=mean,
            squares=np.einsum("...i,...i", gaps, gaps),
            least=np.fmin.reduce(values, axis=-1),
            most=np.fmax.reduce(values, axis=-1),
        )

    @classmethod
    def pooled(cls, groups: Sequence[Moments]) -> Moments:
        """Of all the groups' values together."""
        each = cls(*np.array(groups).swapaxes(0, 1))
        size = each.size.sum(axis=0)
        mean = (each.size * each.mean).sum(axis=0) / np.maximum(size, 1)
        between = each.size * (each.mean - mean) ** 2
        return cls(
            size=size,
            mean=mean,
            squares=(each.squares + between).sum(axis=0),
            least=np.fmin.reduce(each.least),
            most=np.fmax.reduce(each.most),
        )

    def by_name(self, metrics: Sequence[str]) -> MetricSummary:
        """As `eval_results.json` has them. The std has ddof 0."""
        std = np.sqrt(self.squares / np.maximum(self.size, 1))
        figures = np.array([self.mean, std, self.least, self.most], object)
        figures[:, self.size == 0] = None
        rows = zip(metrics, *figures.tolist(), self.size.astype(int).tolist(), strict=True)
        return {
            name: {"mean": mean, "std": spread, "min": least, "max": most, "count": count}
            for name, mean, spread, least, most, count in rows
        }


class Aggregates:
    """Takes a result's episodes piece by piece."""

    def __init__(self) -> None:
        self._metrics: Sequence[str] = ()
        self._by_condition: dict[str, Moments] = {}

    def add(self, conditions: Sequence[str], metrics: Sequence[str], values: np.ndarray) -> None:
        """`values` is metrics x episodes, with an equal run of episodes for each condition."""
        self._metrics = metrics
        moments = np.array(Moments.of(values.reshape(len(metrics), len(conditions), -1)))
        for position, name in enumerate(conditions):
            piece = Moments(*moments[..., position])
            earlier = self._by_condition.get(name)
            self._by_condition[name] = Moments.pooled([earlier, piece]) if earlier else piece

    def overall(self) -> MetricSummary:
        """Over all episodes."""
        if not self._by_condition:
            return {}
        return Moments.pooled(list(self._by_condition.values())).by_name(self._metrics)

    def of_condition(self, name: str) -> MetricSummary:
        """Over one condition's episodes."""
        return self._by_condition[name].by_name(self._metrics)

    def by_condition(self) -> Iterator[tuple[str, MetricSummary]]:
        """For each condition that has episodes."""
        return ((name, self.of_condition(name)) for name in self._by_condition)
