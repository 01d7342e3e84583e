"""The policies `zero` and `random`."""

import shutil

import jax
import numpy as np
import pytest
from gymnasium_loop import Loop
from helpers import grid_of, shift

import rbench_jax
from rbench_jax import InputError
from rbench_jax.playback.files import replay
from rbench_jax.policies.baselines import baseline_policy
from rbench_jax.spec import Box, Discrete, Spec


def actions(name, space):
    policy = baseline_policy(name, Spec("Test-v0", (4, 4, 3), space))
    weights = policy.bind(Spec("Test-v0", (4, 4, 3), space), np.dtype(np.float32))

    def act(key):
        output, _ = policy.architecture.actor(weights, np.ones(48), np.zeros(0), 1.0, key)
        return policy.architecture.bounded(weights, output)

    return np.asarray(jax.jit(jax.vmap(act))(jax.random.split(jax.random.key(0), 3000)))


@pytest.mark.slow
def test_they_fit_any_action_space():
    box = Box(np.array([-2.0, 1.0]), np.array([4.0, 2.0]))
    assert (actions("zero", box) == [0, 1]).all()
    quantiles = np.quantile(actions("random", box), [0, 0.25, 1], axis=0)
    np.testing.assert_allclose(quantiles, [[-2, 1], [-0.5, 1.25], [4, 2]], atol=0.15)
    assert (actions("zero", Discrete(3, start=-1)) == 0).all()
    choices, counts = np.unique(actions("random", Discrete(3, start=-1)), return_counts=True)
    assert choices.tolist() == [-1, 0, 1]
    assert counts.min() > 900
    with pytest.raises(InputError, match="unbounded actions"):
        actions("random", Box(np.array([-np.inf]), np.array([np.inf])))


@pytest.mark.slow
def test_zero_returns_what_gymnasium_does_and_is_not_warned_of():
    result = rbench_jax.evaluate("zero", task="hopper", grid="nominal", episodes=1)
    expected = Loop("Hopper-v5", lambda _: np.zeros(3)).rewards([], 10000, 1000)
    assert result["nominal"]["returns"] == pytest.approx([sum(expected)], rel=1e-3)
    assert (result.data["method"], result.data["warnings"]) == ("zero", [])


@pytest.mark.slow
def test_random_follows_the_episodes_seed_and_can_be_replayed():
    grid = grid_of({"nominal": [], "blind": [shift("observation/gauss")]})
    settings = {"task": "hopper", "grid": grid, "track_metrics": False}
    result = rbench_jax.evaluate("random", out="out", **settings)
    assert result["nominal"]["returns"] == result["blind"]["returns"]
    later = rbench_jax.evaluate("random", seed=10001, **settings)
    assert later["nominal"]["returns"][:2] == result["nominal"]["returns"][1:]
    assert "as recorded" in next(replay(result.path, "blind", "2", None, video=False)).text


def test_a_baseline_needs_its_task_and_a_file_of_its_name_comes_first(npz):
    with pytest.raises(InputError, match="Pass --task"):
        rbench_jax.evaluate("random")
    with pytest.raises(InputError, match="no network or normaliser"):
        rbench_jax.evaluate("zero", task="hopper", squash="tanh")
    shutil.copy(npz(), "zero")
    with pytest.raises(InputError, match="maps 11 observations"):
        rbench_jax.evaluate("zero", task="walker2d")
