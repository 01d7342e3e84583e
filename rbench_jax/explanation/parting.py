"""Which statistics leave their nominal course first, and which differ most.

Two gaits drift out of step under any shift, so in the end every statistic parts. The distance
between distributions ignores timing, and shows what has really changed.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from rbench_jax.explanation.data import Pair, Parting, Sides
from rbench_jax.playback.series import all_series

#: Paired values have parted once they are this many standard deviations apart.
APART = 0.5


def _common_steps(pair: Pair) -> int:
    """How many steps both episodes take, up to and including the first fall."""
    traces = pair.shifted, pair.nominal
    return min(
        len(each.seconds) if each.fall_step is None else each.fall_step + 1 for each in traces
    )


def _parting(
    name: str, shifted: list[np.ndarray], nominal: list[np.ndarray], seconds: list[np.ndarray]
) -> Parting | None:
    """Of one statistic in each pair of episodes. None if it never varies, or is not a number."""
    all_shifted = np.concatenate(shifted, dtype=float)
    all_nominal = np.concatenate(nominal, dtype=float)
    both = np.concatenate([all_shifted, all_nominal])
    if not np.isfinite(both).all() or not (scale := both.std()):
        return None
    times = []
    for ours, theirs, clock in zip(shifted, nominal, seconds, strict=True):
        apart = clock[np.abs(ours - theirs) > APART * scale]
        times.append(apart[0] if apart.size else math.inf)
    parts_at = float(np.median(times))
    # This is the Wasserstein distance, for samples of one size.
    distance = np.abs(np.sort(all_shifted) - np.sort(all_nominal)).mean()
    return Parting(
        statistic=name,
        parts_at=parts_at if math.isfinite(parts_at) else None,
        distance=float(distance / scale),
        mean=Sides(shifted=float(all_shifted.mean()), nominal=float(all_nominal.mean())),
        std=Sides(shifted=float(all_shifted.std()), nominal=float(all_nominal.std())),
    )


def partings(pairs: Sequence[Pair]) -> list[Parting]:
    """Of every statistic that varies, the earliest to part first."""
    steps = list(map(_common_steps, pairs))
    shifted = [all_series(pair.shifted) for pair in pairs]
    nominal = [all_series(pair.nominal) for pair in pairs]

    def cut(episodes: list[np.ndarray]) -> list[np.ndarray]:
        return [values[:count] for values, count in zip(episodes, steps, strict=True)]

    seconds = cut([pair.shifted.seconds for pair in pairs])
    found = []
    for name in shifted[0]:
        if all(name in series for series in (*shifted, *nominal)):
            ours = cut([series[name] for series in shifted])
            theirs = cut([series[name] for series in nominal])
            found.append(_parting(name, ours, theirs, seconds))
    return sorted(
        filter(None, found),
        key=lambda each: (each["parts_at"] or math.inf, -round(each["distance"], 4)),
    )


def _distinct(statistics: Iterable[Parting]) -> list[Parting]:
    """Less those that only repeat an earlier one in other units, as an effort can its action."""
    by_figures: dict[tuple[float | None, float], Parting] = {}
    for each in statistics:
        by_figures.setdefault((each["parts_at"], round(each["distance"], 4)), each)
    return list(by_figures.values())


def earliest(statistics: Sequence[Parting], count: int) -> list[Parting]:
    """The first to part."""
    return _distinct(each for each in statistics if each["parts_at"] is not None)[:count]


def largest(statistics: Sequence[Parting], count: int) -> list[Parting]:
    """Those that differ most."""
    differing = _distinct(each for each in statistics if each["distance"])
    return sorted(differing, key=lambda each: -each["distance"])[:count]
