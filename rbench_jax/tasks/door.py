"""Gymnasium-Robotics' Adroit hand unlatches and opens a door."""

import gymnasium
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from rbench_jax.physics.engine import Physics
from rbench_jax.shifts.selection import names_of
from rbench_jax.spec import Box
from rbench_jax.tasks.robotics import RoboticsTask
from rbench_jax.tasks.task import Arguments, StepResult

# Entries of qpos. The first, the arm's slide, is not observed.
_HAND = slice(1, 28)
_HINGE = 28
_LATCH = 29
_WIDE_OPEN = 1.57
_OPEN = 1.35


class Door(RoboticsTask):
    """The reward is that of Gymnasium-Robotics 1.4.2, whichever release is installed."""

    is_gymnasiums = False
    end_effector = "palm"
    reads = ("site_xpos",)
    sites = ("S_grasp", "S_handle")
    drawn_fields = ("body_pos",)
    seen_from_above = True
    ends_early = False
    gears_servos = True

    def __init__(
        self, env_id: str, env: gymnasium.Env, keys: tuple[str, ...] | None = None
    ) -> None:
        model = env.unwrapped.model
        # Nothing reads the model's 65 sensors.
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        self.action_names = tuple(names_of(model, "actuator"))
        super().__init__(env_id, env, keys)
        self.arguments = {"sparse": np.asarray(self.env.sparse_reward, float)}

    def control(self, state: Physics, action: Array) -> Array:
        ranges = Box(*self.model.actuator_ctrlrange.T)
        return ranges.centre + jnp.clip(action, -1, 1) * ranges.radius

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        palm = self.site_position(state, "S_grasp")
        handle = self.site_position(state, "S_handle")
        hinge = state.qpos[_HINGE]
        is_ajar = jnp.where(hinge > 1, 1, -1)
        return jnp.hstack(
            [state.qpos[_HAND], state.qpos[_LATCH], hinge, palm, handle, palm - handle, is_ajar]
        )

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        hinge = after.qpos[_HINGE]
        is_open = hinge >= _OPEN
        to_handle = jnp.linalg.norm(
            self.site_position(after, "S_grasp") - self.site_position(after, "S_handle")
        )
        is_sparse = arguments["sparse"] > 0
        dense = {
            "reward_near": 0.1 * to_handle,  # added, though that rewards keeping away
            "reward_hinge": -0.1 * (hinge - _WIDE_OPEN) ** 2,
            "reward_speed": -1e-5 * after.qvel @ after.qvel,
        }
        bonus = 2.0 * (hinge > 0.2) + 8.0 * (hinge > 1) + 10.0 * (hinge > _OPEN)
        terms = {name: jnp.where(is_sparse, 0, term) for name, term in dense.items()}
        terms["reward_goal"] = jnp.where(is_sparse, jnp.where(is_open, 10, -0.1), bonus)
        return StepResult(
            terms, goals={"open": is_open}, statistics={"object_to_tcp_dist": to_handle}
        )
