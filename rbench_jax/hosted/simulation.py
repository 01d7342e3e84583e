"""One Gymnasium environment, reset and stepped in terms of flat arrays."""

from typing import NamedTuple

import gymnasium
import numpy as np

#: Arrays by name: the model's fields, and whatever else shifts can change.
Fields = dict[str, np.ndarray]
Readings = dict[str, np.ndarray | float]


class Start(NamedTuple):
    """How an episode begins."""

    seed: int
    #: The edits that the episode before it leaves in place, where that matters.
    lasting: Fields
    #: The model's fields to read once the reset is over.
    read: tuple[str, ...] = ()
    options: dict[str, object] | None = None


class Simulation:
    """Of an environment whose physics is out of reach. Subclasses reach MuJoCo and Box2D."""

    #: The physics steps in a control step, if shifts can change that.
    frame_skip: int | None = None

    def __init__(self, env: gymnasium.Env) -> None:
        self.env = env
        self.info: dict[str, object] = {}
        self._observation_space = env.observation_space
        self._observation_size = gymnasium.spaces.flatdim(env.observation_space)
        self._is_box = isinstance(env.observation_space, gymnasium.spaces.Box)

    def nominal(self) -> Fields:
        """Of every field of a Box2D world that shifts can edit. This may reset the environment."""
        return {}

    def reset(self, start: Start) -> Readings:
        """Start an episode."""
        observation, self.info = self.env.reset(seed=start.seed, options=start.options)
        return {"observation": self._flat(observation)}

    def settle(self, changes: Fields) -> Readings:
        """Make the edits that follow a reset, and give what the policy is then to see."""
        raise NotImplementedError

    def step(self, action: object, changes: Fields) -> Readings:
        """Make the changes, and take a step. Success is NaN if the step does not speak of it."""
        observation, reward, terminated, truncated, self.info = self.env.step(action)
        success = self.info.get("success", self.info.get("is_success"))
        return {
            "observation": self._flat(observation),
            "reward": float(reward.item() if isinstance(reward, np.ndarray) else reward),
            "terminated": bool(terminated),
            "truncated": bool(truncated),
            "success": np.nan if success is None else bool(success),
        }

    def _flat(self, observation: object) -> np.ndarray:
        if self._is_box:  # as `flatten` would, in a fraction of the time
            flat = np.array(observation, self._observation_space.dtype).ravel()
        else:
            flat = gymnasium.spaces.flatten(self._observation_space, observation)
        if flat.size != self._observation_size:
            raise ValueError(
                f"the observation has {flat.size} numbers, "
                f"but the observation space has {self._observation_size}"
            )
        return flat


def _is_a(value: object, name: str) -> bool:
    """By the name of its class, since importing a simulator takes time."""
    return any(base.__name__ == name for base in type(value).__mro__)


def simulation_of(env: gymnasium.Env) -> Simulation:
    """The one that reaches the environment's physics, if any does."""
    core = env.unwrapped
    # A maze, for one, keeps its model in another environment.
    for holder in (core, *vars(core).values()):
        attributes = getattr(holder, "__dict__", {})
        if _is_a(attributes.get("model"), "MjModel") and _is_a(attributes.get("data"), "MjData"):
            from rbench_jax.hosted.on_mujoco import MujocoSimulation

            return MujocoSimulation(env, holder)
    if _is_a(getattr(core, "world", None), "b2World"):
        from rbench_jax.hosted.on_box2d import box2d_simulation

        return box2d_simulation(env)
    return Simulation(env)
