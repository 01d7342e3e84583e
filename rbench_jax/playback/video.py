"""Traces side by side as a video, in real time."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path

import imageio
import mujoco
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rbench_jax.errors import InputError, located
from rbench_jax.hosted.shifted_env import ShiftedGymEnv
from rbench_jax.playback.headless import REMEDY
from rbench_jax.playback.trace import Trace
from rbench_jax.shifts.selection import robot_root

FRAMES_PER_SECOND = 25
_WIDTH = 400
_HEIGHT = 352
_HOLD_SECONDS = 1.0  # on the last pose


def _visible_geoms(model: mujoco.MjModel) -> mujoco.MjvOption:
    """MuJoCo's usual groups and, where those leave a part of the robot unseen, all of its own."""
    options = mujoco.MjvOption()
    groups = np.clip(model.geom_group, 0, len(options.geomgroup) - 1)
    on_robot = model.body_rootid[model.geom_bodyid] == robot_root(model)
    seen = model.geom_bodyid[options.geomgroup[groups] > 0]
    if not np.isin(model.geom_bodyid[on_robot], seen).all():
        options.geomgroup[groups[on_robot]] = 1
    return options


class _Camera:
    """Shows a trace's steps, in order."""

    def __init__(self, trace: Trace, seconds: np.ndarray) -> None:
        self.trace = trace
        self.seconds = seconds
        self.font = ImageFont.load_default(15)
        self._shown_step = -1
        self._shown = np.empty(0)

    def frame(self, time: float) -> np.ndarray:
        step = min(int(np.searchsorted(self.seconds, time)), len(self.seconds) - 1)
        if step != self._shown_step:
            self._shown = self._captioned(self._picture(step), step)
            self._shown_step = step
        return self._shown

    def close(self) -> None:
        raise NotImplementedError

    def _picture(self, step: int) -> np.ndarray:
        raise NotImplementedError

    def _captioned(self, picture: np.ndarray, step: int) -> np.ndarray:
        text = f"{self.trace.title}\nstep {step + 1}, {self.seconds[step]:.2f} s"
        if step == len(self.seconds) - 1:
            text += f"\n{self.trace.ending}, return {self.trace.episode_return:.0f}"
        image = Image.fromarray(picture)
        ImageDraw.Draw(image).text(
            (8, 6), text, fill="white", font=self.font, stroke_width=2, stroke_fill="black"
        )
        return np.asarray(image)


class _EnvironmentCamera(_Camera):
    """Without a MuJoCo model, the environment is given the same actions again and draws itself."""

    def __init__(self, trace: Trace) -> None:
        scenario = trace.scenario
        felt = tuple(shift for shift in scenario.shifts if shift.target != "observation")
        with located("video (--no-video leaves it out)"):
            self.env = ShiftedGymEnv(
                scenario.under(felt), lambda _: trace.previous_seed, render_mode="rgb_array"
            )
        self.env.reset(seed=trace.seed)
        self.actions = np.asarray(trace.motion("action"))
        rate = self.env.metadata.get("render_fps", FRAMES_PER_SECOND)
        super().__init__(trace, trace.seconds / (1 if scenario.task.spec.has_clock else rate))

    def close(self) -> None:
        self.env.close()

    def _picture(self, step: int) -> np.ndarray:
        for action in self.actions[self._shown_step + 1 : step + 1]:
            self.env.step(action)
        return self.env.render()


class _MujocoCamera(_Camera):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace, trace.seconds)
        self.model = copy.copy(trace.scenario.task.model)
        self.fields = {
            name: values
            for name in ("body_pos", "geom_pos", "geom_size")
            if (values := trace.motion(name)) is not None
        }
        self.qpos = np.asarray(trace.motion("qpos"))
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
        try:
            self.renderer = mujoco.Renderer(self.model, _HEIGHT, _WIDTH)
        except Exception as error:  # each OpenGL backend raises its own
            raise InputError(f"MuJoCo cannot render here ({error}). {REMEDY}") from None

    def close(self) -> None:
        self.renderer.close()

    def _picture(self, step: int) -> np.ndarray:
        for name, values in self.fields.items():
            getattr(self.model, name).flat[:] = values[step]
        self.data.qpos = self.qpos[step]
        mujoco.mj_kinematics(self.model, self.data)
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


def frames(traces: Sequence[Trace]) -> Iterator[np.ndarray]:
    """Each frame, until a moment after the longest trace has ended."""
    cameras = [
        _EnvironmentCamera(trace) if trace.motion("qpos") is None else _MujocoCamera(trace)
        for trace in traces
    ]
    duration = max(camera.seconds[-1] for camera in cameras) + _HOLD_SECONDS
    try:
        for time in np.arange(0, duration, 1 / FRAMES_PER_SECOND):
            yield np.hstack([camera.frame(time) for camera in cameras])
    finally:
        for camera in cameras:
            camera.close()


def write_video(path: Path, traces: Sequence[Trace]) -> None:
    """Write the traces side by side as an MP4 file."""
    with imageio.get_writer(path, fps=FRAMES_PER_SECOND) as video:
        for frame in frames(traces):
            video.append_data(frame)
