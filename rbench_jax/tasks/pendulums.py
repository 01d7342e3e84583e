"""Poles on a cart."""

import jax.numpy as jnp
from jax import Array

from rbench_jax.physics.engine import Physics
from rbench_jax.tasks.task import Arguments, Limit, StepResult, Task, margin

_UPRIGHT = (-0.2, 0.2)


class InvertedPendulum(Task):
    """A cart keeps one pole upright."""

    end_effector = "pole"

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        return jnp.concatenate([state.qpos, state.qvel])

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        upright = margin(after.qpos[1], _UPRIGHT)
        return StepResult(
            {"reward_survive": (upright > 0).astype(dt.dtype)},
            health={"angle": upright},
            terminated=upright <= 0,
        )

    def health_limits(self, arguments: Arguments, state: Physics) -> dict[str, Limit]:
        return {"angle": Limit("angle", state.qpos[1], _UPRIGHT)}


class InvertedDoublePendulum(Task):
    """A cart keeps two jointed poles upright."""

    end_effector = "pole2"
    reads = ("site_xpos", "qfrc_constraint")
    argument_names = ("healthy_reward",)

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        bounded = jnp.clip(jnp.append(state.qvel, state.readings["qfrc_constraint"][0]), -10, 10)
        return jnp.concatenate(
            [state.qpos[:1], jnp.sin(state.qpos[1:]), jnp.cos(state.qpos[1:]), bounded]
        )

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        x, _, height = after.readings["site_xpos"][0]
        terms = {
            "reward_survive": jnp.where(height > 1, arguments["healthy_reward"], 0),
            "distance_penalty": -0.01 * x**2 - (height - 2) ** 2,
            "velocity_penalty": -1e-3 * after.qvel[1] ** 2 - 5e-3 * after.qvel[2] ** 2,
        }
        return StepResult(terms, health={"tip_height": height - 1}, terminated=height <= 1)

    def health_limits(self, arguments: Arguments, state: Physics) -> dict[str, Limit]:
        return {"tip_height": Limit("tip height", state.readings["site_xpos"][0, 2], (1, jnp.inf))}
