"""The kinds of joint: how each moves its body, and how its position is integrated."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast.algebra import (
    IDENTITY,
    axis_quaternion,
    axis_rotation,
    conjugate,
    cross,
    normalised,
    quaternion_product,
    quaternion_rotation,
    rotation_vector,
    turned,
    zeros,
)
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.symbolic import Vector


class Frame(NamedTuple):
    """A body's frame, as its joints are applied one by one. `position` is relative to `origin`."""

    position: Vector
    rotation: np.ndarray
    origin: Vector
    #: Whether the origin still follows this body, which it does up to body 1's first rotation.
    carries_origin: bool


class Joint(ABC):
    """One joint of a model. Its translations, if any, are its first degrees of freedom."""

    nq: ClassVar[int]
    translations: ClassVar[int]
    rotations: ClassVar[int]

    def __init__(self, mj: mujoco.MjModel, number: int) -> None:
        self.number = number
        self.address = int(mj.jnt_qposadr[number])
        self.dof = int(mj.jnt_dofadr[number])
        self.qpos = slice(self.address, self.address + self.nq)
        self.dofs = slice(self.dof, self.dof + self.translations + self.rotations)
        self.translation_dofs = slice(self.dof, self.dof + self.translations)
        self.rotation_dofs = slice(self.translation_dofs.stop, self.dofs.stop)

    @property
    def dof_groups(self) -> list[slice]:
        """The degrees of freedom that move together, so that none of a group carries another."""
        groups = (self.translation_dofs, self.rotation_dofs)
        return [dofs for dofs in groups if dofs.stop > dofs.start]

    @abstractmethod
    def move(
        self, model: SymbolicModel, frame: Frame, qpos: Vector, displacement: Vector
    ) -> tuple[Frame, np.ndarray]:
        """The frame beyond this joint, and its rows of `cdof`. `displacement` is qpos - qpos0."""

    def orient(self, model: SymbolicModel, quaternion: Vector, qpos: Vector) -> Vector:
        """The orientation beyond this joint, with the sign that MuJoCo gives it."""
        return quaternion

    def integrate(self, position: Vector, change: Vector) -> Vector:
        """`mj_integratePos` for this joint's part of qpos."""
        return position + change

    def difference(self, position: Vector, start: Vector) -> Vector:
        """`mj_differentiatePos`: the change that takes `start` to `position`."""
        return position - start

    def actuated_position(self, position: Vector) -> Vector:
        """What an actuator's gear multiplies to give its length, one entry for each dof."""
        return position


class Slide(Joint):
    """Moves along its axis."""

    nq = 1
    translations = 1
    rotations = 0

    def move(
        self, model: SymbolicModel, frame: Frame, qpos: Vector, displacement: Vector
    ) -> tuple[Frame, np.ndarray]:
        axis = frame.rotation @ model["jnt_axis"][self.number]
        moved = axis * displacement[self.address]
        cdof = np.concatenate([zeros(3), axis])
        if frame.carries_origin:
            return frame._replace(origin=frame.origin + moved), cdof
        return frame._replace(position=frame.position + moved), cdof


class Hinge(Joint):
    """Turns about its axis, through its anchor."""

    nq = 1
    translations = 0
    rotations = 1

    def move(
        self, model: SymbolicModel, frame: Frame, qpos: Vector, displacement: Vector
    ) -> tuple[Frame, np.ndarray]:
        local_axis = model["jnt_axis"][self.number]
        local_anchor = model["jnt_pos"][self.number]
        axis = frame.rotation @ local_axis
        anchor = frame.position + frame.rotation @ local_anchor
        cdof = _about(anchor, axis)
        rotation = frame.rotation @ axis_rotation(local_axis, displacement[self.address])
        return Frame(anchor - rotation @ local_anchor, rotation, frame.origin, False), cdof

    def orient(self, model: SymbolicModel, quaternion: Vector, qpos: Vector) -> Vector:
        angle = qpos[self.address] - model["qpos0"][self.address]
        turn = axis_quaternion(model["jnt_axis"][self.number], angle)
        return quaternion_product(quaternion, turn)


