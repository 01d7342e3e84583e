"""What each entry of qpos and qvel measures, in words."""

from typing import NamedTuple

import mujoco
import numpy as np

_PLACES = ("x", "y", "height")
_TURNS = ("roll", "pitch", "yaw")
_SPEEDS = ("x velocity", "y velocity", "vertical velocity")
_RATES = tuple(f"{turn} rate" for turn in _TURNS)
_QUATERNION = tuple(f"quaternion {part}" for part in "wxyz")


class Coordinates(NamedTuple):
    """The names of entries, in order."""

    qpos: list[str]
    qvel: list[str]


def _world_axis(model: mujoco.MjModel, joint: int) -> int | None:
    """The axis along or about which an unpowered joint places its body in the world, if it does."""
    body = model.jnt_bodyid[joint]
    on_joints = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    is_powered = joint in model.actuator_trnid[on_joints, 0]
    if is_powered or model.body_parentid[body] or model.body_quat[body, 1:].any():
        return None
    axes = np.flatnonzero(model.jnt_axis[joint] == 1)
    return int(axes[0]) if axes.size else None


def _of_joint(model: mujoco.MjModel, joint: int) -> Coordinates:
    kind = model.jnt_type[joint]
    is_slide = kind == mujoco.mjtJoint.mjJNT_SLIDE
    body = model.body(model.jnt_bodyid[joint])
    of_body = body.name or f"body{body.id}"
    of_joint = model.joint(joint).name or f"joint{joint}"

    def named(owner: str, positions: tuple[str, ...], velocities: tuple[str, ...]) -> Coordinates:
        return Coordinates(
            qpos=[f"{owner} {part}" for part in positions],
            qvel=[f"{owner} {part}" for part in velocities],
        )

    if kind == mujoco.mjtJoint.mjJNT_FREE:
        return named(of_body, _PLACES + _QUATERNION, _SPEEDS + _RATES)
    if kind == mujoco.mjtJoint.mjJNT_BALL:
        return named(of_joint, _QUATERNION, _RATES)
    axis = _world_axis(model, joint)
    if axis is None:
        return named(of_joint, ("position" if is_slide else "angle",), ("velocity",))
    if is_slide:
        return named(of_body, (_PLACES[axis],), (_SPEEDS[axis],))
    return named(of_body, (_TURNS[axis],), (_RATES[axis],))


def coordinates(model: mujoco.MjModel) -> Coordinates:
    """Such as "torso height" and "thigh_joint velocity"."""
    joints = [_of_joint(model, joint) for joint in range(model.njnt)]
    return Coordinates(
        qpos=[name for joint in joints for name in joint.qpos],
        qvel=[name for joint in joints for name in joint.qvel],
    )
