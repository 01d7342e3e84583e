"""`mj_sensorPos`, `mj_sensorVel` and `mj_sensorAcc`, for one sensor at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast.algebra import (
    at_point,
    conjugate,
    cross,
    normalised,
    quaternion_product,
    quaternion_rotation,
    zeros,
)
from rbench_jax.physics.fast.contact_forces import contact_forces
from rbench_jax.physics.fast.dynamics import Dynamics
from rbench_jax.physics.fast.flags import is_enabled
from rbench_jax.physics.fast.joints import Joint, joints_of
from rbench_jax.physics.fast.kinematics import centre_of_mass, subtree_mean
from rbench_jax.physics.fast.smooth import Motion
from rbench_jax.physics.fast.solver import Solution
from rbench_jax.physics.fast.tendons import Coordinate, tendon_coordinate
from rbench_jax.physics.fast.touch import ZONES, touch
from rbench_jax.physics.fast.transmissions import actuator_coordinate
from rbench_jax.symbolic import Scalar, Vector, clip, vector


class _Mount(NamedTuple):
    """The fields that fix a kind of object to its body."""

    body: str | None  # None for a body itself
    position: str | None  # None for the body's own frame
    quaternion: str | None


_MOUNTS = {
    int(mujoco.mjtObj.mjOBJ_XBODY): _Mount(None, None, None),
    int(mujoco.mjtObj.mjOBJ_BODY): _Mount(None, "body_ipos", "body_iquat"),
    int(mujoco.mjtObj.mjOBJ_GEOM): _Mount("geom_bodyid", "geom_pos", "geom_quat"),
    int(mujoco.mjtObj.mjOBJ_SITE): _Mount("site_bodyid", "site_pos", "site_quat"),
}


class ObjectFrame:
    """The frame of a body, geom or site, and its velocities in the world's axes."""

    def __init__(self, dynamics: Dynamics, kind: int, number: int) -> None:
        pose = dynamics.pose
        model = pose.model
        mount = _MOUNTS[int(kind)]
        offset = model[mount.position][number] if mount.position else zeros(3)
        turn = model[mount.quaternion][number] if mount.quaternion else vector([1.0, *zeros(3)])
        self.body = getattr(model.mj, mount.body)[number] if mount.body else number
        self.position = pose.place(self.body, offset)
        self.rotation = pose.xmat[self.body] @ quaternion_rotation(turn)
        self.quaternion = quaternion_product(pose.orientation(self.body), turn)
        self.angular = dynamics.motion.velocity[self.body, :3]
        self.linear = at_point(dynamics.motion.velocity[self.body], self.position)


class Sensing(NamedTuple):
    """One sensor, in one solved pass."""

    dynamics: Dynamics
    solution: Solution
    sensor: int

    @property
    def mj(self) -> mujoco.MjModel:
        """The model's structure."""
        return self.dynamics.pose.model.mj

    @property
    def target(self) -> int:
        """The number of the object that is sensed."""
        return int(self.mj.sensor_objid[self.sensor])

    @property
    def frame(self) -> ObjectFrame:
        """The sensed object's."""
        return ObjectFrame(self.dynamics, self.mj.sensor_objtype[self.sensor], self.target)

    @property
    def reference(self) -> ObjectFrame:
        """The frame that it is measured in, which by default is the world's."""
        number = self.mj.sensor_refid[self.sensor]
        if number < 0:
            return ObjectFrame(self.dynamics, mujoco.mjtObj.mjOBJ_XBODY, 0)
        return ObjectFrame(self.dynamics, self.mj.sensor_reftype[self.sensor], number)

    @property
    def joint(self) -> Joint:
        """The sensed joint."""
        return joints_of(self.mj)[self.target]

    @property
    def motion(self) -> Motion:
        """The bodies' velocities, and their accelerations under the solved qacc."""
        velocity, at_zero_qacc = self.dynamics.motion
        return Motion(velocity, at_zero_qacc + self.dynamics.pose.motions(self.solution.qacc))


def _frame_position(sensing: Sensing) -> Vector:
    reference = sensing.reference
    return (sensing.frame.position - reference.position) @ reference.rotation


def _frame_quaternion(sensing: Sensing) -> Vector:
    return quaternion_product(conjugate(sensing.reference.quaternion), sensing.frame.quaternion)


def _frame_axes(sensing: Sensing) -> np.ndarray:
    return sensing.frame.rotation.T @ sensing.reference.rotation


def _frame_linear_velocity(sensing: Sensing) -> Vector:
    frame = sensing.frame
    reference = sensing.reference
    carried = reference.linear + cross(reference.angular, frame.position - reference.position)
    return (frame.linear - carried) @ reference.rotation


def _frame_angular_velocity(sensing: Sensing) -> Vector:
    reference = sensing.reference
    return (sensing.frame.angular - reference.angular) @ reference.rotation


def _linear_acceleration(sensing: Sensing) -> Vector:
    frame = sensing.frame
    return sensing.motion.point_acceleration(frame.body, frame.position)


