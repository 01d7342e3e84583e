"""Run directories as RobustRLlib writes them, for its tasks beyond Gymnasium's MuJoCo ones."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from checkpoint_files import BOX2D, placed, write_pickle, write_pixel_atla, write_tensors_zip

import rbench_jax
from rbench_jax.config.grid import load_grid
from rbench_jax.config.training_setup import card_for
from rbench_jax.policies.load import load_policy
from rbench_jax.tasks.card import load_card

pytestmark = pytest.mark.slow


def layer(name, inputs, outputs):
    weight = np.random.default_rng(0).normal(0, 0.3, (outputs, inputs))
    return {f"{name}.weight": weight, f"{name}.bias": np.zeros(outputs)}


def write_iql(inputs, outputs, name):
    actor = layer("net.0", inputs, 8) | layer("net.2", 8, 8) | layer("mean", 8, outputs)
    statistics = {"state_mean": np.zeros(inputs), "state_std": np.ones(inputs)}
    write_pickle(name, {"acting_policy": actor, "dims": (inputs, outputs, 1.0)} | statistics)


def write_ppo(name):
    write_tensors_zip(name, layer("mlp_extractor.policy_net.0", 13, 8) | layer("action_net", 8, 4))


def car(continuous, **observation):
    return {
        "env_id": "CarRacing-v2",
        "env_kwargs": {"continuous": continuous, "domain_randomize": False},
        "observation": {"frames": 4} | observation,
        "score": {"min": -30.44, "max": 900.0},
    }


#: By the run's name: the bundled card, the run's own, and what writes its checkpoint.
RUNS = {
    "iql_door": (
        "door_expert",
        {
            "env_id": "AdroitHandDoor-v1",
            "dataset": "D4RL/door/expert-v2",
            "binary_obs_dims": [38],
            "score": {"min": -56.51, "max": 2880.57},
        },
        partial(write_iql, 39, 28),
    ),
    "ppo_fetchreach": (
        "fetchreach",
        {
            "env_id": "FetchReachDense-v3",
            "observation": {"keys": ["observation", "desired_goal"], "relative_goal": True},
            "score": {"min": -8.42, "max": 0.0},
        },
        write_ppo,
    ),
    "iql_lunarlander": (
        "lunarlander_medium",
        {
            "env_id": "LunarLanderContinuous-v3",
            "dataset": "lunarlander/medium",
            "binary_obs_dims": [6, 7],
            "score": {"min": -213.9, "max": 136.9},
        },
        partial(write_iql, 8, 2),
    ),
    "sac_carracing": (
        "carracing",
        car(True, gray=True),
        partial(shutil.copy, BOX2D / "sac_sde_cnn.zip"),
    ),
    "atla_carracing": ("carracing_discrete", car(False), write_pixel_atla),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_scored_on_its_own_card_and_grid(name):
    bundled, card, write = RUNS[name]
    method, task = name.split("_")
    if task in ("lunarlander", "carracing"):
        pytest.importorskip("Box2D")
    conditions = load_grid(f"part1_{task}").written[::8]
    config = {
        "name": name,
        "algorithm": {"name": method, "class": "a.b:C", "checkpoint": "last", "hparams": {}},
        "task": card,
        "eval": {"name": f"part1_{task}", "episodes": 1, "seed": 10000, "grid": conditions},
        "train": {"seed": 0},
    }
    write(placed("run/ckpt/step_10" + (".zip" if method in ("ppo", "sac") else ".pt")))
    Path("run/config.yaml").write_text(json.dumps(config))
    result = rbench_jax.evaluate("run", horizon=3, track_metrics=False)
    assert not result.data["warnings"]
    assert np.isfinite([result[each["name"]]["score"] for each in conditions]).all()
    unnamed = {"name", "end_effector"}
    assert load_card(card).model_dump(exclude=unnamed) == load_card(bundled).model_dump(
        exclude=unnamed
    )


def test_a_cnn_that_was_trained_on_the_bare_environment_gets_its_channels_first():
    pytest.importorskip("Box2D")
    policy = load_policy(BOX2D / "ppo_cnn_channels_last.zip")
    assert card_for(load_card({"env_id": "CarRacing-v3"}), policy.setup).frames == 1
