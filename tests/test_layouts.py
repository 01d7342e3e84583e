"""Each library's files against the actions that fixtures/generate_layouts.py recorded from it."""

import io
import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from checkpoint_files import LAYOUTS, MEAN, on_hopper, tensors_in, write_pickle, write_zip
from flax import nnx
from helpers import FIXTURES

import rbench_jax
from rbench_jax import InputError, inspect
from rbench_jax.policies.load import load_policy

EXPECTED = dict(np.load(LAYOUTS / "expected.npz"))
OBSERVATIONS = EXPECTED.pop("observations")
RELU = {"activation": "relu", "squash": "none"}
#: All that the user has to say. Every other file needs no flag.
FLAGS = {
    "own_module.pt": {"squash": "tanh"},
    "model.safetensors": RELU,
    "corl.pt": {"activation": "relu", "squash": "tanh", "normalizer": "none"},
    "sb3_traced.pt": {"squash": "none"},
    "tianshou.pth": {"activation": "tanh", "squash": "none"},
    "tianshou_ddpg.pth": {"activation": "tanh"},
    "skrl.pt": {"activation": "elu", "squash": "none"},
    "skrl_shared.pt": {"activation": "elu", "squash": "none"},
    "rsl_rl.pt": {"activation": "elu"},
    "rsl_rl_squashed.pt": {"activation": "elu"},
    "brax_params": {"activation": "silu"},
    "train_state.msgpack": {"activation": "tanh", "squash": "none"},
    "sequential.weights.h5": {"activation": "elu", "squash": "none"},
}


def load(path, **flags):
    return load_policy(path, on_hopper(**flags))


def actions(policy):
    weights = policy.weights(-np.ones(3), np.ones(3), np.dtype(np.float32))

    def act(seen):
        unclipped, _ = policy.architecture.actor(weights, seen, np.zeros(0), 1.0, None)
        return policy.architecture.bounded(weights, unclipped)

    return jax.vmap(act)(OBSERVATIONS)


def layers(*names, widths=(11, 8, 8, 3), seed=0):
    rng = np.random.default_rng(seed)
    made = {}
    for name, inputs, outputs in zip(names, widths, widths[1:], strict=False):
        made[f"{name}.weight"] = rng.normal(size=(outputs, inputs))
        made[f"{name}.bias"] = rng.normal(size=outputs)
    return made


ACTOR = layers("fc1", "fc2", "out")


def digest(content, **flags):
    return load(write_pickle("a.pt", content), **RELU | flags).digest


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(EXPECTED))
def test_actions_are_the_librarys_own(name):
    policy = load(LAYOUTS / name, **FLAGS.get(name, {}))
    np.testing.assert_allclose(actions(policy), EXPECTED[name], atol=1e-5, rtol=0)
    assert "torch" not in sys.modules


@pytest.mark.slow
@pytest.mark.parametrize(("name", "flag"), [(name, f) for name in FLAGS for f in FLAGS[name]])
def test_nothing_that_a_file_leaves_out_is_guessed(name, flag):
    with pytest.raises(InputError, match=f"--{flag}"):
        load(LAYOUTS / name, **FLAGS[name] | {flag: None})


@pytest.mark.parametrize(
    ("path", "flags", "message"),
    [
        (LAYOUTS / "residual.pt", {}, "TorchScript needs torch.add.*ONNX"),
        (LAYOUTS / "d3rlpy_weights.pt", {}, r"save_model.*model\.d3"),
        (LAYOUTS / "iql.d3", {"activation": "relu"}, "activation is swish"),
        (LAYOUTS / "spinning_up_td3.pt", {"squash": "none"}, "squash is tanh"),
        (LAYOUTS / "traced.pt", {"actor": "first"}, "Leave out --actor"),
        (FIXTURES / "sb3_ppo.zip", {"actor": "pi"}, "Leave out --actor"),
        (FIXTURES / "whole_module.pt", {}, "--squash"),  # its head has a mean and a deviation
    ],
)
def test_refusals(path, flags, message):
    with pytest.raises(InputError, match=message):
        load(path, **flags)


