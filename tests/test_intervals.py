"""The intervals behind comparisons and gates: how they are found, and how often they err."""

import itertools

import numpy as np
import pytest

from rbench_jax.comparison.comparison import OVERALL, differences_of
from rbench_jax.comparison.intervals import fewest_episodes, joint_intervals

CONDITIONS = 25
SHAPES = {
    "normal": lambda rng, size: rng.normal(60, 15, size),
    "skewed": lambda rng, size: rng.lognormal(2, 1.5, size),
    "two peaks": lambda rng, size: rng.choice([12, 110], size) + rng.normal(0, 0.5, size),
    "rare falls": lambda rng, size: np.where(rng.random(size) < 0.1, 5, rng.normal(110, 1, size)),
    "success or not": lambda rng, size: rng.choice([0.0, 100.0], size),
}


def share_that_fail(shape, episodes, trials, drop=0.0):
    """How often `--fail-on-drop 0`, the strictest gate, fails B. B loses `drop` in one cell."""
    rng = np.random.default_rng(0)
    failures = 0
    for _ in range(trials):
        points = SHAPES[shape](rng, (CONDITIONS, 2, episodes))
        points[0, 1] -= drop
        pairs = dict(enumerate(points)) | {OVERALL: points[1:].mean(axis=0)}
        failures += any(found.finding == "worse" for found in differences_of(pairs).values())
    return failures / trials


@pytest.mark.parametrize("count", [1, 3])
def test_the_ends_are_ranks_among_the_means_of_all_subsets(count):
    samples = np.random.default_rng(1).lognormal(size=(count, 12)).round(1)
    subsets = np.array(list(itertools.product([0, 1], repeat=12)))[1:]
    rank = int(0.005 / count * 2**12)
    for sample, interval in zip(samples, joint_intervals(list(samples)), strict=True):
        means = np.sort(subsets @ sample / subsets.sum(axis=1))
        assert interval == pytest.approx((means[rank - 1], means[-rank]))


def test_too_few_episodes_give_no_interval():
    assert (fewest_episodes(1), fewest_episodes(26)) == (8, 13)
    few, enough = joint_intervals([np.arange(8.0), np.arange(9.0)])
    assert (few, enough) == (None, (0, 8))


def test_many_episodes_narrow_the_interval_as_they_should():
    samples = np.random.default_rng(2).normal(3, 1, (CONDITIONS, 1013))
    lows, highs = np.transpose(joint_intervals(list(samples)))
    assert (lows < 3).all() and (highs > 3).all()
    # Student's, on the 20 blocks, would reach 4.3 standard errors either way.
    assert np.mean(highs - lows) / 2 * np.sqrt(1013) == pytest.approx(4.3, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("episodes", "trials"), [(5, 50), (13, 400), (20, 200), (50, 100)])
def test_equal_policies_fail_under_one_time_in_a_hundred(episodes, trials):
    shares = [share_that_fail(shape, episodes, trials) for shape in SHAPES]
    assert np.mean(shares) < 0.01


@pytest.mark.slow
def test_a_real_drop_in_one_condition_is_found():
    assert share_that_fail("normal", episodes=20, trials=200, drop=30) > 0.9
