"""The probes, on short episodes."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import command

import rbench_jax
from rbench_jax.probes import margin, sensitivity


def climbed(mean_at, spread=10):
    ladder = margin.Ladder("gear", "up", threshold=50, nominal=100)
    rng = np.random.default_rng(0)
    while wanted := ladder.wanted():
        for rung in wanted:
            ladder.scores[rung] += rng.normal(mean_at(ladder.values[rung]), spread, 8).tolist()
    return ladder.result(), sum(map(len, ladder.scores))


def test_a_margin_is_the_first_dip_even_if_the_score_recovers():
    found, episodes = climbed(lambda gear: 20 if 1.19 < gear < 1.23 or gear > 1.7 else 100)
    assert (found["margin"], found["interval"]) == (1.2, [1.18, 1.2])
    assert episodes < margin.RUNGS * 100 / 5


@pytest.mark.parametrize(
    ("threshold", "draw"),
    [
        (50, lambda rng, mean: rng.normal(mean, 25, 8)),
        (50, lambda rng, mean: rng.exponential(mean, 8)),
        (50, lambda rng, mean: 100.0 * (rng.random(8) < mean / 100)),
        (90, lambda rng, mean: 100.0 * (rng.random(8) < mean / 100)),
    ],
    ids=["normal", "skewed", "bimodal", "rare falls"],
)
@pytest.mark.parametrize("gaps", [(0.2, -20), (9, -0.2)], ids=["barely above", "barely below"])
def test_margin_intervals_cover_despite_repeated_looks(threshold, draw, gaps):
    """The mean crosses the threshold at the rung 1.24, and hugs it on one side."""
    rng = np.random.default_rng(0)
    trials = 60
    misses = 0
    for _ in range(trials):
        ladder = margin.Ladder("gear", "up", threshold, nominal=100)
        while wanted := [rung for rung in ladder.wanted() if rung < 12]:
            for rung in wanted:
                ladder.scores[rung] += draw(rng, threshold + gaps[rung == 11]).tolist()
        safe, unsafe = ladder.result()["interval"]
        misses += not safe < 1.24 <= (unsafe or np.inf)
    assert misses / trials <= margin.MISS


def test_a_slow_decline_gets_a_wide_interval_and_none_gets_no_margin():
    low, high = climbed(lambda gear: 100 - 100 * (gear - 1), spread=30)[0]["interval"]
    assert low < 1.5 < high
    never = climbed(lambda _: 100)[0]
    assert (never["margin"], never["interval"]) == (None, [1.8, None])


def test_an_exploded_window_does_not_reach_the_estimate():
    gradients = np.random.default_rng(0).normal(2, 0.5, (1000, 3))
    gradients[:3] = [1e30, 0, 0], [np.nan, 0, 0], [0, np.inf, 0]
    mean, error, tamed = sensitivity._estimates(gradients, np.arange(1000) % 32)
    np.testing.assert_allclose(mean, 2, atol=0.1)
    assert error.max() < 0.1
    assert tamed == 0.003


@pytest.mark.slow
def test_sensitivity_where_the_window_spans_the_effect():
    """A swimmer has no contacts and cannot fall, and this policy reads no sensor."""
    found = rbench_jax.run_probe(
        "sensitivity", lambda _: np.array([0.3, -0.2]), task="swimmer", horizon=8, episodes=50
    )
    rows = {row["parameter"]: row for row in found.data["parameters"]}
    assert rows["gravity"]["gradient"]["mean"] == rows["sensor_bias/0"]["gradient"]["mean"] == 0
    leader = found.data["parameters"][0]
    assert np.sign(leader["gradient"]["mean"]) == np.sign(leader["finite_difference"]["mean"])
    assert found.data["diagnostic"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "stem", "condition"),
    [
        (
            ["worst-case", "--budget", 60000, "--radius", 0.4],
            "probe_worst_case_parameters",
            "worst_case",
        ),
        (
            ["worst-case", "--over", "pushes", "--force", 60, "--steps", 32],
            "probe_worst_case_pushes",
            "worst_case",
        ),
        (["margin", "--axes", "gear"], "probe_margin", "gear_down"),
    ],
)
def test_a_finding_is_damaging_and_eval_reproduces_it(arguments, stem, condition):
    done = command("probe", *arguments, "--horizon", 150, "--episodes", 20, "--out", ".")
    assert done.returncode == 0, done.stderr
    data = json.loads(Path(f"{stem}.json").read_text())
    again = rbench_jax.evaluate(grid=f"{stem}_grid.yaml", horizon=150)
    found = data["held_out"][condition] if "held_out" in data else data["margins"][0]["confirmed"]
    assert again[condition]["score"] == pytest.approx(found["mean"], rel=1e-4)
    assert found["mean"] < 0.7 * again["nominal"]["score"]
    assert Path(f"{stem}.png").stat().st_size > 5000
    assert "another finding" in command("probe", *arguments, "--out", ".").stderr
    assert "no result files" in command("report", ".").stderr
