"""A grid, card or config either means what it seems to, or is refused."""

import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import grid_of, make_run, scale, shift

import rbench_jax
from rbench_jax import InputError
from rbench_jax.config.grid import load_grid, parse_grid
from rbench_jax.config.options import Options
from rbench_jax.evaluation.plan import Plan
from rbench_jax.evaluation.sources import find_policies
from rbench_jax.shifts.streams import Stream
from rbench_jax.tasks.card import load_card

NOISE = shift("action/gauss", sigma=0.3)
STEP = {"type": "step", "start": 1, "end": 0.5, "t1": 9}


def bind(*shifts, task="hopper"):
    return Plan.bind(load_card(task), load_grid(grid_of({"c": list(shifts)})))


def noise(**schedule):
    return [NOISE | {"schedule": schedule}]


UNMEANT = {
    "'index' is missing, and actuator_gear has 3": [scale("actuator_gear", 0.5)],
    "'index' is missing, and body_mass has 5": [shift("dynamics/uniform", param="body_mass")],
    "a model edit needs 'start'": [scale("gravity", 1.3, {"type": "step", "t1": 500})],
    "'step' never reads 't0'": noise(type="step", start=0, t0=500),
    "'sine' never reads 't1'": noise(type="sine", t1=500),
    "'linear' never reads 'period'": noise(type="linear", t1=500, period=1000),
    "the default, never reads 'end'": noise(start=0.5, end=1),
    "'start' is missing": noise(type="constant"),
    "'t1' is missing": noise(type="linear", start=0, end=2),
    "'end' is missing": noise(type="step", start=1, t1=500),
    "'t0' is after 't1'": noise(type="linear", t0=500, t1=100),
    "'set' never reads a schedule": [shift("dynamics/set", STEP, param="gravity", value=-5)],
    "'fixed' never reads a schedule": [shift("latency/fixed", STEP)],
    "acts only at the reset": [shift("dynamics/translate", STEP, param="freejoint_pos", offset=1)],
    "'range' is never read": [shift("action/uniform", range=0.5, low=0, high=0.1)],
    "'sigma' is never read": [shift("transition/gauss", sigma=1, q_sigma=0.1, v_sigma=0.1)],
    "'high' is never read": [shift("observation/bias", sigma=0.1, high=0.3)],
    "the bias would be uniform": [shift("observation/bias", sigma=0)],
    "'nominal' is never read": [shift("dynamics/gauss", param="gravity", nominal=-9.81)],
    "'operation: set' needs 'mu'": [
        shift("dynamics/gauss", param="gravity", operation="set", sigma=1)
    ],
    "'control_dt' is never read": [shift("latency/interp", high=0.02, control_dt=0.02)],
    "shift 2: would draw the same random numbers as shift 1": [NOISE, NOISE],
    "same random numbers as shift 1": [NOISE | {"seed": 3}, NOISE | {"seed": 3.0}],
    "a different 'seed'": [shift("dynamics/push"), shift("dynamics/push", body="leg")],
}


@pytest.mark.parametrize("message", UNMEANT)
def test_what_nobody_means_is_refused_in_a_grid_and_in_make(message):
    with pytest.raises(InputError, match=f"condition 'c'.*{re.escape(message)}"):
        bind(*UNMEANT[message])
    with pytest.raises(InputError, match=re.escape(message)):
        rbench_jax.make("hopper", UNMEANT[message])


def test_what_can_mean_only_one_thing_is_taken():
    assert bind(scale("actuator_gear", 0.5), task="invertedpendulum").findings == [[]]
    for shifts in (
        [
            scale("gravity", 0.5),
            scale("body_density", 2),
            shift("dynamics/set", param="ground_slope", value=3),
        ],
        [shift("latency/fixed"), shift("latency/fixed"), *[shift("action/shift", shift=0.1)] * 2],
        [shift("latency/interp", high=0.02, control_dt=0.008)],
        [shift("observation/bias", sigma=0.1, low=0, high=0)],
        noise(type="linear", t1=500),
    ):
        assert bind(*shifts).findings == [[]]


def test_a_recorded_grid_can_be_copied_into_a_file():
    part2 = load_grid("part2")
    assert load_grid({"grid": part2.written}).digest == part2.digest


def test_a_stored_grid_runs_as_it_was_scored():
    schedule = {"type": "step", "start": 0.0, "end": 1.0, "t0": 500.0, "t1": 1.0, "period": 1000.0}
    shifts = [
        scale("actuator_gear", 0.5),
        NOISE | {"schedule": schedule},
        NOISE,
        shift("latency/fixed", schedule),
    ]
    grid = parse_grid(grid_of({"c": shifts}), "its grid", Path())
    gear, first, second, delay = Plan.bind(load_card("hopper"), grid).scenarios[0].effects
    assert grid.written[0]["shifts"] == shifts
    assert gear.values["selected"][:, 0].tolist() == [True, False, False]
    assert first.salt == second.salt
    assert delay.schedule is None


