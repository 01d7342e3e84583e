"""Explanations and replay plots, beside a plain Gymnasium loop and on episodes of known course."""

import json
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium_loop import NumpyPolicy
from helpers import grid_of, scale, shift

import rbench_jax
from rbench_jax import InputError, ProtocolWarning, Result, explain, replay

HORIZON = 170
GRID = grid_of({"nominal": [], "heavy": [scale("gravity", 1.1)]})
GRID["grid"].append(
    {
        "name": "goes on",
        "env_kwargs": {
            "healthy_angle_range": [-1, 0.05],
            "healthy_state_range": [-np.inf, np.inf],
            "terminate_when_unhealthy": False,
        },
    }
)


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    out = tmp_path_factory.mktemp("explained")
    return rbench_jax.evaluate(grid=GRID, horizon=HORIZON, out=out).path


def pitches(policy, seed, gravity):
    env = gymnasium.make("Hopper-v5", max_episode_steps=HORIZON)
    env.unwrapped.model.opt.gravity[2] *= gravity
    observation, _ = env.reset(seed=seed)
    seen = []
    ended = False
    while not ended:
        observation, _, fell, timed_out, _ = env.step(policy(observation))
        seen.append(observation[1])
        ended = fell or timed_out
    return seen


@pytest.mark.slow
def test_the_hopper_falls_by_a_pitch_that_is_near_its_limit_already(hopper, npz, capsys):
    assert explain.main([str(hopper), "--condition", "heavy", "--out", "."]) == 0
    assert "nominal pitch already reaches -0.19" in capsys.readouterr().out.splitlines()[2]
    data = json.loads(Path("heavy_explained.json").read_text())
    policy = NumpyPolicy(npz())
    heavy, nominal = (
        [pitches(policy, seed, g) for seed in (10000, 10001, 10002)] for g in (1.1, 1)
    )

    ending = data["endings"][0]
    assert (ending["ending"], ending["episodes"]) == ("fell (pitch)", {"shifted": 3, "nominal": 0})
    assert list(ending["times"].values()) == pytest.approx(
        sorted(0.008 * len(each) for each in heavy)
    )
    bound = data["bounds"][0]
    assert (bound["quantity"], bound["side"], bound["shifted"]["falls"]) == ("pitch", "low", 3)
    assert bound["nominal"]["margin"] == pytest.approx(np.min(nominal) + 0.2, abs=1e-3)
    assert Path("heavy_explained.png").stat().st_size > 5000


@pytest.mark.slow
def test_a_condition_has_its_own_limits_and_a_fall_need_not_end_the_episode(hopper):
    data = rbench_jax.explain_condition(hopper, "goes on", episodes=2).data
    bound = data["bounds"][0]
    assert (bound["shifted"]["bound"], bound["nominal"]["bound"]) == (0.05, 0.2)
    assert (bound["side"], bound["shifted"]["falls"], data["scored_episodes"]) == ("high", 2, 3)
    assert data["endings"][0]["times"]["last"] < 0.5
    assert {each["predicate"] for each in data["bounds"]} == {"pitch", "height"}
    assert data["length"]["shifted"] == HORIZON
    assert [each["statistic"] for each in data["statistics"] if each["distance"]] == ["reward"]


@pytest.mark.slow
def test_a_replays_plot_ends_soon_after_the_fall_and_shows_limits_joints_and_actions(hopper):
    played = rbench_jax.replay_episode(hopper, "heavy", 1)
    plots = {plot.get_title(): plot for plot in played.plot().axes if plot.get_visible()}
    assert next(iter(plots)) == "pitch"
    assert {"height", "leg_joint angle", "leg_joint action"} < plots.keys()
    assert {text.get_text() for text in plots["pitch"].texts} == {"limit -0.2", "limit 0.2"}
    assert plots["pitch"].get_xlim() == (0, pytest.approx(1.2 * played.shifted.seconds[-1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"condition": "nominl"}, "Did you mean 'nominal'"), ({"episodes": 0}, "at least 1")],
)
def test_bad_input_is_refused(options, message):
    stored = Path(__file__).parent / "fixtures/stored/ppo_hopper/seed0/eval/sample.json"
    with pytest.raises(InputError, match=message):
        rbench_jax.explain_condition(stored, **options)


BALANCE = """
import jax.numpy as jnp

def balance(seen):
    return jnp.array([0.1, 3.0, 0.2, 0.4])[None] @ seen
"""


@pytest.mark.slow
def test_a_function_is_played_again_from_its_result_or_when_it_is_given(capsys):
    Path("mine.py").write_text(BALANCE)
    balance = explain.named_policy("mine.py:balance")
    late_kick = shift("action/shift", {"type": "step", "t1": 10}, shift=2.0)
    wild = shift("dynamics/gauss", param="body_mass", index="all", sigma=9)
    grid = grid_of({"nominal": [], "kicked": [late_kick], "wild": [wild]}, episodes=8)
    result = rbench_jax.evaluate(balance, task="invertedpendulum", grid=grid, horizon=40, out=".")

    data = rbench_jax.explain_condition(result).data
    assert (data["condition"], data["not_as_recorded"]) == ("kicked", 0)
    assert data["statistics"][0]["parts_at"] == pytest.approx(11 * 0.04)

    spoilt = rbench_jax.explain_condition(result, "wild")
    counts = {each["ending"]: each["episodes"]["shifted"] for each in spoilt.data["endings"]}
    assert 0 < counts["diverged"] == result["wild"]["diverged"] < 8
    assert "undefined" in str(spoilt)

    loaded = pickle.loads(pickle.dumps(result))
    with pytest.raises(InputError, match="is not a file here"):
        rbench_jax.replay_episode(loaded, "kicked")
    assert rbench_jax.replay_episode(
        Result.load(result.path), "kicked", policy=balance
    ).is_as_recorded
    with pytest.warns(ProtocolWarning, match="8 of 8 episodes give another return"):
        rbench_jax.explain_condition(loaded, "nominal", policy=lambda seen: -balance(seen))
    line = f"{result.path} --condition kicked --no-video --policy mine.py:balance"
    assert replay.main(line.split()) == 0
    assert "as recorded" in capsys.readouterr().out
