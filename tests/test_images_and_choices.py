"""CNNs and discrete heads, against the actions that fixtures/generate_box2d.py recorded."""

import base64
import pickle

import jax
import numpy as np
import pytest
from checkpoint_files import (
    BOX2D,
    tensors_in,
    write_pickle,
    write_pixel_atla,
    write_tensors_zip,
    write_zip,
)
from helpers import FIXTURES

import rbench_jax
from rbench_jax import InputError
from rbench_jax.cli.descriptions import describe_policy
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy
from rbench_jax.policies.networks import Lstm, Perceptron
from rbench_jax.spec import Box, Discrete, Spec

EXPECTED = np.load(BOX2D / "expected.npz")
PEDALS = Box(np.float32([-1, 0, 0]), np.float32([1, 1, 1]))


def assert_acts_as_recorded(policy, name):
    inputs, expected = EXPECTED[f"{name}_inputs"], EXPECTED[name]
    space = PEDALS if expected.ndim == 2 else Discrete(policy.output_size)
    weights = policy.bind(Spec("Test-v0", inputs.shape[1:], space), np.dtype(np.float32))

    def act(seen):
        output, _ = policy.architecture.actor(weights, seen.ravel(), np.zeros(0), 1.0, None)
        return policy.architecture.bounded(weights, output)

    actions = jax.jit(jax.vmap(act))(inputs.astype(np.float32))
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(actions.squeeze(), expected, atol=1e-5)


@pytest.mark.parametrize("name", sorted(path.stem for path in BOX2D.glob("*.zip")))
def test_actions_match_stable_baselines(name):
    assert_acts_as_recorded(load_policy(BOX2D / f"{name}.zip"), name)


@pytest.mark.parametrize("algorithm", [None, "atla", "atla_sa"])
def test_atla_for_images_is_neither_recurrent_nor_normalised(algorithm):
    hints = Hints(algorithm=algorithm, hparams={"history_length": 100, "normalize": True})
    assert_acts_as_recorded(load_policy(write_pixel_atla("atla.pt"), hints), "ppo_cnn")


@pytest.mark.parametrize(("stored", "configured", "network"), [(-1, 9, Perceptron), (9, -1, Lstm)])
def test_the_history_length_in_an_atla_file_decides(stored, configured, network):
    content = tensors_in(FIXTURES / "atla_sa.pt")
    write_pickle("atla.pt", content | {"hparams": {"history_length": stored}})
    policy = load_policy("atla.pt", Hints(hparams={"history_length": configured}))
    assert isinstance(policy.network, network)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation_space": {"_shape": [12, 64, 64]}}, "does not fit images"),
        ({"observation_space": {"_shape": [3, 96, 96]}}, "does not fit images"),
        ({"observation_space": {"_shape": [12, 10**5, 10**5]}}, "past the limit"),
        ({"action_space": {":type:": "<class 'MultiDiscrete'>"}}, "actions are MultiDiscrete"),
        ({"policy_kwargs": {"features_extractor_class": "<class 'my.CNN'>"}}, "custom feature"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        load_policy(write_zip("model.zip", BOX2D / "ppo_cnn.zip", **changes))


def test_the_transposed_images_that_training_leaves_in_a_zip_are_read():
    images = np.arange(120, dtype=np.uint8).reshape(2, 4, 5, 3).transpose(0, 3, 1, 2)
    stored = {":serialized:": base64.b64encode(pickle.dumps(images, protocol=5)).decode()}
    policy = load_policy(write_zip("model.zip", BOX2D / "ppo_cnn.zip", _last_obs=stored))
    np.testing.assert_array_equal(policy.evidence.last_observation, images)


def test_a_cnn_with_a_further_layer_is_refused():
    tensors = tensors_in(BOX2D / "ppo_cnn.zip")
    write_tensors_zip("model.zip", tensors | {"pi_features_extractor.cnn.6.weight": np.ones(1)})
    with pytest.raises(InputError, match="custom feature extractor"):
        load_policy("model.zip")


@pytest.mark.parametrize(("name", "message"), [("ppo", "one of 4"), ("ppo_cnn", "takes the shape")])
def test_they_are_refused_on_a_task_of_another_kind(name, message):
    with pytest.raises(InputError, match=message):
        rbench_jax.evaluate(BOX2D / f"{name}.zip", task="hopper")


def test_inspect_describes_them():
    described = describe_policy("model", load_policy(BOX2D / "ppo_cnn.zip"))
    for words in ("CNN of 32-64-64 filters", "12 x 96 x 96", "the largest of 5 outputs"):
        assert words in described
