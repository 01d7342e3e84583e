"""`mj_tendon`: each tendon's length, and how the joints change it."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast.algebra import direction_and_length, zeros
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.symbolic import Scalar, Vector

_PULLEY = int(mujoco.mjtWrap.mjWRAP_PULLEY)
_SITE = int(mujoco.mjtWrap.mjWRAP_SITE)
_FOLLOWED_WRAPS = {int(mujoco.mjtWrap.mjWRAP_JOINT), _PULLEY, _SITE}


class Coordinate(NamedTuple):
    """A length that depends on qpos. Its velocity is `jacobian @ qvel`."""

    length: Scalar
    jacobian: Vector


def joint_coordinate(pose: Pose, joint: int) -> Coordinate:
    """The position of a slide or a hinge."""
    mj = pose.model.mj
    jacobian = zeros(mj.nv)
    jacobian[mj.jnt_dofadr[joint]] = 1.0
    return Coordinate(pose.qpos[mj.jnt_qposadr[joint]], jacobian)


def _fixed(pose: Pose, path: range) -> Iterator[tuple[Scalar, Coordinate]]:
    for wrap in path:
        yield pose.model["wrap_prm"][wrap], joint_coordinate(pose, pose.model.mj.wrap_objid[wrap])


def _spatial(pose: Pose, path: range) -> Iterator[tuple[Scalar, Coordinate]]:
    """The straight segments between sites. A pulley divides those that follow it."""
    mj = pose.model.mj
    share = 1.0
    for first, second in itertools.pairwise(path):
        if mj.wrap_type[first] == _PULLEY:
            share = 1 / float(mj.wrap_prm[first])
        elif mj.wrap_type[second] == _SITE:
            yield share, _segment(pose, mj.wrap_objid[first], mj.wrap_objid[second])


def _segment(pose: Pose, first: int, second: int) -> Coordinate:
    bodies = pose.model.mj.site_bodyid
    start = pose.site_position(first)
    end = pose.site_position(second)
    direction, length = direction_and_length(end - start)
    stretching = pose.jacobian(bodies[second], end) - pose.jacobian(bodies[first], start)
    # A joint that carries both ends cannot stretch the segment.
    chains = pose.model.chains
    stretching[:, [dof for dof in chains[bodies[first]] if dof in chains[bodies[second]]]] = 0.0
    return Coordinate(length, direction @ stretching)


#: By `tendon_type`: from its places in the `wrap_` arrays to its parts, each with a coefficient.
TENDONS: dict[int, Callable[[Pose, range], Iterator[tuple[Scalar, Coordinate]]]] = {
    int(mujoco.mjtTendon.mjTENDON_FIXED): _fixed,
    int(mujoco.mjtTendon.mjTENDON_SPATIAL): _spatial,
}


def tendon_coordinate(pose: Pose, tendon: int) -> Coordinate:
    """`ten_length` and `ten_J`."""
    mj = pose.model.mj
    path = range(mj.tendon_adr[tendon], mj.tendon_adr[tendon] + mj.tendon_num[tendon])
    length: Scalar = 0.0
    jacobian = zeros(mj.nv)
    for coefficient, part in TENDONS[mj.tendon_type[tendon]](pose, path):
        length += part.length * coefficient
        jacobian += part.jacobian * coefficient
    return Coordinate(length, jacobian)


def tendon_dofs(mj: mujoco.MjModel, tendon: int) -> list[int]:
    """The degrees of freedom that C keeps in the tendon's Jacobian."""
    return mj.ten_J_colind[mj.ten_J_rowadr[tendon] :][: mj.ten_J_rownnz[tendon]].tolist()


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """Kinds of tendon and of path that are not followed here."""
    if not set(mj.tendon_type.tolist()) <= TENDONS.keys():
        yield "tendon_type"
    if not set(mj.wrap_type.tolist()) <= _FOLLOWED_WRAPS:
        yield "tendons that wrap around geoms"
    slack, taut = np.transpose(mj.tendon_lengthspring)
    is_spatial = mj.tendon_type == mujoco.mjtTendon.mjTENDON_SPATIAL
    if (is_spatial & (slack == 0) & (taut > 0) & (mj.tendon_damping != 0)).any():
        yield "damping on cables (tendons whose springlength starts at 0)"
