"""`mj_instantiateEquality`: rows that hold two joints, tendons or bodies together."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast.algebra import (
    conjugate,
    direction_and_length,
    quaternion_product,
    zeros,
)
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.row import Row
from rbench_jax.physics.fast.smooth import Motion, body_motions
from rbench_jax.physics.fast.softness import softness
from rbench_jax.physics.fast.tendons import Coordinate, joint_coordinate, tendon_coordinate
from rbench_jax.symbolic import Scalar, Vector, maximum, vector

_CONNECT = int(mujoco.mjtEq.mjEQ_CONNECT)
_WELD = int(mujoco.mjtEq.mjEQ_WELD)
# The columns of `eq_data`. A weld lists its second body's anchor first.
_POLYNOMIAL = slice(0, 5)
_GIVEN_ANCHOR = slice(0, 3)
_DERIVED_ANCHOR = slice(3, 6)
_RELATIVE_QUATERNION = slice(6, 10)
_TORQUE_SCALE = 10
_HAS_DERIVED_POSE = 11


class Residual(NamedTuple):
    """One row's error. Its acceleration is `jacobian @ qacc + drift`."""

    error: Scalar
    jacobian: Vector
    inverse_mass: Scalar
    drift: Scalar = 0.0


class _Coupled(NamedTuple):
    """A joint or a tendon, whose length is measured from `reference`."""

    coordinate: Coordinate
    reference: Scalar
    inverse_mass: Scalar


def _joint(pose: Pose, joint: int) -> _Coupled:
    model = pose.model
    reference = model["qpos0"][model.mj.jnt_qposadr[joint]]
    inverse_mass = model["dof_invweight0"][model.mj.jnt_dofadr[joint]]
    return _Coupled(joint_coordinate(pose, joint), reference, inverse_mass)


def _tendon(pose: Pose, tendon: int) -> _Coupled:
    reference = pose.model["tendon_length0"][tendon]
    inverse_mass = pose.model["tendon_invweight0"][tendon]
    return _Coupled(tendon_coordinate(pose, tendon), reference, inverse_mass)


def _coupling(
    find: Callable[[Pose, int], _Coupled], pose: Pose, _: Motion, equality: int
) -> list[Residual]:
    """The first length is a quartic in the second, or a constant if there is no second."""
    mj = pose.model.mj
    first = find(pose, mj.eq_obj1id[equality])
    second = _Coupled(Coordinate(0.0, zeros(mj.nv)), 0.0, 0.0)
    if mj.eq_obj2id[equality] >= 0:
        second = find(pose, mj.eq_obj2id[equality])
    stretch = second.coordinate.length - second.reference
    value: Scalar = 0.0
    slope: Scalar = 0.0
    for coefficient in reversed(pose.model["eq_data"][equality, _POLYNOMIAL]):
        slope = slope * stretch + value
        value = value * stretch + coefficient
    error = first.coordinate.length - first.reference - value
    jacobian = first.coordinate.jacobian - second.coordinate.jacobian * slope
    return [Residual(error, jacobian, first.inverse_mass + second.inverse_mass)]


def _objects(mj: mujoco.MjModel, equality: int) -> list[int]:
    return [int(mj.eq_obj1id[equality]), int(mj.eq_obj2id[equality])]


def _joins_sites(mj: mujoco.MjModel, equality: int) -> bool:
    return mj.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE


def _bodies(mj: mujoco.MjModel, equality: int) -> list[int]:
    objects = _objects(mj, equality)
    return mj.site_bodyid[objects].tolist() if _joins_sites(mj, equality) else objects


def _anchors(pose: Pose, equality: int) -> list[Vector]:
    mj = pose.model.mj
    if _joins_sites(mj, equality):
        return [pose.site_position(site) for site in _objects(mj, equality)]
    data = pose.model["eq_data"][equality]
    anchors = [data[_GIVEN_ANCHOR], data[_DERIVED_ANCHOR]]
    if mj.eq_type[equality] == _WELD:
        anchors.reverse()
    return list(map(pose.place, _bodies(mj, equality), anchors))


def _connect(pose: Pose, motion: Motion, equality: int) -> list[Residual]:
    """A point of one body stays on a point of another."""
    first, second = _bodies(pose.model.mj, equality)
    here, there = _anchors(pose, equality)
    jacobians = pose.jacobian(first, here) - pose.jacobian(second, there)
    drifts = motion.point_acceleration(first, here) - motion.point_acceleration(second, there)
    inverse_mass = pose.model["body_invweight0"][[first, second], 0].sum()
    return list(map(Residual, here - there, jacobians, [inverse_mass] * 3, drifts))