class Ball(Joint):
    """Turns about its anchor."""

    nq = 4
    translations = 0
    rotations = 3

    def move(
        self, model: SymbolicModel, frame: Frame, qpos: Vector, displacement: Vector
    ) -> tuple[Frame, np.ndarray]:
        local_anchor = model["jnt_pos"][self.number]
        anchor = frame.position + frame.rotation @ local_anchor
        rotation = frame.rotation @ quaternion_rotation(normalised(qpos[self.qpos]))
        cdof = np.array([_about(anchor, axis) for axis in rotation.T])
        return Frame(anchor - rotation @ local_anchor, rotation, frame.origin, False), cdof

    def orient(self, model: SymbolicModel, quaternion: Vector, qpos: Vector) -> Vector:
        return quaternion_product(quaternion, normalised(qpos[self.qpos]))

    def integrate(self, position: Vector, change: Vector) -> Vector:
        return turned(position, change)

    def difference(self, position: Vector, start: Vector) -> Vector:
        return _turn_between(start, position)

    def actuated_position(self, position: Vector) -> Vector:
        return rotation_vector(position)


class Free(Joint):
    """Gives its body's position in the world, and then its orientation."""

    nq = 7
    translations = 3
    rotations = 3

    def move(
        self, model: SymbolicModel, frame: Frame, qpos: Vector, displacement: Vector
    ) -> tuple[Frame, np.ndarray]:
        place, quaternion = np.split(qpos[self.qpos], [3])
        rotation = quaternion_rotation(normalised(quaternion))
        origin = place if frame.carries_origin else frame.origin
        position = place - origin
        sliding = np.hstack([zeros(3, 3), IDENTITY])
        cdof = np.vstack([sliding, *(_about(position, axis) for axis in rotation.T)])
        return Frame(position, rotation, origin, False), cdof

    def orient(self, model: SymbolicModel, quaternion: Vector, qpos: Vector) -> Vector:
        return normalised(qpos[self.qpos][3:])

    def integrate(self, position: Vector, change: Vector) -> Vector:
        return np.concatenate([position[:3] + change[:3], turned(position[3:], change[3:])])

    def difference(self, position: Vector, start: Vector) -> Vector:
        return np.concatenate([position[:3] - start[:3], _turn_between(start[3:], position[3:])])

    def actuated_position(self, position: Vector) -> Vector:
        return zeros(6)


def _turn_between(start: Vector, end: Vector) -> Vector:
    """`mju_subQuat`."""
    return rotation_vector(quaternion_product(conjugate(start), end))


def _about(point: Vector, axis: Vector) -> Vector:
    """The spatial motion of a unit turn about `axis`, through `point`."""
    return np.concatenate([axis, cross(point, axis)])


JOINTS: dict[int, type[Joint]] = {
    int(mujoco.mjtJoint.mjJNT_FREE): Free,
    int(mujoco.mjtJoint.mjJNT_BALL): Ball,
    int(mujoco.mjtJoint.mjJNT_SLIDE): Slide,
    int(mujoco.mjtJoint.mjJNT_HINGE): Hinge,
}


def joints_of(mj: mujoco.MjModel, body: int | None = None) -> list[Joint]:
    """A body's joints in order, or all of the model's."""
    numbers = range(mj.njnt) if body is None else np.flatnonzero(mj.jnt_bodyid == body).tolist()
    return [JOINTS[mj.jnt_type[number]](mj, number) for number in numbers]


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The kinds of joint that are not in the table."""
    for kind in mj.jnt_type.tolist():
        if kind not in JOINTS:
            yield f"{mujoco.mjtJoint(kind).name.removeprefix('mjJNT_').lower()} joints"
