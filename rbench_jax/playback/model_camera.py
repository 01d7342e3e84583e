"""Pictures of a trace, drawn from its task's MuJoCo model."""

import copy

import mujoco
import numpy as np

from rbench_jax.playback.trace import Trace
from rbench_jax.shifts.selection import robot_root

_WIDTH = 400
_HEIGHT = 352


def _visible_geoms(model: mujoco.MjModel) -> mujoco.MjvOption:
    """MuJoCo's usual groups and, where those leave a part of the robot unseen, all of its own."""
    options = mujoco.MjvOption()
    groups = np.clip(model.geom_group, 0, len(options.geomgroup) - 1)
    on_robot = model.body_rootid[model.geom_bodyid] == robot_root(model)
    seen = model.geom_bodyid[options.geomgroup[groups] > 0]
    if not np.isin(model.geom_bodyid[on_robot], seen).all():
        options.geomgroup[groups[on_robot]] = 1
    return options


class ModelCamera:
    """Follows the robot."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.model = copy.copy(trace.scenario.task.model)
        self.fields = {
            name: values
            for name in ("body_pos", "geom_pos", "geom_size")
            if (values := trace.motion(name)) is not None
        }
        self.qpos = np.asarray(trace.motion("qpos"))
        self.goals = trace.motion("goal")
        self.seconds = trace.seconds
        self.data = mujoco.MjData(self.model)
        is_plane = self.model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        self.floors = np.flatnonzero(is_plane & (self.model.geom_matid >= 0))
        self.model.vis.global_.offwidth = _WIDTH
        self.model.vis.global_.offheight = _HEIGHT
        self.model.vis.quality.offsamples = 0
        self.options = _visible_geoms(self.model)
        self.root = robot_root(self.model)
        self.view = mujoco.MjvCamera()
        self.view.distance = 2.2 * min(self.model.stat.extent, 2.0)
        self.view.elevation = -60 if trace.scenario.task.seen_from_above else -12
        self.renderer = mujoco.Renderer(self.model, _HEIGHT, _WIDTH)

    def picture(self, step: int) -> np.ndarray:
        """After this step."""
        for name, values in self.fields.items():
            getattr(self.model, name).flat[:] = values[step]
        self.data.qpos = self.qpos[step]
        mujoco.mj_kinematics(self.model, self.data)
        if self.goals is not None:
            marker = self.data.site(self.trace.scenario.task.goal_site)
            marker.xpos[: self.goals.shape[1]] = self.goals[step]
        mujoco.mj_comPos(self.model, self.data)
        mujoco.mj_camlight(self.model, self.data)
        self.view.lookat[:2] = self.data.subtree_com[self.root, :2]
        self.view.lookat[2] = self.model.body_pos[self.root, 2] * 0.6
        # A good runner leaves the drawn floor, so that follows it, by whole periods of its pattern.
        for floor in self.floors:
            period = 2 / self.model.mat_texrepeat[self.model.geom_matid[floor]]
            self.data.geom_xpos[floor, :2] += (
                np.round(self.view.lookat[:2] / (30 * period)) * 30 * period
            )
        self.renderer.update_scene(self.data, self.view, self.options)
        # In software, these two cost most of the time.
        self.renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = 0
        self.renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = 0
        return self.renderer.render()

    def close(self) -> None:
        """Free the renderer."""
        self.renderer.close()