def _welded_orientations(pose: Pose, equality: int) -> list[Vector]:
    """The two quaternions that a weld makes equal."""
    model = pose.model
    first, second = map(pose.orientation, _bodies(model.mj, equality))
    if _joins_sites(model.mj, equality):
        offsets = model["site_quat"][_objects(model.mj, equality)]
        return list(map(quaternion_product, (first, second), offsets))
    return [quaternion_product(first, model["eq_data"][equality, _RELATIVE_QUATERNION]), second]


def _weld(pose: Pose, motion: Motion, equality: int) -> list[Residual]:
    """As `_connect`, and the vector part of conj(q2) q1 stays zero."""
    model = pose.model
    first, second = _bodies(model.mj, equality)
    start, end = _welded_orientations(pose, equality)
    scale = model["eq_data"][equality, _TORQUE_SCALE]

    def between(*vectors: Vector) -> Vector:
        """conj(q2) q1, with each vector halved and put between them as a quaternion."""
        product = conjugate(end)
        for each in vectors:
            product = quaternion_product(product, vector([0.0, *each * 0.5]))
        return quaternion_product(product, start)[1:] * scale

    turning = pose.rotation_jacobian(first) - pose.rotation_jacobian(second)
    jacobians = np.stack([between(axis) for axis in turning.T], axis=1)
    spin, other_spin = motion.velocity[[first, second], :3]
    drifts = between(motion.acceleration[first, :3] - motion.acceleration[second, :3])
    drifts += between(spin - other_spin, spin) - between(other_spin, spin - other_spin)
    inverse_mass = model["body_invweight0"][[first, second], 1].sum()
    turns = map(Residual, between(), jacobians, [inverse_mass] * 3, drifts)
    return [*_connect(pose, motion, equality), *turns]


#: By `eq_type`.
EQUALITIES: dict[int, Callable[[Pose, Motion, int], list[Residual]]] = {
    _CONNECT: _connect,
    _WELD: _weld,
    int(mujoco.mjtEq.mjEQ_JOINT): partial(_coupling, _joint),
    int(mujoco.mjtEq.mjEQ_TENDON): partial(_coupling, _tendon),
}


def equality_rows(pose: Pose, _qpos: Vector, qvel: Vector) -> Iterator[Row]:
    """The rows of one equality share an impedance, which the length of their error sets."""
    model = pose.model
    for equality in np.flatnonzero(model.mj.eq_active0).tolist():
        residuals = EQUALITIES[model.mj.eq_type[equality]](pose, body_motions(pose, qvel), equality)
        solref = model["eq_solref"][equality]
        solimp = model["eq_solimp"][equality]
        _, distance = direction_and_length(vector(residual.error for residual in residuals))
        distance = maximum(distance, mujoco.mjMINVAL)
        for error, jacobian, inverse_mass, drift in residuals:
            soft = softness(model, solref, solimp, distance, inverse_mass)
            soft = soft._replace(spring=soft.spring / distance * error)
            target = soft.target(jacobian @ qvel) - drift
            yield Row(jacobian, soft.weight, target, two_sided=True)


def ties_bodies(mj: mujoco.MjModel) -> np.ndarray:
    """Which equalities are connects or welds."""
    return np.isin(mj.eq_type, (_CONNECT, _WELD))


def derived_data(reference: Pose) -> np.ndarray:
    """`eq_data` as `mj_setConst` leaves it: bodies are tied as they lie in the reference pose."""
    mj = reference.model.mj
    data = reference.model["eq_data"].copy()
    for equality in np.flatnonzero(ties_bodies(mj)).tolist():
        is_weld = mj.eq_type[equality] == _WELD
        if _joins_sites(mj, equality) or (is_weld and not mj.eq_data[equality, _HAS_DERIVED_POSE]):
            continue
        first, second = _objects(mj, equality)
        given, derived = (second, first) if is_weld else (first, second)
        anchor = reference.place(given, data[equality, _GIVEN_ANCHOR])
        local = (anchor - reference.xpos[derived]) @ reference.xmat[derived]
        data[equality, _DERIVED_ANCHOR] = local
    return data


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The active equalities whose types are not in the table."""
    for kind in mj.eq_type[mj.eq_active0.astype(bool)].tolist():
        if kind not in EQUALITIES:
            yield f"{mujoco.mjtEq(kind).name.removeprefix('mjEQ_').lower()} equalities"
