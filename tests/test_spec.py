"""Shifts and policies on an environment that has no MuJoCo model."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import shift

from rbench_jax.errors import InputError
from rbench_jax.policies.networks import Dense
from rbench_jax.policies.policy import perceptron
from rbench_jax.shifts.modes import MODES, bind_shifts, parse_shifts
from rbench_jax.shifts.pipeline import Inputs, Pipeline
from rbench_jax.spec import Box, Discrete, Spec

LANDER = Spec("Lander-v0", (8,), Box(-np.ones(2), np.ones(2)), step_length=0.02)
BUTTONS = replace(LANDER, action_space=Discrete(4))
CAMERA = replace(LANDER, observation_shape=(4, 4, 3))

GRAVITY = {"param": "gravity"}
#: The least that a mode must be given.
REQUIRED = {
    **{f"dynamics/{mode}": GRAVITY for mode in ("scale", "gauss", "uniform", "loguniform")},
    **{f"{target}/shift": {"shift": 1} for target in ("observation", "action", "reward", "cost")},
    **{f"observation/{mode}": {"index": 0} for mode in ("drop", "stuck")},
    **{f"action/{mode}": {"index": 0} for mode in ("drop", "stuck")},
    "dynamics/set": GRAVITY | {"value": 1},
    "dynamics/translate": GRAVITY | {"offset": 1},
    "dynamics/sequence": {"values": [[1, 0, 0]]},
    "observation/sequence": {"values": [[1] * 8]},
    "action/sequence": {"values": [[1, 1]]},
    "transition/gauss": {"sigma": 0.1},
    "latency/interp": {"high": 0.03},
}
NAMES = [f"{target}/{mode}" for target in MODES for mode in MODES[target]]
ON_THE_MODEL = [name for name in NAMES if name.startswith(("dynamics/", "transition/"))]
ON_THE_MODEL.append("latency/substep")


def bound(spec, name, **params):
    written = shift(name) | {"params": REQUIRED.get(name, {}) | params}
    return bind_shifts(parse_shifts([written]), spec)[0]


def played(effect, signals, dt=0.02):
    """What one lane's stage makes of a signal at each step, with every draw at zero."""
    pipeline = Pipeline.covering([[effect]])
    ((values,),) = pipeline.values([pipeline.place([effect])])
    episode_draws, step_draws = (jnp.zeros((1, size)) for size in pipeline.draw_sizes)
    memory = pipeline.blank_memory(1, np.float32)
    for t, signal in enumerate(jnp.array(signals, float)):
        inputs = Inputs(
            values=[{name: jnp.asarray(value[None]) for name, value in values.items()}],
            episode_draws=episode_draws,
            step_draws=step_draws,
            t=jnp.full(1, float(t)),
            dt=jnp.full(1, dt),
            last=jnp.zeros(1, bool),
            running=jnp.ones(1, bool),
        )
        yield pipeline.run(effect.stage.signal, signal[None], inputs, memory)[0].tolist()


@pytest.mark.parametrize("name", ON_THE_MODEL)
def test_a_mode_that_needs_a_model_is_refused_by_name(name):
    target, mode = name.split("/")
    message = f"shift 1: the {target} mode '{mode}' needs a MuJoCo model, and Lander-v0 has none"
    with pytest.raises(InputError, match=message):
        bound(LANDER, name)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ON_THE_MODEL])
def test_every_other_mode_binds_without_a_model(name):
    assert bound(replace(LANDER, has_goal=True), name).stage.signal in (
        "observation",
        "action",
        "reward",
        "cost",
    )


@pytest.mark.parametrize("mode", MODES["action"])
def test_discrete_actions_take_no_action_shift(mode):
    with pytest.raises(InputError, match=f"'{mode}' needs continuous actions, but Lander-v0"):
        bound(BUTTONS, f"action/{mode}")


def test_a_goal_and_a_plane_are_needed_however_the_mode_is_spelt():
    solid = replace(LANDER, action_space=Box(-np.ones(3), np.ones(3)))
    for kind, lack in [("oppose_goal", "a task with a goal"), ("rotate", "a 2-D action")]:
        with pytest.raises(InputError, match=f"'{kind}' needs {lack}"):
            bound(solid, f"action/{kind}")
        with pytest.raises(InputError, match=f"'adversarial' needs {lack}"):
            bound(solid, "action/adversarial", kind=kind)