def _touch(sensing: Sensing) -> Vector:
    forces = contact_forces(sensing.dynamics.problem, sensing.solution)
    return vector([touch(sensing.dynamics.pose, sensing.target, forces)])


def _tendon(sensing: Sensing) -> Coordinate:
    return tendon_coordinate(sensing.dynamics.pose, sensing.target)


def _actuator(sensing: Sensing) -> Coordinate:
    return actuator_coordinate(sensing.dynamics.pose, sensing.target)


def _actuator_velocity(sensing: Sensing) -> Vector:
    if not is_enabled(sensing.mj, "actuation"):
        return zeros(1)
    return vector([_actuator(sensing).jacobian @ sensing.dynamics.qvel])


def _subtree_centre(sensing: Sensing) -> Vector:
    pose = sensing.dynamics.pose
    return pose.origin + subtree_mean(pose, sensing.target, lambda body: centre_of_mass(pose, body))


def _subtree_velocity(sensing: Sensing) -> Vector:
    pose = sensing.dynamics.pose
    velocity = sensing.dynamics.motion.velocity
    return subtree_mean(
        pose, sensing.target, lambda body: at_point(velocity[body], centre_of_mass(pose, body))
    )


#: By the name in `mjtSensor`.
SENSORS: dict[str, Callable[[Sensing], Iterable[Scalar]]] = {
    "touch": _touch,
    "gyro": lambda sensing: sensing.frame.angular @ sensing.frame.rotation,
    "velocimeter": lambda sensing: sensing.frame.linear @ sensing.frame.rotation,
    "accelerometer": lambda sensing: _linear_acceleration(sensing) @ sensing.frame.rotation,
    "framepos": _frame_position,
    "framequat": _frame_quaternion,
    "framexaxis": lambda sensing: _frame_axes(sensing)[0],
    "frameyaxis": lambda sensing: _frame_axes(sensing)[1],
    "framezaxis": lambda sensing: _frame_axes(sensing)[2],
    "framelinvel": _frame_linear_velocity,
    "frameangvel": _frame_angular_velocity,
    "framelinacc": _linear_acceleration,
    "frameangacc": lambda sensing: sensing.motion.acceleration[sensing.frame.body, :3],
    "jointpos": lambda sensing: sensing.dynamics.pose.qpos[sensing.joint.qpos],
    "jointvel": lambda sensing: sensing.dynamics.qvel[sensing.joint.dofs],
    "jointactfrc": lambda sensing: sensing.dynamics.actuation.joint_forces[sensing.joint.dofs],
    "ballquat": lambda sensing: normalised(sensing.dynamics.pose.qpos[sensing.joint.qpos]),
    "ballangvel": lambda sensing: sensing.dynamics.qvel[sensing.joint.dofs],
    "tendonpos": lambda sensing: [_tendon(sensing).length],
    "tendonvel": lambda sensing: [_tendon(sensing).jacobian @ sensing.dynamics.qvel],
    "actuatorpos": lambda sensing: [_actuator(sensing).length],
    "actuatorvel": _actuator_velocity,
    "actuatorfrc": lambda sensing: [sensing.dynamics.actuation.forces[sensing.target]],
    "subtreecom": _subtree_centre,
    "subtreelinvel": _subtree_velocity,
}
_CUT_OFF_TYPES = (
    int(mujoco.mjtDataType.mjDATATYPE_REAL),
    int(mujoco.mjtDataType.mjDATATYPE_POSITIVE),
)


def _kind(mj: mujoco.MjModel, sensor: int) -> str:
    return mujoco.mjtSensor(mj.sensor_type[sensor]).name.removeprefix("mjSENS_").lower()


def sense(dynamics: Dynamics, solution: Solution, sensor: int) -> Vector:
    """The sensor's part of `sensordata`."""
    mj = dynamics.pose.model.mj
    if not is_enabled(mj, "sensor"):
        return zeros(mj.sensor_dim[sensor])
    values = SENSORS[_kind(mj, sensor)](Sensing(dynamics, solution, sensor))
    cutoff = float(mj.sensor_cutoff[sensor])
    if cutoff > 0 and mj.sensor_datatype[sensor] in _CUT_OFF_TYPES:
        return vector(clip(value, -cutoff, cutoff) for value in values)
    return vector(values)


def lacks(mj: mujoco.MjModel, sensors: Iterable[int]) -> Iterator[str]:
    """What these sensors need. The model's others are never computed."""
    for sensor in sensors:
        if _kind(mj, sensor) not in SENSORS:
            yield f"{_kind(mj, sensor)} sensors"
        if int(mujoco.mjtObj.mjOBJ_CAMERA) in (
            mj.sensor_objtype[sensor],
            mj.sensor_reftype[sensor],
        ):
            yield "sensors on cameras"
        if _kind(mj, sensor) == "touch" and mj.site_type[mj.sensor_objid[sensor]] not in ZONES:
            yield "touch sensors on mesh sites"
