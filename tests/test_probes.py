"""The probes, on short episodes."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import command, grid_of, scale, shift
from toy_envs import Line

import rbench_jax
from rbench_jax import InputError
from rbench_jax.config.options import Options
from rbench_jax.evaluation.sources import find_policies
from rbench_jax.probes import axes, culprits, gradients, margin
from rbench_jax.probes.box import Box
from rbench_jax.probes.context import ProbeContext
from rbench_jax.probes.estimate import mean_and_error
from rbench_jax.probes.sensors import sensor_names
from rbench_jax.probes.swept_axes import swept_rays
from rbench_jax.tasks.card import load_card

_, GEAR_UP = axes.rays_of("gear", axes._scaled("actuator_gear", index="all"))


def context_of(task):
    return ProbeContext(find_policies("zero", None, Options(), load_card(task)), Options())


def swept(values, *shifts):
    return {"grid": [{"name": "mine", "sweep": {"x": values}, "shifts": list(shifts)}]}


def climbed(mean_at, spread=10):
    ladder = margin.Ladder(GEAR_UP, threshold=50, nominal=100)
    rng = np.random.default_rng(0)
    while wanted := ladder.wanted():
        for rung in wanted:
            ladder.scores[rung] += rng.normal(mean_at(ladder.values[rung]), spread, 8).tolist()
    return ladder.result(), sum(map(len, ladder.scores))


def test_a_margin_is_the_first_dip_even_if_the_score_recovers():
    found, episodes = climbed(lambda gear: 20 if 1.19 < gear < 1.23 or gear > 1.7 else 100)
    assert (found["margin"], found["interval"]) == (1.2, [1.18, 1.2])
    assert episodes < axes.RUNGS * 100 / 5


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
        ladder = margin.Ladder(GEAR_UP, threshold, nominal=100)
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


def test_values_that_diverge_are_not_called_safe():
    found, _ = climbed(lambda gear: np.nan if gear > 1.29 else 100)
    assert margin._row(found)[2:4] == ["diverges at 1.3", "1.28 to past 1.8"]


def test_an_exploded_window_does_not_reach_the_estimate():
    slopes = np.random.default_rng(0).normal(2, 0.5, (1000, 3))
    slopes[:3] = [1e30, 0, 0], [np.nan, 0, 0], [0, np.inf, 0]
    mean, error, tamed = gradients._estimates(slopes, np.arange(1000) % 32)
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
    assert found.rows[0][-1] == "gradient"


@pytest.mark.slow
def test_sensitivity_ranks_by_the_drop_that_eval_measures():
    """The foot's motor makes the Hopper fall, which no gradient sees."""
    settings = {"episodes": 10, "horizon": 250}
    found = rbench_jax.run_probe("sensitivity", gradient=False, confirm=3, **settings)
    ranked = found.data["parameters"]
    drops = [effect["drop"]["mean"] for effect in ranked]
    assert drops == sorted(drops, reverse=True)
    assert Counter(effect["episodes"] for effect in ranked) == {10: 3, 2: 20}
    assert (ranked[0]["parameter"], ranked[0]["worse_step"]) == ("actuator_gear/foot_joint", "-5%")
    weak = scale("actuator_gear", 0.95, index="foot_joint")
    scores = rbench_jax.evaluate(grid=grid_of({"nominal": [], "weak": [weak]}), **settings).scores
    assert drops[0] == pytest.approx(scores["nominal"] - scores["weak"], rel=1e-4)


@pytest.mark.slow
def test_sensitivity_on_an_environment_without_a_model_or_a_gradient():
    """It pays the action, which is half the sensor's reading."""
    task = {"env_id": lambda: Line(steps=5)}
    found = rbench_jax.run_probe("sensitivity", lambda seen: 0.5 * seen, task=task, episodes=3)
    (effect,) = found.data["parameters"]
    assert effect["drop"]["mean"] == pytest.approx(-5 * 0.5 * float(effect["worse_step"]), rel=0.05)
    assert effect["drop"]["mean"] > 0
    assert "gradient" not in effect
    assert repr(found).split()[:2] == ["parameter", "drop"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (
            "hopper",
            {0: "torso height", 1: "torso pitch", 4: "foot_joint angle", 5: "torso x velocity"},
        ),
        (
            "reacher",
            {0: "cos of joint0 angle", 3: "sin of joint1 angle", 9: "fingertip y - target y"},
        ),
        ("quadruped", {8: "gravity z", 11: "command turn", 12: "joint_positions front_left_hip"}),
    ],
)
def test_sensors_are_named_by_what_they_measure(task, expected):
    names = sensor_names(context_of(task))
    assert {column: names[column] for column in expected} == expected


