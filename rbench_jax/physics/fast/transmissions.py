"""`mj_transmission`: an actuator's length, and its moment arm on each degree of freedom."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco

from rbench_jax.physics.fast.algebra import wrench, zeros
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.model import dof_chain
from rbench_jax.physics.fast.tendons import Coordinate, tendon_coordinate, tendon_dofs
from rbench_jax.symbolic import Vector


class Transmission(NamedTuple):
    """Each function takes the number of the joint, tendon or site that is driven."""

    #: From the pose, that number and the gear.
    coordinate: Callable[[Pose, int, Vector], Coordinate]
    dofs: Callable[[mujoco.MjModel, int], list[int]]


def _joint_dofs(mj: mujoco.MjModel, joint: int) -> list[int]:
    return list(range(mj.nv))[joints_of(mj)[joint].dofs]


def _on_joint(pose: Pose, number: int, gear: Vector) -> Coordinate:
    joint = joints_of(pose.model.mj)[number]
    gear = gear[: joint.translations + joint.rotations]
    moment = zeros(pose.model.mj.nv)
    moment[joint.dofs] = gear
    return Coordinate(joint.actuated_position(pose.qpos[joint.qpos]) @ gear, moment)


def _on_tendon(pose: Pose, tendon: int, gear: Vector) -> Coordinate:
    length, jacobian = tendon_coordinate(pose, tendon)
    return Coordinate(length * gear[0], jacobian * gear[0])


def _on_site(pose: Pose, site: int, gear: Vector) -> Coordinate:
    """The gear is a force and then a torque, in the site's frame."""
    mj = pose.model.mj
    body = mj.site_bodyid[site]
    rotation = pose.site_rotation(site)
    wrenches = zeros(mj.nbody, 6)
    wrenches[body] = wrench(rotation @ gear[:3], pose.site_position(site))
    wrenches[body, :3] += rotation @ gear[3:]
    return Coordinate(0.0, pose.joint_forces(wrenches))


#: By `actuator_trntype`.
TRANSMISSIONS = {
    int(mujoco.mjtTrn.mjTRN_JOINT): Transmission(_on_joint, _joint_dofs),
    int(mujoco.mjtTrn.mjTRN_TENDON): Transmission(_on_tendon, tendon_dofs),
    int(mujoco.mjtTrn.mjTRN_SITE): Transmission(
        _on_site, lambda mj, site: dof_chain(mj, mj.site_bodyid[site])
    ),
}


def actuator_coordinate(pose: Pose, actuator: int) -> Coordinate:
    """`actuator_length` and `actuator_moment`."""
    mj = pose.model.mj
    gear = pose.model["actuator_gear"][actuator]
    transmission = TRANSMISSIONS[mj.actuator_trntype[actuator]]
    return transmission.coordinate(pose, mj.actuator_trnid[actuator, 0], gear)


def actuator_dofs(mj: mujoco.MjModel, actuator: int) -> list[int]:
    """The degrees of freedom that it can drive."""
    return TRANSMISSIONS[mj.actuator_trntype[actuator]].dofs(mj, mj.actuator_trnid[actuator, 0])
