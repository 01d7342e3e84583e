"""Gymnasium-Robotics' Fetch arm brings its gripper to a point, led by a mocap body."""

import inspect
from dataclasses import replace

import gymnasium
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.physics.engine import MOCAP, Params, Physics
from rbench_jax.physics.named_readings import SITE_VELOCITY, UP_TO_DATE
from rbench_jax.tasks.robotics import RoboticsTask, import_robotics
from rbench_jax.tasks.task import Arguments, StepResult

#: The metres that a whole action moves the mocap body.
GAIN = 0.05

#: Added to the mocap body's quaternion at every step.
_TURN = np.array([1.0, 0.0, 1.0, 0.0])
_GRIPPER = "robot0:gripper_link"
_GRIP = "robot0:grip"
_FINGERS = slice(-2, None)
_REACHED = 0.05


def _registered_id(env_id: str) -> str:
    """RobustRLlib's v3 starts as v4 does, and Gymnasium-Robotics no longer has a v3."""
    return env_id.replace("-v3", "-v4")


class FetchReach(RoboticsTask):
    """The fingers are held shut, so the action's fourth entry does nothing."""

    is_gymnasiums = False
    end_effector = _GRIPPER
    reads = ("xpos", "xquat", "site_xpos", "site_xmat", SITE_VELOCITY, *MOCAP, UP_TO_DATE)
    sites = (_GRIP,)
    entries = {"observation": 10, "achieved_goal": 3, "desired_goal": 3}  # noqa: RUF012
    action_names = ("x", "y", "z", "gripper")
    goal_site = "target0"
    ends_early = False

    @classmethod
    def constructor(cls, env_id: str) -> inspect.Signature:
        import_robotics(env_id)
        return super().constructor(_registered_id(env_id))

    @classmethod
    def make_env(cls, env_id: str, arguments: dict[str, object]) -> gymnasium.Env:
        registered = gymnasium.spec(_registered_id(env_id))
        ours = replace(registered, entry_point="rbench_jax.tasks.fetch_env:FetchReachEnv")
        return gymnasium.make(ours, disable_env_checker=True, **arguments)

    def __init__(
        self, env_id: str, env: gymnasium.Env, keys: tuple[str, ...] | None = None
    ) -> None:
        super().__init__(env_id, env, keys)
        self.arguments = {"sparse": np.asarray(self.env.reward_type == "sparse", float)}

    def first_readings(self) -> dict[str, np.ndarray]:
        return super().first_readings() | {"goal": self.env.goal, "dt": np.asarray(self.env.dt)}

    def control(self, state: Physics, action: Array) -> Array:
        return jnp.zeros(self.model.nu)

    def move_mocap(self, params: Params, state: Physics, action: Array) -> Physics:
        gain = params["actuator_gear"][0, 0] if "actuator_gear" in params else GAIN
        place = self.position(state, _GRIPPER) + gain * jnp.clip(action[:3], -1, 1)
        turn = state.readings["xquat"][self.model.body(_GRIPPER).id] + _TURN
        return state._replace(
            readings=state.readings | {"mocap_pos": place[None], "mocap_quat": turn[None]}
        )

    def record_step(self, before: Physics, after: Physics, action: Array, dt: Array) -> Physics:
        return after._replace(
            qpos=after.qpos.at[_FINGERS].set(0), readings=after.readings | {"dt": dt}
        )

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        grip = self.site_position(state, _GRIP)
        linear, _ = self.site_velocity(state, _GRIP)
        velocities = jnp.concatenate([self.site_axes(state, _GRIP) @ linear, state.qvel[_FINGERS]])
        moves = velocities * state.readings["dt"]
        return jnp.concatenate([grip, state.qpos[_FINGERS], moves, grip, state.readings["goal"]])

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        distance = jnp.linalg.norm(self.site_position(after, _GRIP) - after.readings["goal"])
        cost = jnp.where(arguments["sparse"] > 0, distance > _REACHED, distance)
        return StepResult(
            {"reward_dist": -cost},
            goals={"reached": distance < _REACHED},
            statistics={"object_to_goal_dist": distance},
        )
