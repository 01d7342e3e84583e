"""Hopper, Walker2d and HalfCheetah: run along x, at a cost for effort."""

from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from rbench_jax.physics.engine import Physics
from rbench_jax.tasks.task import Arguments, Task, Verdict, margin


def _same_all_along_x(model: mujoco.MjModel) -> bool:
    scenery = (model.body_rootid[model.geom_bodyid] != 1) & ((model.geom_contype | model.geom_conaffinity) != 0)
    level = (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & ~model.geom_quat[:, 1:3].any(axis=1)
    slides = (
        model.jnt_type[0] == mujoco.mjtJoint.mjJNT_SLIDE and model.jnt_axis[0, 2] == 0 and model.body_quat[1, 0] == 1
    )
    tied = (
        model.jnt_limited[0] or model.jnt_stiffness[0] or model.neq or model.ntendon or (model.jnt_actuatorid[0] >= 0)
    )
    return bool(slides and not tied and level[scenery].all())


class HalfCheetah(Task):
    end_effector = "ffoot"
    velocity_limit = np.inf
    argument_names: tuple[str, ...] = ("forward_reward_weight", "ctrl_cost_weight")

    def __init__(self, env_id: str, env: Any) -> None:
        super().__init__(env_id, env)
        self.travelling = (0,) if _same_all_along_x(self.model) else ()

    @property
    def arguments(self) -> Arguments:
        return {name: np.asarray(getattr(self.env, f"_{name}"), float) for name in self.argument_names}

    def observe(self, state: Physics) -> Array:
        skipped = self.model.nq + self.model.nv - self.observation_size
        return jnp.concatenate([state.qpos[skipped:], jnp.clip(state.qvel, -self.velocity_limit, self.velocity_limit)])

    def judge(self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array) -> Verdict:
        terms = {
            "reward_forward": arguments["forward_reward_weight"] * (after.qpos[0] - before.qpos[0]) / dt,
            "reward_ctrl": -arguments["ctrl_cost_weight"] * jnp.sum(action**2),
        }
        health = self.health(arguments, after)
        if not health:
            return Verdict(terms, health, jnp.zeros((), bool))
        healthy = jnp.all(jnp.stack(list(health.values())) > 0)
        terms["reward_survive"] = jnp.where(healthy, arguments["healthy_reward"], 0)
        return Verdict(terms, health, ~healthy & (arguments["terminate_when_unhealthy"] > 0))

    def health(self, arguments: Arguments, state: Physics) -> dict[str, Array]:
        return {}


class Walker2d(HalfCheetah):
    end_effector = "foot"
    velocity_limit = 10.0
    argument_names = (
        *HalfCheetah.argument_names,
        "healthy_reward",
        "terminate_when_unhealthy",
        "healthy_z_range",
        "healthy_angle_range",
    )

    def health(self, arguments: Arguments, state: Physics) -> dict[str, Array]:
        return {
            "height": margin(state.qpos[1], arguments["healthy_z_range"]),
            "pitch": margin(state.qpos[2], arguments["healthy_angle_range"]),
        }


class Hopper(Walker2d):
    argument_names = (*Walker2d.argument_names, "healthy_state_range")

    def health(self, arguments: Arguments, state: Physics) -> dict[str, Array]:
        rest = jnp.concatenate([state.qpos[2:], state.qvel])
        return super().health(arguments, state) | {"state_range": margin(rest, arguments["healthy_state_range"])}