@pytest.mark.parametrize(
    "content",
    [
        {"actor": ACTOR, "critic": layers("a", "b", widths=(14, 8, 1)), "opt": {"m": MEAN}},
        {"model": {f"_orig_mod.{name}": value for name, value in ACTOR.items()}, "scores": MEAN},
        {"pi": ACTOR, "pi_target": layers("fc1", "fc2", "out", seed=1)},
        {"dynamics": layers("a", "b", widths=(14, 8, 11)), "player": ACTOR},
        ACTOR | layers("judge", widths=(8, 1)) | layers("fc_log_std", widths=(8, 3)),
        {f"actor_critic.{name}": value for name, value in ACTOR.items()},
        {
            f"mlp/~/linear_{n}": {"w": ACTOR[f"{name}.weight"].T, "b": ACTOR[f"{name}.bias"]}
            for n, name in enumerate(("fc1", "fc2", "out"))
        },
        dict(reversed(ACTOR.items())),
        [ACTOR, layers("a", "b", widths=(11, 8, 1))],
    ],
)
def test_the_actor_is_found_among_the_rest(content):
    assert digest(content) == digest(ACTOR)


def test_several_actors_are_listed_and_one_can_be_named():
    content = {"ema": layers("fc1", "fc2", "out", seed=1), "online": ACTOR}
    with pytest.raises(InputError, match=r"ema \(11-8-8-3\), online \(11-8-8-3\).*--actor"):
        digest(content)
    assert digest(content, actor="online") == digest(ACTOR) != digest(content, actor="ema")
    with pytest.raises(InputError, match="'onlin', which holds no linear layer"):
        digest(content, actor="onlin")


def test_layers_that_jax_sorted_are_not_taken_in_that_order():
    square = np.eye(8)
    kernels = {"a": np.ones((11, 8)), "b": square, "c": square, "d": np.ones((8, 3))}
    with pytest.raises(InputError, match="name its layers in order"):
        digest({name: {"kernel": kernel} for name, kernel in kernels.items()})


def test_a_state_dict_whose_keys_were_sorted_keeps_its_order():
    deep = layers(*(f"fc{n}" for n in range(1, 12)), "out", widths=(11, *[8] * 11, 3))
    assert digest(dict(sorted(deep.items()))) == digest(deep)


def test_blocks_that_may_be_residual_are_read_only_when_named():
    names = "first", "body.0.a", "body.0.b", "out"
    content = layers(*names, widths=(11, 8, 16, 8, 3))
    with pytest.raises(InputError, match=f"'body.0' may be a residual.*--actor {','.join(names)}"):
        digest(content)
    plain = layers("fc1", "fc2", "fc3", "out", widths=(11, 8, 16, 8, 3))
    assert digest(content, actor=",".join(names)) == digest(plain)


def test_a_modules_own_slope_is_not_replaced_by_the_flags():
    kind = "torch.nn.modules.activation.LeakyReLU"
    usual = ACTOR | {"act": {"__class__": kind, "negative_slope": 0.01}}
    assert digest(usual, activation="leaky_relu") == digest(ACTOR, activation="leaky_relu")
    with pytest.raises(InputError, match=r"nn\.LeakyReLU that is not.*ONNX"):
        digest(ACTOR | {"act": {"__class__": kind, "negative_slope": 0.2}}, activation="leaky_relu")


def dense_layers(*shapes):
    return {
        f"Dense_{number}": {"kernel": np.ones(shape), "bias": np.ones((*shape[:-2], shape[-1]))}
        for number, shape in enumerate(shapes)
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (dense_layers((8, 3), (8, 8), (8, 8), (11, 8)), "name its layers in order"),
        (dense_layers((4, 11, 8), (4, 8, 3)), "vmap over seeds"),
        (
            {
                "params": dense_layers((11, 8), (8, 3)),
                "batch_stats": {"norm": {"mean": np.ones(8)}},
            },
            "'batch_stats.norm.mean' is not part",
        ),
    ],
)
def test_flax_parameters_that_are_no_plain_chain_are_refused(content, message):
    with pytest.raises(InputError, match=message):
        digest(content)


def test_pickled_bfloat16():
    rounded = {name: value.astype(jax.numpy.bfloat16) for name, value in ACTOR.items()}
    assert digest(rounded) == digest({name: value.astype("f") for name, value in rounded.items()})


