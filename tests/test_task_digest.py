"""A custom task keeps its digest only while it provably computes the same thing."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbench_jax
from rbench_jax.tasks.registry import make_task

SLIDER = """<mujoco><worldbody><body><joint name="x" type="slide"/><geom size=".05"/></body>
</worldbody><actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>"""


def task_with(helper=jnp.sum, rare_start=0.0):
    Path("slider.xml").write_text(SLIDER)

    @rbench_jax.register_task("Slider-v0")
    class Slider(rbench_jax.CustomTask):
        xml_file = "slider.xml"
        max_episode_steps = 10

        def observation(self, state):
            return state.qpos

        def reward(self, state, action):
            return helper(state.qpos[0])

        def start_state(self, qpos, qvel, random):
            return qpos + (rare_start if random.random() < 0.1 else 0), qvel

    return make_task("Slider-v0", {})


def jitted(array, name="helper"):
    def helper(x):
        return jnp.sum(x * array)

    helper.__name__ = name
    return jax.jit(helper)


@pytest.mark.parametrize("as_array", [np.asarray, jnp.asarray])
def test_an_array_inside_a_jitted_helper_counts_and_the_helpers_name_does_not(as_array):
    weights = np.arange(2000, dtype=np.float32)
    edited = np.where(weights == 1000, 0, weights)
    first = task_with(jitted(as_array(weights))).model_digest
    assert task_with(jitted(as_array(weights), "renamed")).model_digest == first
    assert task_with(jitted(as_array(edited))).model_digest != first


def test_a_task_with_a_callback_equals_no_other():
    def helper(x):
        return jax.pure_callback(np.negative, x, x, vmap_method="sequential")

    first = task_with(helper)
    again = make_task("Slider-v0", {})
    assert first != again
    assert first.model_digest != again.model_digest


def test_a_change_to_rare_starts_counts():
    assert task_with(rare_start=1.0).model_digest != task_with(rare_start=2.0).model_digest
