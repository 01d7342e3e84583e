"""RobustRLlib's DoorCausal: robosuite's Door, with its latch's height tied to the way it faces."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import gymnasium
import mujoco
import numpy as np

# On import it advises a file of private settings, and takes EGL unless told otherwise.
logging.getLogger("robosuite_logs").disabled = True
with patch.dict(os.environ, MUJOCO_GL="glx"):
    from robosuite import load_controller_config
    from robosuite.controllers import base_controller
    from robosuite.environments.manipulation.door import Door
    from robosuite.utils import binding_utils
    from robosuite.utils.placement_samplers import UniformRandomSampler

_TABLE = (-0.3, -0.5, 0.8)
#: The range of the door's angle about z, less the quarter turn that faces the robot.
_TURNS = {"left": (-0.35, -0.3), "right": (0.3, 0.35)}
_HIGH_LATCH = (-0.175, 0, 0.2)
_LOW_LATCH = (-0.175, 0, -0.1)
_OPEN_REWARD = 0.5
#: The gripper's meshes overlap. With these, which MuJoCo 3.2 left off, its fingers fold back.
_LATER_COLLIDERS = mujoco.mjtDisableBit.mjDSBL_NATIVECCD, mujoco.mjtDisableBit.mjDSBL_MULTICCD


def _adapt_robosuite() -> None:
    """Version 1.4.1 compares joint types, and asks for the mass matrix, as MuJoCo 3 allowed."""
    model = binding_utils.MjModel
    model.get_joint_qpos_addr = lambda self, name: self._model.joint(name).qposadr[0]
    model.get_joint_qvel_addr = lambda self, name: self._model.joint(name).dofadr[0]
    # It passes `qM` as the last argument, and MuJoCo now takes the whole data as the second.
    binding_utils.MjData.qM = property(lambda self: self._data)
    base_controller.mujoco = SimpleNamespace(
        mj_fullM=lambda model, matrix, data: mujoco.mj_fullM(model, data, matrix)
    )


@contextmanager
def _globally_seeded(seed: int) -> Iterator[None]:
    """robosuite draws from NumPy's global generator, which is the caller's too."""
    callers = np.random.get_state()
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        np.random.set_state(callers)


class _Placement(UniformRandomSampler):
    """Draws the side that the door faces, and then its place."""

    def sample(self) -> dict[str, object]:
        self.side = np.random.choice(list(_TURNS))
        self.rotation = np.array(_TURNS[self.side]) - np.pi / 2
        return super().sample()


class _CausalDoor(Door):
    def __init__(self, high_side: str) -> None:
        self._high_side = high_side
        placement = _Placement(
            name="door",
            x_range=(0.07, 0.09),
            y_range=(-0.01, 0.01),
            ensure_object_boundary_in_range=False,
            reference_pos=_TABLE,
        )
        super().__init__(
            robots="Kinova3",
            controller_configs=load_controller_config(default_controller="JOINT_VELOCITY"),
            placement_initializer=placement,
            reward_shaping=True,
            use_camera_obs=False,
            has_offscreen_renderer=False,
            ignore_done=True,
            # Building the model anew gives the same episodes, and takes a hundred times as long.
            hard_reset=False,
        )

    def _load_model(self) -> None:
        self.table_offset = _TABLE
        super()._load_model()

    def _initialize_sim(self) -> None:
        super()._initialize_sim()
        self._as_built = self.sim.model.body_pos.copy(), self.sim.model.body_quat.copy()

    def reset(self) -> dict[str, np.ndarray]:
        """The model's derived constants are those of a new one, whatever episode came before."""
        model = self.sim.model._model
        model.body_pos, model.body_quat = self._as_built
        mujoco.mj_setConst(model, self.sim.data._data)
        return super().reset()

    def _reset_internal(self) -> None:
        super()._reset_internal()
        is_high = self.placement_initializer.side == self._high_side
        latch = self.object_body_ids["latch"]
        self.sim.model.body_pos[latch] = _HIGH_LATCH if is_high else _LOW_LATCH

    def reward(self, action: np.ndarray | None = None) -> float:
        return _OPEN_REWARD if self._check_success() else super().reward(action)


class DoorCausal(gymnasium.Env):
    """The latch is high where the door is turned to `high_side`, and otherwise low."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, high_side: str, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self._renderer: mujoco.Renderer | None = None
        _adapt_robosuite()
        with _globally_seeded(0):
            self._door = _CausalDoor(high_side)
        self.model: mujoco.MjModel = self._door.sim.model._model
        self.data: mujoco.MjData = self._door.sim.data._data
        self.model.opt.disableflags |= sum(map(int, _LATER_COLLIDERS))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (54,), np.float64)
        self.action_space = gymnasium.spaces.Box(-1, 1, (8,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[np.ndarray, dict[str, object]]:
        super().reset(seed=seed)
        with _globally_seeded(self.np_random.integers(2**32) if seed is None else seed):
            return _joined(self._door.reset()), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, object]]:
        observed, reward, _, _ = self._door.step(action)
        return _joined(observed), float(reward), False, False, {}

    def render(self) -> np.ndarray:
        self._renderer = self._renderer or mujoco.Renderer(self.model, 352, 400)
        shown = mujoco.MjvOption()
        shown.geomgroup[0] = 0  # the shapes for collisions
        self._renderer.update_scene(self.data, "frontview", shown)
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()


def _joined(observed: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([observed["object-state"], observed["robot0_proprio-state"]])
