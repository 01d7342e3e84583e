"""The compiled program: when it compiles, and that lanes never affect one another."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium_loop import Loop, NumpyPolicy
from helpers import ENV_IDS, grid_of, returns, scale, shift

import rbench_jax
from rbench_jax.config.grid import load_grid

pytestmark = pytest.mark.slow


def test_new_factors_seeds_episodes_and_weights_do_not_recompile(npz, compiles):
    def grid(factor):
        return grid_of(
            {"a": [scale("gravity", factor), shift("latency/fixed", steps=round(factor * 3))]}
        )

    first = rbench_jax.evaluate(npz(), task="hopper", grid=grid(0.8), horizon=30)
    assert len(compiles) == 2
    arrays = dict(np.load(npz()))
    np.savez("other.npz", **arrays | {"w1": arrays["w1"] * 1.1})
    second = rbench_jax.evaluate(
        "other.npz", task="hopper", grid=grid(1.3), seed=5, episodes=70, horizon=45
    )
    assert len(compiles) == 2
    assert first["a"]["return_mean"] != second["a"]["return_mean"]


@pytest.mark.parametrize(
    ("task", "engine"), [*((task, "fast") for task in ENV_IDS), ("walker2d", "mujoco")]
)
def test_part1_matches_gymnasium(task, engine, npz):
    horizon, loop = 8 if task == "halfcheetah" else 40, Loop(ENV_IDS[task], NumpyPolicy(npz(task)))
    # HalfCheetah lands within these steps, where float32 can move a contact by one substep.
    precision = "float64" if task == "halfcheetah" else None
    result = rbench_jax.evaluate(
        npz(task),
        task=task,
        grid="part1",
        episodes=1,
        horizon=horizon,
        engine=engine,
        precision=precision,
    )
    expected = [
        sum(loop.rewards(condition["shifts"], 10000, horizon))
        for condition in load_grid("part1").written
    ]
    assert result.data["engine"] == engine
    np.testing.assert_allclose(
        np.concatenate(list(returns(result).values())), expected, rtol=5e-4, atol=5e-3
    )


def test_whole_episodes_do_not_depend_on_their_neighbours(npz):
    few, many = (
        returns(rbench_jax.evaluate(npz(), task="hopper", grid="part1", episodes=count))
        for count in (2, 9)
    )
    assert all(np.array_equal(few[name], many[name][:2]) for name in few)


def test_nominal_is_the_same_in_every_part(npz):
    first, *others = (
        returns(rbench_jax.evaluate(npz(), task="hopper", grid=grid, episodes=2))["nominal"]
        for grid in ("part1", "part2", "part3")
    )
    assert all(np.array_equal(first, other) for other in others)


def test_episodes_end_where_gymnasium_ends_them(npz):
    weak, loop = [scale("actuator_gear", 0.1, index="all")], Loop("Hopper-v5", NumpyPolicy(npz()))
    expected = [loop.rewards(weak, seed, 1000) for seed in range(10000, 10003)]
    entry = rbench_jax.evaluate(
        npz(), task="hopper", grid=grid_of({"weak": weak}), engine="mujoco"
    )["weak"]
    assert entry["episode_length_mean"] == np.mean([len(rewards) for rewards in expected]) < 1000
    np.testing.assert_allclose(entry["returns"], [sum(rewards) for rewards in expected], rtol=1e-4)


@pytest.mark.parametrize("engine", ["fast", "mujoco"])
def test_a_blow_up_is_reported_and_touches_no_other_lane(engine, npz, tmp_path):
    def score(gear, sigma):
        masses = shift("dynamics/gauss", param="body_mass", index="leg", sigma=sigma)
        conditions = {
            "calm": [],
            "wild": [scale("actuator_gear", gear, index="all")],
            "negative": [masses],
        }
        return rbench_jax.evaluate(
            npz(), task="hopper", grid=grid_of(conditions, 8), horizon=50, engine=engine
        )

    broken, sound = score(1e14, 5.0), score(1.1, 0.1)
    assert broken["wild"]["diverged"] == 8
    assert broken["wild"]["returns"] == [None] * 8
    assert broken["wild"]["score"] is broken["wild"]["cvar"] is None
    assert 0 < broken["negative"]["diverged"] == broken["negative"]["returns"].count(None) < 8
    assert broken["calm"] == sound["calm"]
    assert broken.rollups["across"]["all shifted"]["mean"] == (None, (), ("wild", "negative"))
    assert not list(tmp_path.iterdir())


def test_a_nan_action_is_never_a_score():
    def policy(observation):
        return jnp.where(observation[0] > 1.25, jnp.nan, jnp.zeros(3))

    entry = rbench_jax.evaluate(policy, task="hopper", grid="nominal", horizon=5)["nominal"]
    assert 0 < entry["diverged"] < 20
    assert entry["return_mean"] is None


def test_a_flax_module_takes_new_parameters_without_recompiling(compiles):
    module = nn.Dense(3)
    params = [module.init(jax.random.key(seed), jnp.zeros(11)) for seed in (0, 1)]
    compiles.clear()
    results = [
        rbench_jax.evaluate(module, own, task="hopper", grid="nominal", episodes=2, horizon=10)
        for own in params
    ]
    assert len(compiles) == 2
    for own, result in zip(params, results, strict=True):
        loop = Loop("Hopper-v5", lambda seen, own=own: seen @ np.asarray(own["params"]["kernel"]))
        assert result["nominal"]["returns"][0] == pytest.approx(
            sum(loop.rewards([], 10000, 10)), abs=1e-3
        )


def test_a_closure_is_scored_with_its_present_weights():
    weights = {"action": np.zeros(3)}

    def policy(_observation):
        return weights["action"]

    before = rbench_jax.evaluate(policy, task="hopper", grid="nominal", horizon=10)
    weights["action"] = np.full(3, 0.5)
    after = rbench_jax.evaluate(policy, task="hopper", grid="nominal", horizon=10)
    assert before["nominal"]["return_mean"] != after["nominal"]["return_mean"]