def test_the_culprits_are_the_few_moves_that_do_the_damage():
    """Two parameters cost 50 and 45 points, and the others a tenth of a point each."""
    context = context_of("hopper")
    context.observation_std = np.ones(11)
    box = Box(context, 0.05)
    box.labels = box.names
    box.shifts = lambda point: point
    costs = np.full(box.shape, 0.1)
    costs[[1, 7]] = 45, 50
    context.scores = lambda points, _: 100 - np.abs(points) @ costs[:, None]
    point = -np.ones(box.shape)
    order = culprits.suspects(context, box, point)
    cases = [culprits.only(point, order[: count + 1]) for count in range(len(order))]
    nominal, worst, *scores = map(mean_and_error, context.scores([0 * point, point, *cases], None))
    named = culprits.culprits(box, point, order, scores, nominal, worst)
    assert [(each["parameter"], each["move"]) for each in named] == [
        (box.names[7], "-5%"),
        ("gravity", "-5%"),
    ]
    assert named[-1]["share"] == pytest.approx(95 / 97.1)
    assert not culprits.culprits(box, point, order, scores, nominal, nominal)


@pytest.mark.parametrize(
    ("grid", "neutral", "ways"),
    [
        (
            swept([0.5, 0.8, 1.1, 1.4], scale("gravity", "$x")),
            1,
            {"down": [0.8, 0.5], "up": [1.1, 1.4]},
        ),
        (swept([3, 0, 1], shift("latency/fixed", steps="$x")), 0, {"up": [1, 3]}),
        (
            swept([-5, -9, -12], shift("dynamics/set", param="gravity", value="$x")),
            -9.81,
            {"down": [-12], "up": [-9, -5]},
        ),
        (swept([100, 50], shift("dynamics/push", interval="$x")), None, {"down": [100, 50]}),
    ],
    ids=["factor", "amount", "value", "never neutral"],
)
def test_a_sweep_is_searched_outwards_from_nominal(grid, neutral, ways):
    rays = swept_rays(context_of("hopper"), grid)
    assert {ray.direction: ray.values for ray in rays} == ways
    assert {ray.neutral for ray in rays} == {neutral}


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"grid": [{"name": "heavy", "shifts": [scale("gravity", 2)]}]}, "one axis of numbers"),
        ({"grid": [{"name": "nominal"}]}, "no condition has shifts"),
        (swept([1, -1], scale("body_mass", "$x", index="all")), "condition 'mine'"),
        (swept([2], scale("gravty", "$x")), "Did you mean 'gravity'"),
    ],
)
def test_a_file_without_a_sweep_to_search_is_refused(grid, message):
    with pytest.raises(InputError, match=message):
        swept_rays(context_of("hopper"), grid)


@pytest.mark.slow
def test_margins_of_pushes_action_delay_and_a_files_shift():
    noise = shift("observation/relative", frac="$x")
    Path("mine.yaml").write_text(json.dumps(swept([0.001, 1000], noise)))
    found = rbench_jax.run_probe(
        "margin",
        lambda seen: np.array([[0.1, 3.0, 0.2, 0.4]]) @ seen,
        task={"env_id": "InvertedPendulum-v5", "max_episode_steps": 30},
        axes=["pushes", "action_delay"],
        shifts="mine.yaml",
        threshold=27,
        episodes=8,
    )
    margins = found.data["margins"]
    assert [each["unit"] for each in margins] == ["newtons", "steps", "x"]
    assert margins[-1]["interval"] == [0.001, 1000]
    assert found.data["nominal"]["mean"] == 30
    assert all(each["confirmed"]["mean"] < 30 for each in margins)
    assert len(found.grid["grid"][-1]["shifts"][0]["params"]["ref_std"]) == 4


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*zero strength")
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
    for count, culprit in enumerate(data.get("culprits", []), 1):
        assert again[f"worst_{count}"]["score"] == pytest.approx(culprit["score"]["mean"], rel=1e-4)
    assert Path(f"{stem}.png").stat().st_size > 5000
    assert "another finding" in command("probe", *arguments, "--out", ".").stderr
    assert "no result files" in command("report", ".").stderr