@pytest.mark.slow
def test_stages_run_without_a_model():
    offset = bound(LANDER, "action/shift", shift=[0.25, 5])
    assert list(played(offset, [[0.5, 0]])) == [[0.75, 1]]
    late = bound(BUTTONS, "latency/fixed", steps=2)
    assert list(played(late, [[3], [0], [1], [2]])) == [[3], [3], [3], [0]]


@pytest.mark.parametrize(("step_length", "delay"), [(0.02, 0.01), (None, 0.5)])
def test_a_delay_is_in_seconds_or_else_in_steps(step_length, delay):
    spec = replace(LANDER, observation_shape=(1,), step_length=step_length)
    effect = bound(spec, "latency/interp", low=delay, high=delay)
    np.testing.assert_allclose(list(played(effect, [[0], [2], [6]], spec.dt)), [[0], [1], [4]])
    assert bool(effect.caveat) == (step_length is None)


def test_noise_covers_every_number_of_an_image():
    assert bound(CAMERA, "observation/gauss").stage.step_draw.size == 48


def test_a_policy_binds_to_a_spec_that_it_fits():
    layers = [Dense(np.ones((8, 2)), np.zeros(2))]
    policy = perceptron("test", layers, "relu", squash=True, scale="box")
    weights = policy.bind(replace(LANDER, action_space=Box(np.zeros(2), np.full(2, 4))), np.float32)
    assert weights.scale.tolist() == weights.offset.tolist() == [2, 2]
    for spec, message in [
        (BUTTONS, "needs continuous actions"),
        (CAMERA, r"needs a vector observation, but Lander-v0 observes the shape \(4, 4, 3\)"),
        (replace(LANDER, observation_shape=(5,)), "but Lander-v0 has 5 and 2"),
    ]:
        with pytest.raises(InputError, match=message):
            policy.bind(spec, np.float32)


def test_a_discrete_policy_of_images_takes_the_largest_logit():
    layers = [Dense(np.eye(32, 4), np.zeros(4))]
    policy = replace(
        perceptron("test", layers, "relu", False, discrete=True), input_shape=(2, 4, 4)
    )
    stacked = replace(CAMERA, action_space=Discrete(4, start=-1), frames=2, gray=True)
    weights = policy.bind(stacked, np.float32)
    logits, _ = policy.architecture.actor(weights, np.eye(32)[3], np.zeros(0), 1.0, None)
    assert policy.architecture.bounded(weights, logits).tolist() == [2]
    assert np.isnan(policy.architecture.bounded(weights, logits.at[0].set(np.nan))).all()
    for spec, message in [
        (replace(stacked, gray=False), r"but Lander-v0 gives \(6, 4, 4\)"),
        (replace(stacked, action_space=Discrete(5)), "chooses one of 4 actions"),
    ]:
        with pytest.raises(InputError, match=message):
            policy.bind(spec, np.float32)


WITHOUT_A_SIMULATOR = """
import importlib, pkgutil, sys
import rbench_jax.policies, rbench_jax.shifts.pipeline
from rbench_jax.shifts.modes import bind_shifts, parse_shifts
from rbench_jax.spec import Discrete, Spec

for module in pkgutil.walk_packages(rbench_jax.policies.__path__, "rbench_jax.policies."):
    importlib.import_module(module.name)
shifts = [
    {"target": "observation", "mode": "drop", "params": {"index": 0}},
    {"target": "latency", "mode": "interp", "params": {"high": 1}},
    {"target": "dynamics", "mode": "scale", "params": {"param": "gravity"}},
]
try:
    bind_shifts(parse_shifts(shifts), Spec("Lander-v0", (8,), Discrete(4)))
except rbench_jax.InputError as error:
    print(error.places)
print({"mujoco", "gymnasium", "rbench_jax.tasks"} & sys.modules.keys())
"""


@pytest.mark.slow
def test_policies_and_shifts_import_no_simulator():
    printed = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_A_SIMULATOR], cwd=Path(__file__).parent.parent, text=True
    )
    assert printed.splitlines() == ["('shift 3',)", "set()"]