def test_a_lone_linear_layer_needs_no_activation():
    policy = load(write_pickle("a.pt", {"weight": np.ones((3, 11))}), squash="tanh")
    np.testing.assert_allclose(actions(policy)[:, 0], np.tanh(OBSERVATIONS.sum(1)), atol=1e-5)


def test_two_heads_need_the_layers_named():
    content = layers("d0", "d1", "d2") | layers("d3", widths=(8, 3))
    with pytest.raises(InputError, match="--actor d0,d1,d2"):
        digest(content)
    assert digest(content, actor="d0,d1,d2") == digest(ACTOR)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"actor": ACTOR | {"ln.weight": np.ones(8)}}, "'actor.ln' is not part"),
        ({"actor": ACTOR | {"gain": np.ones(3)}}, "'actor.gain' is not part"),
        (ACTOR | layers("shortcut", widths=(11, 3)), "not clear"),
        (layers("net.0", "net.2", "net.4") | layers("gate", widths=(11, 8)), "--actor net$"),
        ({"actor": ACTOR, "ln": {"weight": MEAN, "bias": MEAN}}, "holds `ln.weight`"),
        ({"actor": ACTOR, "other": {"obs_mean": MEAN, "obs_std": MEAN**2}}, "is due"),
        (ACTOR | {"fc2.__class__": "noisy.Linear"}, "'fc2' is a noisy.Linear"),
        (layers("0", "2", "3"), "no activation between"),
        (ACTOR | {"action_scale": np.ones(3), "action_bias": np.ones(3)}, "--squash tanh"),
        ({"actor": ACTOR, "obs_mean": MEAN, "obs_std": MEAN**2, "norm_obs": False}, "is due"),
        ({"actor": ACTOR, "mu": MEAN, "sigma": MEAN**2}, "holds `mu` and `sigma`"),
        ({"actor": ACTOR, "norm": {"m": MEAN.tolist(), "s": [1.0] * 11}}, "holds `m` and `s`"),
        (layers("module.actor_mean.0", "module.actor_mean.2", "module.actor_mean.4"), "is due"),
        (ACTOR | {"act.__class__": "torch.nn.modules.activation.SiLU"}, "--activation silu$"),
        (layers("first", "res1", "out"), "'res1' may be a residual block"),
        (layers("u", "v", "out"), "not clear"),
        (ACTOR | {"torque_limit": np.array(0.4)}, "'torque_limit' may scale the actions"),
        ({"actor": ACTOR, "gru": {"weight_hh_l0": np.ones((33, 11))}}, "recurrent layer 'gru'"),
        ({"actor": ACTOR, "config": {"activation": "Tanh"}}, "'config.activation' is tanh"),
    ],
)
def test_an_actor_that_may_be_more_than_its_chain_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        digest(content)


def test_naming_the_actor_settles_what_lies_beside_it():
    beside = {"gru": {"weight_hh_l0": np.ones((33, 11))}, "act_gain": 2.0, "activation": "tanh"}
    assert digest({"actor": ACTOR} | beside, actor="actor") == digest(ACTOR)
    assert digest(layers("u", "v", "out"), actor="u,v,out") == digest(ACTOR)


def test_rsl_rls_earlier_layouts():
    saved = tensors_in(LAYOUTS / "rsl_rl.pt")["actor_state_dict"]
    actor = {name.replace("mlp", "actor"): saved[name] for name in saved if "mlp" in name}
    moments = {name: saved[f"obs_normalizer.{name}"] for name in ("_mean", "_std")}
    wanted = load(LAYOUTS / "rsl_rl.pt", activation="elu").digest
    for content in (
        {"model_state_dict": actor, "obs_norm_state_dict": moments},
        {"model_state_dict": actor | {"actor_obs_normalizer": moments}},
    ):
        path = write_pickle("a.pt", content | {"iter": 1, "infos": None})
        assert load(path, activation="elu").digest == wanted
    with pytest.raises(InputError, match="--squash"):  # a home-made dict with the same names
        load(write_pickle("a.pt", {"model_state_dict": actor, "iter": 1}), activation="elu")


def test_a_recurrent_actor_is_not_read_as_its_other_layers():
    content = tensors_in(LAYOUTS / "rsl_rl.pt")
    content["actor_state_dict"]["rnn.rnn.weight_ih_l0"] = np.ones((44, 11))
    with pytest.raises(InputError, match="not part of rsl_rl's actor"):
        load(write_pickle("a.pt", content), activation="elu")


