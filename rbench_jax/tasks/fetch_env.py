"""Gymnasium-Robotics' FetchReach, made to run on MuJoCo 4.2 and to take edits of its model."""

from types import SimpleNamespace

import mujoco
import numpy as np
from gymnasium_robotics.envs.fetch.reach import MujocoFetchReachEnv
from gymnasium_robotics.utils import mujoco_utils
from mujoco import MjData, MjModel

from rbench_jax.shifts.actuators import MOCAP_GAIN
from rbench_jax.tasks.fetch import GAIN

#: The column of `eq_data` that has `mj_setConst` derive a weld's relative pose anew.
_HAS_DERIVED_POSE = 11


def _set_joint_qpos(_model: MjModel, data: MjData, name: str, value: float) -> None:
    data.joint(name).qpos = value


def _joint_states(_model: MjModel, data: MjData, _names: object) -> tuple[np.ndarray, np.ndarray]:
    return data.qpos, data.qvel


class FetchReachEnv(MujocoFetchReachEnv):
    """Only resets: the engine does the stepping.

    The action's gain is the gear of an actuator without force, so shifts find it as any gear.
    """

    def _initialize_simulation(self) -> None:
        # These two of its helpers compare joint types in a way that MuJoCo 4.2 no longer allows.
        by_name = {"set_joint_qpos": _set_joint_qpos, "robot_get_obs": _joint_states}
        self._utils = SimpleNamespace(**vars(mujoco_utils) | by_name)
        spec = mujoco.MjSpec.from_file(self.fullpath)
        gain = spec.add_actuator(
            name=MOCAP_GAIN, target="robot0:torso_lift_joint", trntype=mujoco.mjtTrn.mjTRN_JOINT
        )
        gain.gear[0] = GAIN
        gain.gainprm[0] = 0
        self.model = spec.compile()
        # Or every edit of the model would undo the pose that the setup gives the weld.
        self.model.eq_data[:, _HAS_DERIVED_POSE] = 0
        self.data = MjData(self.model)
        self._model_names = mujoco_utils.MujocoModelNames(self.model)
        self._env_setup(self.initial_qpos)
        self.initial_time = self.data.time
        self.initial_qpos: np.ndarray = self.data.qpos.copy()
        self.initial_qvel = self.data.qvel.copy()

    @property
    def frame_skip(self) -> int:
        """`n_substeps`, by the name that Gymnasium's own MuJoCo environments give it."""
        return self.n_substeps
