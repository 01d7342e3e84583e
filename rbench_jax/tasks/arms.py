"""Arms that reach for a target, or push an object to one."""

import inspect
import tempfile
from importlib import resources
from pathlib import Path

import gymnasium
import jax.numpy as jnp
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.physics.engine import Physics
from rbench_jax.tasks.task import Arguments, StepResult, Task


class _Arm(Task):
    reads = ("xpos",)
    seen_from_above = True
    ends_early = False

    def distance(self, state: Physics, one: str, other: str) -> Array:
        return jnp.linalg.norm(self.position(state, one) - self.position(state, other))


class Reacher(_Arm):
    """A two-link arm in the plane brings its fingertip to a target."""

    end_effector = "fingertip"
    argument_names = ("reward_dist_weight", "reward_control_weight")

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        angles = state.qpos[:2]
        miss = self.position(state, "fingertip") - self.position(state, "target")
        return jnp.concatenate(
            [jnp.cos(angles), jnp.sin(angles), state.qpos[2:], state.qvel[:2], miss[:2]]
        )

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        miss = self.distance(after, "fingertip", "target")
        terms = {
            "reward_dist": -arguments["reward_dist_weight"] * miss,
            "reward_ctrl": -arguments["reward_control_weight"] * action @ action,
        }
        return StepResult(terms, statistics={"object_to_tcp_dist": miss})


class Pusher(_Arm):
    """A seven-joint arm pushes an object to a goal on a table."""

    end_effector = "tips_arm"
    argument_names = (*Reacher.argument_names, "reward_near_weight")

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        return jnp.concatenate(
            [
                state.qpos[:7],
                state.qvel[:7],
                *(self.position(state, body) for body in ("tips_arm", "object", "goal")),
            ]
        )

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        to_goal = self.distance(after, "object", "goal")
        to_tips = self.distance(after, "object", "tips_arm")
        terms = {
            "reward_dist": -arguments["reward_dist_weight"] * to_goal,
            "reward_near": -arguments["reward_near_weight"] * to_tips,
            "reward_ctrl": -arguments["reward_control_weight"] * action @ action,
        }
        return StepResult(
            terms, statistics={"object_to_goal_dist": to_goal, "object_to_tcp_dist": to_tips}
        )


class DensePusher(Pusher):
    """RobustRLlib's Pusher-v5s: the object has a density of 300 in place of 0.01."""

    is_gymnasiums = False

    @classmethod
    def constructor(cls, env_id: str) -> inspect.Signature:
        return super().constructor("Pusher-v5")

    @classmethod
    def make_env(cls, env_id: str, arguments: dict[str, object]) -> gymnasium.Env:
        # RobustRLlib's card names its own copy of this same model.
        if arguments.get("xml_file", "pusher_r.xml") != "pusher_r.xml":
            return super().make_env("Pusher-v5", arguments)
        assets = resources.files("gymnasium.envs.mujoco") / "assets"
        stock = (assets / "pusher_v5.xml").read_text()
        if stock.count('density="0.01"') != 1:
            raise InputError(
                "this Gymnasium's Pusher model is not the one that Pusher-v5s is defined on. "
                "Install gymnasium 1.4"
            )
        with tempfile.TemporaryDirectory() as folder:
            dense = Path(folder, "pusher.xml")
            dense.write_text(stock.replace('density="0.01"', 'density="300"'))
            return super().make_env("Pusher-v5", arguments | {"xml_file": str(dense)})
