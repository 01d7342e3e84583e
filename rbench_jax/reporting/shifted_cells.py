"""Statistics over every seed and shifted condition of some tasks together."""

from collections.abc import Sequence

import numpy as np

from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.statistics import (
    NO_SCALE,
    SCORE_SCALE,
    Estimate,
    interquartile_mean,
    probability_of_improvement,
)
from rbench_jax.results.rollup import combine


def shifted_scores(panel: Panel, method: str) -> np.ndarray:
    """Seeds x shifted conditions, with NaN where there is no score."""
    seeds = panel.shared_cells[method]
    return np.array([[seed[name].value for name in _shifted(panel)] for seed in seeds], float)


def _shifted(panel: Panel) -> list[str]:
    return [name for name in panel.labels if name != panel.nominal] or list(panel.labels)


def compare(panels: Sequence[Panel], *methods: str) -> Estimate:
    """One method's interquartile mean, or its chance to beat a second, on the tasks of both."""
    shared = [panel for panel in panels if all(method in panel.seeds for method in methods)]
    missing = combine(
        seed[name]
        for method in methods
        for panel in shared
        for seed in panel.shared_cells[method]
        for name in _shifted(panel)
    )
    tasks = []
    for panel in shared:
        sides = [shifted_scores(panel, method) for method in methods]
        usable = ~np.isnan(np.vstack(sides)).any(axis=0)
        tasks.append([side[:, usable] for side in sides])
    if missing.diverged or not tasks or not all(sides[0].size for sides in tasks):
        estimate = Estimate(None, 0)
    elif len(methods) == 1:
        scale = SCORE_SCALE if shared[0].measure == "score" else NO_SCALE
        estimate = interquartile_mean([scores for (scores,) in tasks], scale)
    else:
        estimate = probability_of_improvement([(first, second) for first, second in tasks])
    return estimate._replace(skipped=missing.skipped, diverged=missing.diverged)
