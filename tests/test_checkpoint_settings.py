"""What a checkpoint and its configs say about the action is reproduced, or refused."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from checkpoint_files import (
    action,
    placed,
    write_onnx,
    write_pickle,
    write_vec_normalize,
    write_zip,
)
from helpers import FIXTURES

from rbench_jax import InputError
from rbench_jax.evaluation.policy_set import lone_policy
from rbench_jax.policies.formats.archive import reading
from rbench_jax.policies.formats.pickles import read_pickle
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy
from rbench_jax.policies.networks import Lstm, Perceptron
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import task_of

EXPECTED = np.load(FIXTURES / "expected.npz")
TORCH = "<class 'torch.nn.modules.activation.{}'>"
Y = 1.1  # what `write_onnx` gives for an observation of ones


def subject_of(path, task="hopper"):
    return lone_policy(path, None, load_card(task), Hints())


def box(low, high):
    return {
        ":type:": "<class 'gymnasium.spaces.box.Box'>",
        "low": str(np.array(low)),
        "high": str(np.array(high)),
    }


def ordered(*lines):
    """A config as RL Zoo dumps it, from `key: value` lines."""
    pairs = "".join("  - [{}, {}]\n".format(*line.split(": ", 1)) for line in lines)
    return f"!!python/object/apply:collections.OrderedDict\n-\n{pairs}"


def fixture_content(name):
    with reading(FIXTURES / name):
        return read_pickle((FIXTURES / name).read_bytes())


def test_a_zips_own_action_box_is_mapped_onto_the_tasks():
    seen = EXPECTED["observations"][0]
    plain = load_policy(FIXTURES / "sb3_ppo.zip")
    mean = action(plain, 1e3, seen) / 1e3  # the network's output, within its own box of ±1
    np.testing.assert_allclose(mean, EXPECTED["sb3_ppo.zip"][0], atol=1e-5)

    low = np.array([-20.0, 0, -40])
    high = np.array([20.0, 10, 20])
    subject = subject_of(write_zip("wide.zip", action_space=box(low, high)))
    unbounded = load_policy(write_zip("clip.zip", action_space=box([-np.inf] * 3, [np.inf] * 3)))
    wrapper = gymnasium.wrappers.RescaleAction(
        gymnasium.make("Hopper-v5"), low.astype("f"), high.astype("f")
    )
    expected = wrapper.action(np.clip(action(unbounded, 1e3, seen), low, high))
    np.testing.assert_allclose(action(subject.policies[0], 1, seen), expected, atol=1e-5)
    assert subject.policies[0].digest != plain.digest == unbounded.digest


@pytest.mark.parametrize("name", ["sb3_ppo.zip", "sb3_sac.zip"])
def test_a_zip_keeps_its_box_where_a_condition_has_another(name):
    (policy,) = subject_of(FIXTURES / name).policies
    np.testing.assert_allclose(
        action(policy, 3, EXPECTED["observations"][0]), EXPECTED[name][0], atol=1e-5
    )


def test_the_stock_box_on_another_model_needs_saying():
    stock = Path(gymnasium.make("Hopper-v5").unwrapped.fullpath).read_text()
    Path("wide.xml").write_text(stock.replace('ctrlrange="-1.0 1.0"', 'ctrlrange="-2 2"'))
    card = {"env_id": "Hopper-v5", "env_kwargs": {"xml_file": "wide.xml"}}
    with pytest.raises(InputError, match="RescaleAction"):
        subject_of(write_zip("ppo.zip"), card)
    Path("config.yml").write_text("env_wrapper: gymnasium.wrappers.RescaleAction")
    (policy,) = subject_of("ppo.zip", card).policies
    np.testing.assert_allclose(action(policy, 2), 2 * action(load_policy("ppo.zip")), atol=1e-6)


@pytest.mark.parametrize(
    ("nodes", "outputs", "squash", "expected"),
    [
        ([], ["y"], None, Y),
        ([], ["y"], "tanh", 2 * np.tanh(Y)),
        ([("Tanh", "y", "a")], ["a"], None, 2 * np.tanh(Y)),
        ([("Tanh", "y", "t"), ("Flatten", "t", "a")], ["a"], "tanh", 2 * np.tanh(Y)),
        ([("Tanh", "y", "t"), ("Mul", "t half", "a")], ["a"], "tanh", 0.5 * np.tanh(Y)),
        (
            [("Tanh", "y", "t"), ("Clip", "t", "a", {"min": -1.0, "max": 1.0})],
            ["a"],
            None,
            2 * np.tanh(Y),
        ),
        ([("Tanh", "y", "t"), ("Clip", "t", "a", {"min": -0.5, "max": 0.5})], ["a"], None, 0.5),
        ([("Tanh", "y", "a"), ("Identity", "y", "mean")], ["a", "mean"], None, 2 * np.tanh(Y)),
        *(
            ([("Tanh", "y", "t"), *clamp], ["a"], squash, 2 * np.tanh(Y))
            for squash in (None, "tanh")
            for clamp in (
                [("Neg", "one", "low"), ("Max", "t low", "u"), ("Min", "one u", "a")],
                [("Clip", "t", "a", {"min": -0.99, "max": 0.99})],
                [("Greater", "t one", "over"), ("Where", "over one t", "a")],
            )
        ),
        ([("Tanh", "y", "t"), ("Min", "t half", "a")], ["a"], "tanh", 0.5),
        (
            [("Add", "y half", "u"), ("Tanh", "u", "sample")],
            ["y", "sample"],
            "tanh",
            2 * np.tanh(Y),
        ),
        ([("Identity", "y", "mu"), ("Tanh", "y", "log_std")], ["mu", "log_std"], None, Y),
        ([("Neg", "y", "value")], ["value", "y"], None, Y),
        ([("Neg", "y", "action")], ["y", "action"], None, -Y),
    ],
)
def test_an_onnx_graphs_action(nodes, outputs, squash, expected):
    path = write_onnx("a.onnx", nodes, outputs, half=np.float32(0.5), one=np.float32(1))
    policy = load_policy(path, Hints(squash=squash))
    np.testing.assert_allclose(action(policy, 2), expected, rtol=1e-5)


def test_a_flag_that_contradicts_the_file_is_refused():
    graph = write_onnx("a.onnx", [("Tanh", "y", "a")], ["a"])
    for path in (graph, FIXTURES / "sb3_sac.zip", FIXTURES / "iql.pt"):
        with pytest.raises(InputError, match="squash is tanh, but --squash says none"):
            load_policy(path, Hints(squash="none"))


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ([("Tanh", "y", "a")], ["y", "a"]),
        ([("Identity", "y", "mu"), ("Tanh", "y", "pi")], ["mu", "pi"]),
        (
            [("RandomNormalLike", "y", "e"), ("Add", "e y", "u"), ("Tanh", "u", "sample")],
            ["y", "sample"],
        ),
    ],
)
def test_a_mean_that_the_graph_also_squashes_is_not_used_raw(nodes, outputs):
    with pytest.raises(InputError, match="before and after a tanh"):
        load_policy(write_onnx("a.onnx", nodes, outputs))


def test_a_zoo_config_is_read_under_either_extension():
    Path("config.yaml").write_text(ordered("n_timesteps: 1000", "env_kwargs: {frame_skip: 8}"))
    assert load_policy(write_zip("a.zip")).setup.env_kwargs == {"frame_skip": 8}


def test_rescale_action_needs_its_bounds_unless_the_graph_is_squashed():
    Path("config.yml").write_text("env_wrapper: gymnasium.wrappers.RescaleAction")
    squashed = load_policy(write_onnx("a.onnx", [("Tanh", "y", "a")], ["a"]))
    np.testing.assert_allclose(action(squashed, 2), 2 * np.tanh(Y), rtol=1e-5)
    with pytest.raises(InputError, match="RescaleAction lacks min_action or max_action"):
        load_policy(write_onnx("b.onnx"))
    Path("config.yml").write_text("env_wrapper: {RescaleAction: {min_action: -4, max_action: 4}}")
    np.testing.assert_allclose(action(load_policy("b.onnx"), 2), Y / 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("stored", "flag", "activation"),
    [
        (f"functools.partial({TORCH.format('GELU')}, approximate='tanh')", None, "gelu_tanh"),
        (f"functools.partial({TORCH.format('ReLU')}, inplace=True)", None, "relu"),
        ("<class '__main__.Swish'>", "silu", "silu"),
    ],
)
def test_a_zips_activation(stored, flag, activation):
    path = write_zip("a.zip", policy_kwargs={"activation_fn": stored})
    assert load_policy(path, Hints(activation=flag)).network.activation == activation


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {
                "activation_fn": (
                    f"functools.partial({TORCH.format('LeakyReLU')}, negative_slope=0.2)"
                )
            },
            "slope=0.2",
        ),
        ({"activation_fn": "<class 'mine.Tanh'>"}, "Pass --activation"),
        ({"features_extractor_class": "<class '__main__.Halve'>"}, "custom feature extractor"),
        ({"temperature": 2}, "'temperature', which could change"),
        ({"squash_output": True}, "without gSDE"),
    ],
)
def test_policy_kwargs_that_cannot_be_reproduced_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        load_policy(write_zip("a.zip", policy_kwargs=options))


def test_a_custom_policy_class_or_a_further_layer_is_refused():
    with pytest.raises(InputError, match="comes from __main__"):
        load_policy(write_zip("a.zip", policy_class={"__module__": "__main__"}))
    with pytest.raises(InputError, match="'norm' is not part of CleanRL's actor"):
        load_policy(
            write_pickle("a.pt", fixture_content("cleanrl_sac") | {"norm.weight": np.ones(8)})
        )


def test_the_card_takes_the_order_of_a_dict_observation():
    spaces = (
        "{'observation': Box(-inf, inf, (4,), float64), "
        "'desired_goal': Box(-inf, inf, (2,), float64)}"
    )
    space = {":type:": "<class 'gymnasium.spaces.dict.Dict'>", "spaces": spaces}
    card = {
        "env_id": "PointMaze_UMaze-v3",
        "observation": {"keys": ["desired_goal", "observation"]},
    }
    subject = subject_of(write_zip("a.zip", observation_space=space), card)
    task = task_of(subject.card)
    assert task.policy_columns == task.spec.columns(("observation", "desired_goal"))
    with pytest.raises(
        InputError, match="takes a dict of observation, desired_goal, but Hopper-v5"
    ):
        subject_of("a.zip")


def test_a_dict_observations_statistics_are_joined_in_its_order():
    spaces = {"spaces": {"b": {"low": np.zeros(8)}, "a": {"low": np.zeros(3)}}}
    moments = {"a": {"mean": np.full(3, 7.0), "var": np.ones(3)}}
    write_vec_normalize("vecnormalize.pkl", obs_rms=moments, observation_space=spaces)
    normalizer = load_policy(write_zip("a.zip")).normalizer
    assert normalizer.mean.tolist() == [0] * 8 + [7] * 3
    assert normalizer.clip.tolist() == [np.inf] * 8 + [10] * 3


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("Hopper-v5/config.yml", ordered("env_kwargs: {frame_skip: 2}", "n_timesteps: 1000")),
        ("Hopper-v5/args.yml", ordered("env_kwargs: {frame_skip: 2}", "seed: 0")),
        ("env_kwargs.yml", "{frame_skip: 2, render_mode: rgb_array}"),
    ],
)
def test_env_kwargs_reach_the_task_unless_the_card_disagrees(file, text):
    placed(file).write_text(text)
    subject = subject_of(write_zip("Hopper-v5.zip"))
    assert subject.card.env_kwargs == {"frame_skip": 2}
    assert subject.policies[0].notes == (f"the task has frame_skip=2, as in {file}",)
    with pytest.raises(InputError, match="frame_skip=2, but the task card says 4"):
        subject_of("Hopper-v5.zip", {"env_id": "Hopper-v5", "env_kwargs": {"frame_skip": 4}})


def test_the_hubs_layout_with_a_wrapper_given_as_a_class():
    shutil.copy(FIXTURES / "zoo/Hopper-v5.zip", "ppo-Hopper-v5.zip")
    shutil.unpack_archive("ppo-Hopper-v5.zip", "ppo-Hopper-v5")
    shutil.copy(FIXTURES / "zoo/Hopper-v5/vecnormalize.pkl", "vec_normalize.pkl")
    wrapper = "env_wrapper: [!!python/name:sb3_contrib.common.wrappers.TimeFeatureWrapper '']"
    Path("config.yml").write_text(ordered(wrapper, "normalize: true"))
    expected = load_policy(FIXTURES / "zoo/Hopper-v5.zip").digest
    assert load_policy("ppo-Hopper-v5.zip").digest == expected
    assert (
        load_policy("ppo-Hopper-v5/policy.pth", Hints(activation="tanh", squash="none")).digest
        == expected
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("env_wrapper: !!python/name:rl_zoo3.wrappers.FrameSkip ''", "behind FrameSkip"),
        (
            "env_wrapper: [{!!python/name:rl_zoo3.wrappers.FrameSkip '': {skip: 2}}]",
            "behind FrameSkip",
        ),
        ("env_wrapper: mine.wrap", "behind wrap"),
        ("env_wrapper: [{a.TimeFeatureWrapper: {test_mode: true}}]", "test_mode"),
        (
            "env_wrapper: [{a.TimeLimit: {max_episode_steps: 50}}, a.TimeFeatureWrapper]",
            "max_episode_steps=50",
        ),
        ("frame_stack: 4", "11 inputs are not 4 frames"),
        ("action_repeat: 2", "'action_repeat' is not understood"),
        ("env_kwargs: {gravity: 3}", "gravity"),
    ],
)
@pytest.mark.parametrize("write", [write_zip, write_onnx])
def test_zoo_settings_that_cannot_be_reproduced_are_refused(line, message, write):
    Path("config.yml").write_text(ordered(line, "n_timesteps: 1000"))
    with pytest.raises(InputError, match=message):
        subject_of(write("model"))


@pytest.mark.parametrize(
    ("history_length", "network"), [(-1, Perceptron), (0, Perceptron), (100, Lstm)]
)
def test_atla_is_recurrent_with_a_history_only(history_length, network):
    hints = Hints(hparams={"history_length": history_length})
    assert isinstance(load_policy(FIXTURES / "atla_sa.pt", hints).network, network)


@pytest.mark.parametrize("nested", [False, True])
def test_rfqis_settings_come_from_its_file(nested):
    settings = {"phi": 0.25, "policy_action_samples": 7}
    write_pickle(
        "best.pt", fixture_content("rfqi.pt") | ({"hparams": settings} if nested else settings)
    )
    policy = load_policy("best.pt", Hints(hparams={"phi": 0.1}))
    assert (policy.parameters["phi"], policy.network.samples) == (0.25, 7)
