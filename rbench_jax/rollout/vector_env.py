"""The functional environment as a Gymnasium `VectorEnv`."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.rollout.environment import choose_lanes
from rbench_jax.rollout.functional import EnvState, ShiftedEnv

Info = dict[str, Any]


class CompiledVectorEnv(VectorEnv):
    """One compiled call steps all the environments. Arrays go in and come out as NumPy's."""

    def __init__(
        self, env: ShiftedEnv, num_envs: int, seed: int | None, autoreset_mode: AutoresetMode
    ) -> None:
        if num_envs < 1 or autoreset_mode == AutoresetMode.DISABLED:
            raise InputError("`num_envs` should be at least 1, and resets cannot be disabled")
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": autoreset_mode, "render_modes": []}
        shape = (env.observation_size,)
        self.single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.single_action_space = gymnasium.spaces.Box(env.action_low, env.action_high)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        super().reset(seed=seed)
        self._env = env
        self._start = jax.jit(self._started)
        self._step = jax.jit(env.step)
        self._restart = jax.jit(self._restarted)
        self._state: EnvState | None = None
        self._ended = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._state = state = self._start(self._next_seed())
        self._ended[:] = False
        return np.array(state.observation, np.float32), {}

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        """A step that diverges truncates the episode, pays nothing and sets `info["diverged"]`."""
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        before = self._state
        state = self._step(before, np.asarray(actions, np.float32))
        if self._ended.any():
            state = self._restart(state, self._ended, self._next_seed())
        diverged = np.array(state.diverged)
        terminated = np.asarray(state.terminated) & ~diverged
        truncated = np.asarray(state.truncated) | diverged
        reward = np.where(diverged, 0, np.asarray(state.reward, float))
        observation = np.where(diverged[:, None], before.observation, state.observation)
        info: Info = {name: np.array(values) for name, values in state.info.items()}
        info["diverged"] = diverged
        info |= {f"_{name}": ~self._ended for name in info}
        ended = terminated | truncated
        if self.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP:
            self._ended = ended
        elif ended.any():
            last = {"final_obs": observation.astype(np.float32), "final_info": dict(info)}
            info |= last | {f"_{name}": ended for name in last}
            state = self._restart(state, ended, self._next_seed())
            observation = np.asarray(state.observation)
        self._state = state
        return observation.astype(np.float32), reward, terminated, truncated, info

    def _next_seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)

    def _started(self, seed: Array) -> EnvState:
        return self._env.reset(jax.random.split(jax.random.key(seed), self.num_envs))

    def _restarted(self, state: EnvState, lanes: Array, seed: Array) -> EnvState:
        return choose_lanes(lanes, self._started(seed), state)
