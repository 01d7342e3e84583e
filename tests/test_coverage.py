"""Intervals cover, and `--verify` keeps its false alarms, by seeded simulation."""

import numpy as np
import pytest
from scipy import stats

from rbench_jax.evaluation.verification import FALSE_ALARM, compare_engines, episodes_needed
from rbench_jax.reporting import statistics
from rbench_jax.reporting.statistics import NO_SCALE, SCORE_SCALE

SHAPES = {
    "normal": lambda rng, size: rng.normal(50, 15, size),
    "skewed": lambda rng, size: 25 * rng.lognormal(0, 0.8, size),
    "bimodal": lambda rng, size: np.where(rng.random(size) < 0.35, 5, 95) + rng.normal(0, 2, size),
    "rarely good": lambda rng, size: (
        np.where(rng.random(size) < 0.3, 110, 5) + rng.normal(0, 1, size)
    ),
}
TRIALS = 200
each_shape = pytest.mark.parametrize("shape", SHAPES)


def scores(shape, rng, seeds):
    """Seeds x conditions. A seed's quality runs through all its conditions."""
    return SHAPES[shape](rng, (seeds, 1)) * np.array([1, 0.9, 0.7]) + rng.normal(0, 1, (seeds, 3))


def coverage(truth, estimates):
    intervals = np.array([estimate.interval for estimate in estimates])
    return np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1]))


@each_shape
@pytest.mark.parametrize(
    ("seeds", "tasks", "scale"),
    [
        (5, 1, SCORE_SCALE),
        (10, 1, SCORE_SCALE),
        (5, 2, SCORE_SCALE),
        (15, 1, NO_SCALE),
    ],
)
def test_the_interquartile_means_interval_covers(shape, seeds, tasks, scale):
    rng = np.random.default_rng(0)
    truth = stats.trim_mean(scores(shape, rng, 100_000), 0.25, axis=None)
    samples = ([scores(shape, rng, seeds) for _ in range(tasks)] for _ in range(TRIALS))
    assert (
        coverage(truth, (statistics.interquartile_mean(sample, scale) for sample in samples))
        >= 0.95
    )


def test_too_few_seeds_get_no_interval_and_many_a_narrow_one():
    sample = scores("normal", np.random.default_rng(0), 100)
    assert statistics.interquartile_mean([sample[:4]]).interval is None
    assert statistics.interquartile_mean([sample[:10]], NO_SCALE).interval is None
    assert np.ptp(statistics.interquartile_mean([sample]).interval) < 7


@each_shape
@pytest.mark.parametrize("seeds", [2, 3, 10])
@pytest.mark.parametrize("lead", [0, 30])
def test_the_probability_of_improvements_interval_covers(shape, seeds, lead):
    rng = np.random.default_rng(0)
    truth = np.mean(scores(shape, rng, 100_000) + lead > scores(shape, rng, 100_000))
    samples = ((scores(shape, rng, seeds) + lead, scores(shape, rng, seeds)) for _ in range(TRIALS))
    assert (
        coverage(truth, (statistics.probability_of_improvement([sample]) for sample in samples))
        >= 0.95
    )


def verdicts(ours, reference):
    compared = compare_engines(dict(enumerate(ours)), dict(enumerate(reference)))
    return [entry.agrees for entry in compared.conditions.values()]


@pytest.mark.slow
@each_shape
@pytest.mark.parametrize(("conditions", "episodes"), [(25, 3), (1, 8), (1, 20), (5, 20)])
def test_verification_keeps_its_false_alarms(shape, conditions, episodes):
    rng = np.random.default_rng(0)
    trials = 400
    alarms = sum(
        False in verdicts(*SHAPES[shape](rng, (2, conditions, episodes))) for _ in range(trials)
    )
    assert alarms <= stats.binom.ppf(0.99, trials, FALSE_ALARM)


def test_verification_finds_a_bias_and_a_divergence_on_one_engine():
    ours, reference = np.random.default_rng(0).normal(1000, 100, (2, 6, episodes_needed(6)))
    ours[1] += 250
    ours[2] = reference[2] * 1.002  # rounding
    ours[3, 0] = reference[4, 0] = ours[5, 0] = reference[5, 1] = np.nan
    assert verdicts(ours, reference) == [True, False, True, False, False, None]
    assert verdicts(ours[1:2, :3], reference[1:2, :3]) == [None]


def test_verification_finds_a_minority_of_episodes_that_fall():
    reference = np.full((1, 200), 3000.0)
    assert verdicts(np.where(np.arange(200) % 10, reference, 300), reference) == [False]
