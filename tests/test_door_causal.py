"""DoorCausal against values from robosuite 1.4.1 on MuJoCo 3.2.7, where it needs no adapter."""

import importlib.util

import mujoco
import numpy as np
import pytest

import rbench_jax
from rbench_jax import InputError
from rbench_jax.hosted.recipe import maker_of

needs_robosuite = pytest.mark.skipif(
    not importlib.util.find_spec("robosuite"), reason="needs the extra robosuite"
)


def made(variant):
    return maker_of(f"DoorCausal{variant}-v0", {}, None)()


@needs_robosuite
@pytest.mark.slow
def test_the_known_start_and_motion():
    env = made("HHL")
    callers = np.random.get_state()[1].copy()
    seen, _ = env.reset(seed=10000)
    assert (np.random.get_state()[1] == callers).all()
    door = env.unwrapped.model.body("Door_main").pos
    np.testing.assert_allclose(door, [-0.2274, -0.5082, 1.1], atol=1e-4)
    np.testing.assert_allclose(seen[3:6], [-0.2862, -0.4222, 1.0], atol=1e-4)
    assert made("HHR").reset(seed=10000)[0][5] == pytest.approx(1.3)
    for action in np.random.default_rng(0).uniform(-0.5, 1, (21, 8)):
        seen, reward, *_ = env.step(action)
    np.testing.assert_allclose(seen[6:9], [0.0472, -0.4042, 0.2044], atol=2e-4)
    # With MuJoCo 4.2's own colliders, the second of these finger joints is at -0.73.
    np.testing.assert_allclose(seen[-12:-9], [0.3255, -0.2564, 0.1083], atol=5e-3)
    assert reward < 0.01
    env.unwrapped.data.joint("Door_hinge").qpos = 0.6
    assert env.step(np.zeros(8))[1:] == (0.5, False, False, {})


@needs_robosuite
@pytest.mark.slow
def test_an_episode_owes_nothing_to_the_one_before():
    env = made("HHL")
    model = env.unwrapped.model
    env.reset(seed=1)
    softness = model.dof_invweight0.copy(), model.body_invweight0.copy()
    mujoco.mj_setConst(model, mujoco.MjData(model))
    env.reset(seed=1)
    np.testing.assert_equal((model.dof_invweight0, model.body_invweight0), softness)


@needs_robosuite
@pytest.mark.slow
def test_its_grid_has_returns_and_neither_score_nor_success():
    result = rbench_jax.evaluate("zero", task="doorcausal", episodes=1, horizon=2)
    assert list(result.conditions) == ["hhl", "hhr"]
    assert not {"score", "success_rate"} & result["hhl"].keys()
    assert result["hhl"]["returns"] != result["hhr"]["returns"]
    assert result.data["task"]["max_episode_steps"] == 300


def test_a_missing_extra_gets_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'rbench-jax\[robosuite\]'"):
        made("HHL")
