"""The small interface for a task of your own."""

import inspect
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.envs.registration import EnvSpec
from jax import Array
from mujoco.batch import DATA_FIELDS

from rbench_jax.errors import InputError, unknown
from rbench_jax.physics.engine import Physics
from rbench_jax.shifts.selection import body_number
from rbench_jax.tasks.task import Arguments, StepResult, Task, all_hold, robot_root


class CustomTask(Task):
    """Define `observation` and `reward`, and optionally `health` and `goals`, in JAX.

    Each is a function of one state, which has `qpos` and `qvel`. `self.position(state, body)` gives
    a body's place in the world.
    """

    xml_file: ClassVar[str | Path]
    steps_per_action: ClassVar[int] = 5
    max_episode_steps: ClassVar[int] = 1000

    @abstractmethod
    def observation(self, state: Physics) -> Array:
        """What the policy sees, as a vector."""

    @abstractmethod
    def reward(self, state: Physics, action: Array) -> Array:
        """One number, for the step that `action` took to `state`."""

    def health(self, state: Physics) -> dict[str, Array]:
        """Named predicates. The episode ends as a fall when one of them fails."""
        return {}

    def goals(self, state: Physics) -> dict[str, Array]:
        """Named predicates. The episode is a success if they ever all hold at once."""
        return {}

    def start_state(
        self, qpos: np.ndarray, qvel: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the rest state to an episode's first. By default, the robot's qvel gets ±0.01."""
        on_robot = self.model.body_rootid[self.model.dof_bodyid] == robot_root(self.model)
        return qpos, qvel + on_robot * random.uniform(-0.01, 0.01, len(qvel))

    @classmethod
    def constructor(cls, env_id: str) -> inspect.Signature:
        defaults = {
            "xml_file": str(Path(cls.xml_file).resolve()),
            "frame_skip": cls.steps_per_action,
        }
        return inspect.Signature(
            [
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value)
                for name, value in defaults.items()
            ]
        )

    @classmethod
    def make_env(cls, env_id: str, arguments: dict[str, object]) -> gymnasium.Env:
        given = cls.constructor(env_id).bind(**arguments)
        given.apply_defaults()
        env = _Starts(**given.arguments)
        env.spec = EnvSpec("Custom-v0", max_episode_steps=cls.max_episode_steps)
        return env

    def __init__(
        self, env_id: str, env: gymnasium.Env, keys: tuple[str, ...] | None = None
    ) -> None:
        self.model = env.model
        env.start_state = self.start_state
        reads = (self.reads,) if isinstance(self.reads, str) else self.reads
        self.reads = tuple(dict.fromkeys(["xpos", "xmat", *reads]))
        for name in self.reads:
            if name not in DATA_FIELDS:
                raise InputError(unknown("field of MjData", name, DATA_FIELDS), "reads")
        self.bystanders = (
            (self.bystanders,) if isinstance(self.bystanders, str) else tuple(self.bystanders)
        )
        for name in self.bystanders:
            body_number(self.model, name)
        if not (self.model.nu and self.model.actuator_ctrllimited.all()):
            raise InputError(
                "the model needs actuators, each with a ctrlrange, which is the action box"
            )
        env.observation_space = gymnasium.spaces.Box(
            -np.inf, np.inf, self._checked_shapes(env.data)
        )
        super().__init__(env_id, env, keys)

    def _checked_shapes(self, data: mujoco.MjData) -> tuple[int, ...]:
        """The observation's shape, once everything else is seen to be a single number."""
        readings = {name: getattr(data, name) for name in self.reads}
        state = Physics(qpos=data.qpos, qvel=data.qvel, warm_start=data.qvel, readings=readings)

        def single_numbers(state: Physics, action: Array) -> dict[str, Array]:
            return {"reward": self.reward(state, action), **self.health(state), **self.goals(state)}

        numbers = jax.eval_shape(single_numbers, state, data.ctrl)
        for name, number in numbers.items():
            if number.shape:
                raise InputError(
                    f"{name!r} has shape {number.shape}, but should be one number. "
                    "Reduce it with sum() or all()"
                )
        shape = jax.eval_shape(self.observation, state).shape
        if len(shape) != 1:
            raise InputError(f"the observation has shape {shape}, but should be a vector")
        return shape

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        return self.observation(state)

    def evaluate_step(
        self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array
    ) -> StepResult:
        health = self.health(after)
        return StepResult(
            {"reward_task": jnp.asarray(self.reward(after, action), dt.dtype)},
            health=health,
            terminated=~all_hold(health),
            goals=self.goals(after),
        )


class _Starts(MujocoEnv):
    """Only resets: the engines do the stepping."""

    def __init__(self, xml_file: str, frame_skip: int) -> None:
        self.start_state: Callable[..., tuple[np.ndarray, np.ndarray]]  # set by the task
        self.metadata: dict[str, object] = {"render_modes": []}
        super().__init__(xml_file, frame_skip, None)

    def reset_model(self) -> np.ndarray:
        self.set_state(
            *self.start_state(self.init_qpos.copy(), self.init_qvel.copy(), self.np_random)
        )
        return self.state_vector()