@pytest.mark.parametrize(
    ("entries", "clip"),
    [
        ({"z_filter_n": 11, "z_filter_m": MEAN, "z_filter_s": np.full(11, 40.0)}, 5),
        ({"state_rms_mean": MEAN, "state_rms_var": np.full(11, 4.0)}, 10),
        ({"obs_rms": {"mean": MEAN, "var": np.full(11, 4.0), "clip": 3.0}}, 3),
        ({"obs_mean": MEAN, "obs_std": np.full(11, 2.0)}, np.inf),
    ],
)
def test_statistics_beside_the_actor_are_used(entries, clip):
    content = {"actor": layers("net.0", "net.2", "net.4")} | entries
    policy = load(write_pickle("a.pt", content), **RELU)
    for found, wanted in zip(policy.normalizer.numbers, (MEAN, 2, clip), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)
    assert bool(policy.notes) == (clip in (5, 10))


def test_ars():
    matrix = np.arange(33.0).reshape(3, 11) / 50
    std = np.r_[np.inf, np.full(10, 2.0)]
    saved = np.empty(3, object)
    saved[:] = [matrix, MEAN, std]
    np.savez("lin_policy_plus.npz", saved)
    wanted = ((OBSERVATIONS - MEAN) / std) @ matrix.T
    np.testing.assert_allclose(actions(load("lin_policy_plus.npz")), wanted, atol=1e-5)
    assert load(write_zip("a.zip", n_delta=8)).format == "Stable-Baselines3 ARS"


@pytest.mark.slow
def test_an_nnx_module_in_orbax():
    class Actor(nnx.Module):
        def __init__(self, rngs):
            self.torso = nnx.Linear(11, 8, rngs=rngs)
            self.head = nnx.Linear(8, 3, rngs=rngs)

    actor = Actor(nnx.Rngs(0))
    ocp.PyTreeCheckpointer().save(Path("step_1").resolve(), {"actor": nnx.state(actor), "step": 1})
    wanted = np.tanh(actor.head(nnx.relu(actor.torso(OBSERVATIONS))))
    policy = load("step_1", activation="relu", squash="tanh")
    np.testing.assert_allclose(actions(policy), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"", "empty"),
        (b"hello", "none of the formats"),
        (pickle.dumps(io.StringIO), "no linear layers in this pickle"),
    ],
)
def test_a_file_is_named_for_what_it_is(content, message):
    Path("a.pt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load("a.pt")


def test_inspect_shows_what_an_unread_file_holds(capsys):
    write_pickle("a.pt", {"net\x1b": {"conv.weight": np.ones((4, 3, 2, 2), "f")}, "opt": ACTOR})
    with pytest.raises(InputError):
        inspect.main(["a.pt"])
    assert capsys.readouterr().out.split() == [
        *("a.pt", "(pickle)", "holds:"),
        *(r"net\x1b.conv.weight", "float32", "[4,", "3,", "2,", "2]"),
        *("opt", "..."),
    ]


@pytest.mark.slow
def test_inspect_picks_the_actor_by_the_task(capsys):
    arguments = [str(LAYOUTS / "train_state.msgpack"), "--activation", "tanh", "--squash", "none"]
    with pytest.raises(InputError, match="pass --task"):
        inspect.main(arguments)
    assert inspect.main([*arguments, "--task", "hopper"]) == 0
    assert "11-8-8-3, tanh" in capsys.readouterr().out


@pytest.mark.slow
def test_the_chosen_actor_is_scored_and_recorded():
    write_pickle("both.pt", {"first": layers("fc1", "fc2", "out", seed=1), "second": ACTOR})
    write_pickle("one.pt", {"model": layers("a", "b", widths=(14, 8, 11)), "second": ACTOR})
    options = RELU | {"task": "hopper", "grid": "nominal", "horizon": 5, "engine": "mujoco"}
    named = rbench_jax.evaluate("both.pt", actor="second", **options)
    found = rbench_jax.evaluate("one.pt", **options)
    assert named["nominal"]["returns"] == found["nominal"]["returns"]
    assert named.record.provenance.policy_options.actor == "second"