def test_seeds_part_streams_only_where_they_would_be_shared():
    def draws(*shifts):
        return [
            Stream.of(effect).table([0], 500, np.dtype(float)).for_steps[0, 1:].ravel()
            for effect in bind(*shifts).scenarios[0].effects
        ]

    (benchmarks,) = draws(NOISE)
    unseeded, one, two = draws(NOISE, NOISE | {"seed": 1}, NOISE | {"seed": 2})
    np.testing.assert_array_equal(draws(NOISE | {"seed": 1}), [benchmarks])
    np.testing.assert_array_equal(unseeded, benchmarks)
    np.testing.assert_allclose(np.corrcoef([unseeded, one, two]), np.eye(3), atol=0.1)
    grids = [bind(NOISE, NOISE | {"seed": seed}).grid for seed in (1, 2)]
    assert grids[0].digest != grids[1].digest
    assert (
        parse_grid({"grid": grids[0].written}, "its grid", Path()).conditions == grids[0].conditions
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "params", [{"low": 1.25, "high": 1.25}, {"low": 0.05, "high": 0.05, "control_dt": 0.04}]
)
def test_a_maze_counts_its_delay_in_control_dt(params):
    def observations(shifts):
        env = rbench_jax.make("pointmaze_open", shifts, engine="mujoco")
        states, step = [env.reset(jax.random.key(0))], jax.jit(env.step)
        for _ in range(4):
            states.append(step(states[-1], np.ones(2, np.float32)))
        return np.array([state.observation for state in states])

    delay = shift("latency/interp", **params)
    prompt, late = observations([]), observations([delay])
    np.testing.assert_allclose(late[2:], 0.75 * prompt[1:-1] + 0.25 * prompt[:-2], atol=1e-5)
    assert bind(delay, task="pointmaze_open").scenarios[0].effects[0].stage.columns == tuple(
        range(8)
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"frame_skip": 8}, "Write it as 'frame_skip' under 'env_kwargs'"),
        ({"healthy_z_range": [1, 2]}, "under 'env_kwargs'"),
        ({"max_steps": 100}, "Did you mean 'max_episode_steps'"),
        ({"gym_kwargs": {"frame_skip": 8}}, "Did you mean 'env_kwargs'"),
        ({"Score": {"min": 0, "max": 1}}, "Did you mean 'score'"),
        ({"action_repeat": 2}, "only for training under 'train'"),
        ({"shifts": [NOISE]}, "unknown key 'shifts'"),
    ],
)
def test_a_card_key_that_may_change_the_task_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load_card({"env_id": "Hopper-v5"} | keys)


def test_a_card_may_hold_keys_for_training_and_for_readers():
    extras = {
        "dataset": "x",
        "binary_obs_dims": [1],
        "train": {"frame_skip": 2},
        "notes": "x",
        "wrappers": [],
    }
    assert load_card({"env_id": "Hopper-v5"} | extras) == load_card({"env_id": "Hopper-v5"})


def policies_of(policy, **config):
    return find_policies(
        make_run("run", policy, steps=(1, "best"), **config), None, Options(), None
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"algorithm": {"checkpiont": "best"}},
        {"algorithm": {"checkpoint_rule": "last:3"}},
        {"algorithm": {"ckpt": "step_1.npz"}},
        {"algorithm": {"hparams": {"checkpoint": "best"}}},
        {"algorithm": {"hparam": {"normalize": True}}},
        {"algorithm": {"normalize": True}},
        {"algorithm": {"eval": "part2"}},
        {"algorithm.checkpoint": "best"},
        {"algo": {"checkpoint": "best"}},
        {"checkpoint": "best"},
        {"train": {"checkpoint": "best"}},
        {"eval": {"checkpoint": "best", "grid": [{"name": "nominal"}]}},
        {"evla": "part2"},
        {"grid": "part2"},
        {"episodes": 100},
        {"frame_skip": 8},
        {"env_kwargs": {"frame_skip": 8}},
        {"max_episode_steps": 100},
        {"normalizer": "stats.pkl"},
    ],
    ids=json.dumps,
)
def test_a_misplaced_config_key_is_refused(keys, npz):
    with pytest.raises(InputError, match=r"config\.yaml: '.*' is not read"):
        policies_of(npz(), **keys)


def test_a_config_may_hold_anything_for_training(npz):
    algorithm = {
        "class": "a.b:C",
        "checkpoint": "best",
        "hparams": {"horizon": 5, "checkpoint_every": 9},
    }
    training = {
        "seed": 3,
        "max_steps": 10**6,
        "eval_freq": 5,
        "checkpoint_dir": "ckpt",
        "shifts": [NOISE],
    }
    found = policies_of(
        npz(), algorithm=algorithm, train={"save_checkpoint": "last", "frame_skip": 2}, **training
    )
    assert (found.rule, found.run.config.train["seed"]) == ("best", 3)


def test_a_file_that_a_config_names_is_the_one_beside_it(npz):
    run = make_run("run", npz(), task="card.yaml")
    for folder, limit in ((run, 50), (Path(), 70)):
        (folder / "card.yaml").write_text(
            json.dumps({"env_id": "Hopper-v5", "max_episode_steps": limit})
        )
    assert find_policies(run, None, Options(), None).card.max_episode_steps == 50
