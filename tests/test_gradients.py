"""Derivatives through the physics, against central differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium_loop import Loop, NumpyPolicy
from helpers import ENV_IDS, grid_of, scale, shift
from jax.flatten_util import ravel_pytree

import rbench_jax
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import task_of

pytestmark = pytest.mark.slow

STEPS = 4
WINDOWS = 64


def shifts_for(task):
    actions = task_of(load_card(task)).action_size
    return [
        scale("gravity", 1.05),
        scale("body_mass", 1.1, index="all"),
        shift("dynamics/sequence", values=[[0, 0, 0]] * STEPS),
        # Not zero, which would put a saturated action exactly on the kink of its clip.
        shift("action/sequence", values=[[0.01] * actions] * STEPS),
        shift("observation/gauss", sigma=0.01),
    ]


@pytest.mark.parametrize("task", ENV_IDS)
def test_both_modes_match_central_differences_in_float64(task, npz):
    with jax.enable_x64():
        rng = np.random.default_rng(0)
        loop = Loop(ENV_IDS[task], NumpyPolicy(npz(task)))
        starts = np.array([loop.env.state_vector() for _ in loop.steps([], 0, 3 * WINDOWS)])[::3]
        rollout = rbench_jax.differentiable_rollout(
            task=task, shifts=shifts_for(task), steps=STEPS, episodes=WINDOWS
        )
        flat, unravel = ravel_pytree(rollout.inputs._replace(start=starts))
        direction = rng.normal(size=flat.shape)
        nudge = 1e-7
        forward = rbench_jax.jit(
            lambda at: jax.jvp(lambda x: rollout(unravel(x)), (at,), (direction,))
        )
        above, _ = forward(flat + nudge * direction)
        below, _ = forward(flat - nudge * direction)
        central = (above - below) / (2 * nudge)
        backward = rbench_jax.jit(jax.grad(lambda x, window: rollout(unravel(x))[window]))
        reverse = np.array([backward(flat, window) @ direction for window in range(WINDOWS)])
        for derivative in (forward(flat)[1], reverse):
            assert np.isclose(derivative, central, rtol=1e-3, atol=0).mean() >= 0.95


def test_float32_gradients_are_finite_in_flight_at_touchdown_at_limits_and_at_zero_action():
    shifts = [shift("dynamics/set", param="gravity", index="x", value=0), shift("action/oppose")]
    rollout = rbench_jax.differentiable_rollout(
        lambda gain, seen: gain * seen[:3],
        jnp.zeros(()),
        task="hopper",
        shifts=shifts,
        steps=30,
        episodes=3,
    )
    # At rest, capsules are parallel and two joints are on their limits. The second episode flies,
    # and the third lies past the limits.
    starts = np.tile([0, 1.25, *[0] * 10], (3, 1)).astype(np.float32)
    starts[1, 1] = 3
    starts[2, 3:6] = 0.05, 0.05, -0.8
    gradient = jax.jit(jax.grad(lambda inputs: rollout(inputs).sum()))(
        rollout.inputs._replace(start=starts)
    )
    assert np.isfinite(ravel_pytree(gradient)[0]).all()
    # In flight, a pull of g along x adds g t to each step's reward. Its value of zero must not have
    # folded away.
    assert gradient.shifts[0]["value"][1] == pytest.approx(0.008 * 30**2 / 2, rel=1e-3)


def test_its_returns_are_the_evaluators():
    shifts = [
        shift("action/gauss"),
        shift("latency/fixed", steps=2),
        scale("actuator_gear", 0.9, index="all"),
    ]
    rollout = rbench_jax.differentiable_rollout(
        task="hopper", shifts=shifts, steps=40, window=8, episodes=3
    )
    scored = rbench_jax.evaluate(
        task="hopper", grid=grid_of({"c": shifts}), horizon=40, engine="mujoco"
    )
    np.testing.assert_allclose(
        rbench_jax.jit(rollout)(rollout.inputs), scored["c"]["returns"], rtol=2e-4
    )
    with pytest.raises(rbench_jax.InputError, match="cannot be differentiated"):
        rbench_jax.differentiable_rollout(shifts=[shift("latency/substep")], steps=5)
