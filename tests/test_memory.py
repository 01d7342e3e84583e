"""Policies with a memory: functions, stacks of frames and LSTMs."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checkpoint_files import BOX2D, tensors_in, write_tensors_zip
from gymnasium_loop import Loop
from helpers import grid_of, shift
from memory_files import EXPECTED, MEMORY, OBSERVATIONS, actions_of

import rbench_jax
from rbench_jax import InputError
from rbench_jax.playback.files import replay
from rbench_jax.policies.frames import Stack
from rbench_jax.policies.function import function_policy
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy
from rbench_jax.policies.memory import MemoryLayout

THREE = Hints(frame_stack=3)


def write_stacked_npz(inputs=33):
    kernel = np.random.default_rng(0).normal(0, 0.05, (inputs, 3))
    np.savez("a.npz", w0=kernel, b0=np.zeros(3), squash="none")
    return kernel


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "hints"),
    [
        ("zoo/model.zip", Hints()),
        ("normalized_stack/model.zip", THREE),
        ("gymnasium/model.zip", THREE),
        ("recurrent/shared.zip", Hints()),
        ("recurrent/two_layers.zip", Hints()),
        ("recurrent/atla.model", Hints()),
    ],
)
def test_actions_over_an_episode_match_the_source_library(name, hints):
    actions = actions_of(load_policy(MEMORY / name, hints))
    np.testing.assert_allclose(actions, EXPECTED[name], atol=1e-5)


@pytest.mark.parametrize(
    ("config", "padding"),
    [
        ("frame_stack: 3", "zero"),
        ("vec_env_wrapper: {a.VecFrameStack: {n_stack: 3}}", "zero"),
        ("env_wrapper: [{a.FrameStack: {num_stack: 3}}, a.FlattenObservation]", "repeat"),
        ("env_wrapper: {a.FrameStackObservation: {stack_size: 3}}", "repeat"),
        ("env_wrapper: {a.FrameStackObservation: {stack_size: 3, padding_type: zero}}", "zero"),
    ],
)
def test_a_zoo_config_gives_the_stack_and_its_padding(config, padding):
    write_stacked_npz()
    Path("config.yml").write_text(config)
    assert load_policy("a.npz").stack == Stack(3, padding)


@pytest.mark.parametrize(
    ("config", "hints", "message"),
    [
        ("", THREE, "does not show what filled its stack"),
        ("{frame_stack: 3, lr: 0.1}", Hints(), "does not show what filled its stack"),
        ("", Hints(frame_stack=2), "33 inputs are not 2 frames"),
        ("frame_stack: 3", Hints(frame_stack=11), "--frame-stack says 11"),
        ("frame_stack: 3", Hints(frame_padding="repeat"), "padding is zero"),
        ("frame_stack: -3", Hints(), "whole number of frames"),
        ("{frame_stack: 3, env_wrapper: {FrameStack: {num_stack: 3}}}", Hints(), "stack of stacks"),
        ("env_wrapper: [{FrameStack: {num_stack: 3}}, TimeFeatureWrapper]", Hints(), "each frame"),
    ],
)
def test_a_stack_that_is_in_doubt_is_refused(config, hints, message):
    write_stacked_npz()
    Path("config.yml").write_text(config)
    with pytest.raises(InputError, match=message):
        load_policy("a.npz", hints)


@pytest.mark.parametrize(("inputs", "time_feature"), [(33, False), (36, True)])
def test_a_multiple_of_the_tasks_size_suggests_flags_that_fit(inputs, time_feature):
    write_stacked_npz(inputs)
    flags = f"--frame-stack 3{' --time-feature' * time_feature}, with --frame-padding"
    with pytest.raises(InputError, match=flags):
        load_policy("a.npz").check_fit("Hopper-v5", 11, 3)
    hints = Hints(frame_stack=3, frame_padding="zero", time_feature=time_feature)
    assert load_policy("a.npz", hints).frame_size == 11 + time_feature


def test_a_stack_is_suggested_for_a_zip_without_its_config():
    shutil.copytree(MEMORY / "zoo", "zoo", ignore=shutil.ignore_patterns("config.yml"))
    with pytest.raises(InputError, match="--frame-stack 3"):
        load_policy("zoo/model.zip")
    configured = load_policy(MEMORY / "zoo/model.zip")
    assert load_policy("zoo/model.zip", THREE).digest == configured.digest
    repeating = load_policy("zoo/model.zip", Hints(frame_stack=3, frame_padding="repeat"))
    assert repeating.digest != configured.digest


def test_images_are_stacked_along_their_channels():
    channels, *size = load_policy(BOX2D / "ppo_cnn.zip").input_shape
    policy = load_policy(BOX2D / "ppo_cnn.zip", Hints(frame_stack=channels))
    assert (policy.input_shape, policy.stack) == ((1, *size), Stack(channels, "zero"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weight_ih_l0_reverse": np.ones((16, 11))}, "bidirectional"),
        ({"weight_hh_l0": np.ones((16, 2))}, "projection"),
        (
            {
                f"weight_{part}_l{n}": np.ones((16, 4))
                for n in range(1, 300)
                for part in ("ih", "hh")
            },
            "past the limit",
        ),
    ],
)
def test_an_lstm_of_another_kind_is_refused(changes, message):
    tensors = dict(tensors_in(MEMORY / "recurrent/shared.zip"))
    tensors |= {f"lstm_actor.{name}": value for name, value in changes.items()}
    with pytest.raises(InputError, match=message):
        load_policy(write_tensors_zip("a.zip", tensors))


@pytest.mark.slow
def test_any_pytree_is_carried_exactly():
    def pytree(n):
        return {
            "count": 2**30 + n,
            "flags": (np.array([n > 0, True]), None),
            "half": np.full((2, 1), n + 0.1, np.float16),
            "key": jax.random.key(n),
            "level": [n + 0.3],
        }

    layout = MemoryLayout(pytree(0))
    vectors = [np.zeros(layout.size, np.float32), layout.pack(pytree(1))]
    for n, vector in enumerate(vectors):
        expected = jax.tree.map(jnp.asarray, pytree(n))
        assert jax.tree.all(
            jax.tree.map(lambda a, b: (a == b).all(), layout.unpack(vector), expected)
        )


@pytest.mark.parametrize(
    ("function", "memory", "message"),
    [
        (lambda seen, memory: seen[:3], 0.0, r"should return \(action, memory\)"),
        (lambda seen, memory: (seen[:3], seen), 0.0, "same structure, shapes and types"),
        (lambda seen, memory: (seen[:3], memory + 0.5), 0, "same structure, shapes and types"),
        (lambda seen, memory: (seen[:3], memory), "none", "pytree of arrays"),
        (lambda seen, memory: (seen[:3], memory), None, "needs `memory=`"),
    ],
)
def test_a_function_whose_memory_does_not_fit_is_refused(function, memory, message):
    with pytest.raises(InputError, match=message):
        function_policy(function, None, 11, memory=memory)


def test_a_checkpoint_takes_no_memory():
    with pytest.raises(InputError, match="`memory` is for a JAX function"):
        rbench_jax.evaluate(MEMORY / "recurrent/shared.zip", task="hopper", memory=np.zeros(8))


def smoothed(kernel, seen, memory):
    """Its first memory is not zero, and it counts its steps."""
    level = 0.8 * memory["level"] + 0.2 * seen @ kernel
    return level / (1 + memory["steps"] % 3), {"level": level, "steps": memory["steps"] + 1}


FIRST = {"level": np.full(3, 0.5), "steps": 1}


@pytest.mark.slow
def test_every_episode_starts_from_the_first_memory():
    """There are more episodes than lanes, so the last is played in a lane that was used before."""
    kernel = write_stacked_npz(11)
    grid = grid_of({"nominal": []}, episodes=300)
    result = rbench_jax.evaluate(
        smoothed, kernel, memory=FIRST, task="hopper", grid=grid, horizon=15, engine="mujoco"
    )
    for episode in (0, 299):
        memory = dict(FIRST)

        def act(seen, memory=memory):
            action, after = smoothed(kernel, seen, memory)
            memory.update(after)
            return action

        expected = sum(Loop("Hopper-v5", act).rewards([], 10000 + episode, 15))
        assert result["nominal"]["returns"][episode] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_a_stack_holds_what_the_policy_saw_and_is_replayed():
    kernel = write_stacked_npz()
    noise = [shift("observation/gauss", sigma=0.1)]
    result = rbench_jax.evaluate(
        "a.npz",
        task="hopper",
        grid=grid_of({"nominal": [], "noise": noise}),
        horizon=15,
        engine="mujoco",
        frame_stack=3,
        frame_padding="repeat",
        out="out",
    )
    frames = []

    def act(seen):
        frames[:] = [*frames[1:], seen] if frames else [seen] * 3
        return np.concatenate(frames) @ kernel

    expected = sum(Loop("Hopper-v5", act).rewards(noise, 10001, 15))
    assert result["noise"]["returns"][1] == pytest.approx(expected, rel=1e-4)
    assert "as recorded" in next(replay(result.path, "noise", "1", None, video=False)).text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zoo/model.zip", "recurrent/shared.zip", "onnx/gru.onnx"])
def test_gradients_flow_through_the_memory(name):
    """The second action depends on the first observation through the memory alone."""
    policy = load_policy(MEMORY / name)

    @jax.jit
    def second_action(size):
        return actions_of(policy, jnp.stack([size * OBSERVATIONS[0], OBSERVATIONS[1]]))[1].sum()

    difference = float(second_action(1.01) - second_action(0.99)) / 0.02
    assert abs(difference) > 1e-3
    assert float(jax.grad(second_action)(1.0)) == pytest.approx(difference, rel=0.02)
