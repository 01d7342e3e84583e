"""The small interface for a task of your own."""

import inspect
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.envs.registration import EnvSpec
from jax import Array

from rbench_jax.errors import InputError, unknown
from rbench_jax.physics.engine import Physics
from rbench_jax.tasks.task import Arguments, Task, Verdict, all_hold


class CustomTask(Task):
    """Define `observation` and `reward`, and optionally `health` and `goals`: JAX functions of one state.

    A state has `qpos` and `qvel`, and `self.position(state, body)` gives a body's place in the world.
    """

    xml_file: ClassVar[str | Path]
    steps_per_action: ClassVar[int] = 5
    max_episode_steps: ClassVar[int] = 1000
    reads: tuple[str, ...] = ("xpos", "xmat")

    @abstractmethod
    def observation(self, state: Physics) -> Array: ...

    @abstractmethod
    def reward(self, state: Physics, action: Array) -> Array: ...

    def health(self, state: Physics) -> dict[str, Array]:
        """Named predicates. The episode ends as a fall when one of them fails."""
        return {}

    def goals(self, state: Physics) -> dict[str, Array]:
        """Named predicates. The episode is a success if they ever all hold at once."""
        return {}

    @staticmethod
    def start_state(qpos: np.ndarray, qvel: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """From the model's rest state to an episode's first. By default, velocities get noise of ±0.01."""
        return qpos, qvel + random.uniform(-0.01, 0.01, len(qvel))

    @classmethod
    def constructor(cls, env_id: str) -> inspect.Signature:
        defaults = {"xml_file": str(Path(cls.xml_file).resolve()), "frame_skip": cls.steps_per_action}
        return inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
        )

    @classmethod
    def make_env(cls, env_id: str, arguments: dict[str, Any]) -> Any:
        given = {name: own.default for name, own in cls.constructor(env_id).parameters.items()} | arguments
        env = _Starts(cls.start_state, given["xml_file"], given["frame_skip"])
        env.spec = EnvSpec("Custom-v0", max_episode_steps=cls.max_episode_steps)
        return env

    def __init__(self, env_id: str, env: Any, keys: tuple[str, ...] | None = None) -> None:
        self.model, data = env.model, env.data
        bodies = [self.model.body(number).name for number in range(self.model.nbody)]
        for name in set(self.bystanders) - set(bodies):
            raise InputError(unknown("bystander", name, bodies))
        if not self.model.actuator_ctrllimited.all():
            raise InputError("every actuator needs a ctrlrange, which is the action box")
        sample = Physics(data.qpos, data.qvel, data.qvel, {name: getattr(data, name) for name in self.reads})
        env.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, jax.eval_shape(self.observation, sample).shape)
        super().__init__(env_id, env, keys)

    def observe(self, arguments: Arguments, state: Physics) -> Array:
        return self.observation(state)

    def judge(self, arguments: Arguments, before: Physics, after: Physics, action: Array, dt: Array) -> Verdict:
        health = self.health(after)
        return Verdict(
            {"reward_task": jnp.asarray(self.reward(after, action), dt.dtype)},
            health,
            ~all_hold(health),
            self.goals(after),
        )


class _Starts(MujocoEnv):
    """Only resets: the engines do the stepping."""

    def __init__(self, start_state: Any, xml_file: str, frame_skip: int) -> None:
        self._start_state = start_state
        self.metadata: dict[str, Any] = {"render_modes": []}
        super().__init__(xml_file, frame_skip, None)

    def reset_model(self) -> np.ndarray:
        self.set_state(*self._start_state(self.init_qpos.copy(), self.init_qvel.copy(), self.np_random))
        return self.state_vector()
