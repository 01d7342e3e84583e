"""MuJoCo's soft constraints as rows. A row's force is -weight x (its acceleration - target), within bounds."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.algebra import at_point, constant
from rbench_jax.physics.fast.collision import Contact, collide
from rbench_jax.physics.fast.graph import (
    Scalar,
    Vector,
    absolute,
    is_zero,
    less,
    maximum,
    minimum,
    seldom,
    vector,
    where,
)
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.model import SymbolicModel

# MuJoCo's mjMINIMP and mjMAXIMP, mjMINMU and mjMINVAL.
_IMPEDANCE_RANGE = (1e-4, 0.9999)
_LEAST_FRICTION = 1e-5
_LEAST_COMPLIANCE = 1e-15


class Row(NamedTuple):
    """Pushes only, unless it has `dry_friction`: then it acts both ways, up to that force."""

    direction: Vector  # in joint space, or in world space when the row acts at a `point`
    weight: Scalar  # zero while the constraint is open
    target: Scalar
    dry_friction: Scalar = None
    point: tuple[Scalar, ...] = ()
    contact: Contact | None = None
    push: Vector | None = None  # for a contact, the direction in the world of the force on its second geom


class Touch(NamedTuple):
    """The rows between two geoms. Most pairs are apart in every lane, and then cost almost nothing."""

    closed: Scalar  # whether any of them is
    rows: list[Row]
    #: The second geom's, if the first is fixed in the world. The rows then act at points on it, which is far cheaper.
    body: int | None
    #: 1 where the geoms touch in a way that C may resolve otherwise.
    ambiguous: Scalar


class Constraints(NamedTuple):
    joint_rows: list[Row]
    touches: list[Touch]

    @property
    def rows(self) -> list[Row]:
        return [*self.joint_rows, *(row for touch in self.touches for row in touch.rows)]


class _Softness(NamedTuple):
    weight: Scalar
    spring: Scalar
    damping: float

    def target(self, velocity: Scalar) -> Scalar:
        return -self.spring - velocity * self.damping


def _softness(model: SymbolicModel, solref: Vector, solimp: Vector, gap: Scalar, inverse_mass: Scalar) -> _Softness:
    time_constant, damping_ratio = max(solref[0], 2 * model.mj.opt.timestep), solref[1]
    least, most = np.clip(solimp[:2], *_IMPEDANCE_RANGE)
    width, midpoint = solimp[2:4]
    depth = minimum(absolute(gap) / width, 1.0)
    ramp = where(less(depth, midpoint), depth * depth / midpoint, 1 - (1 - depth) * (1 - depth) / (1 - midpoint))
    impedance = least + ramp * (most - least)
    return _Softness(
        weight=impedance / ((1 - impedance) * maximum(inverse_mass, _LEAST_COMPLIANCE)),
        spring=impedance * gap / (most * time_constant * damping_ratio) ** 2,
        damping=2 / (most * time_constant),
    )


def _one_sided(model: SymbolicModel, solref: Vector, solimp: Vector, gap: Scalar, inverse_mass: Scalar) -> _Softness:
    softness = _softness(model, solref, solimp, gap, inverse_mass)
    return softness._replace(weight=where(less(gap, 0.0), softness.weight, 0.0))


def _joint_rows(model: SymbolicModel, qpos: Vector, qvel: Vector) -> Iterator[Row]:
    units, inverse_masses = constant(np.eye(model.mj.nv)), model["dof_invweight0"]
    for dof, friction in enumerate(model["dof_frictionloss"]):
        if not is_zero(friction):
            soft = _softness(model, model["dof_solref"][dof], model["dof_solimp"][dof], 0.0, inverse_masses[dof])
            yield Row(units[dof], where(less(0.0, friction), soft.weight, 0.0), soft.target(qvel[dof]), friction)
    for joint, _, address, dof in model.all_joints:
        if model.mj.jnt_limited[joint]:
            low, high = model["jnt_range"][joint]
            above, below = qpos[address] - low, high - qpos[address]
            inwards, gap = where(less(above, below), 1.0, -1.0), minimum(above, below) - model["jnt_margin"][joint]
            soft = _one_sided(model, model["jnt_solref"][joint], model["jnt_solimp"][joint], gap, inverse_masses[dof])
            yield Row(units[dof] * inwards, soft.weight, soft.target(qvel[dof] * inwards))


def _gap(model: SymbolicModel, contact: Contact) -> Scalar:
    return contact.distance - model["geom_margin"][list(contact.geoms)].sum()


def _contact_softness(model: SymbolicModel, contact: Contact, compliance: Scalar) -> _Softness:
    geoms = list(contact.geoms)
    solref, solimp = (model[field][geoms].sum(axis=0) / 2 for field in ("geom_solref", "geom_solimp"))
    inverse_mass = model["body_invweight0"][model.mj.geom_bodyid[geoms], 0].sum()
    return _one_sided(model, solref, solimp, _gap(model, contact), inverse_mass * compliance)


def _friction(model: SymbolicModel, geoms: tuple[int, int]) -> Scalar:
    return maximum(maximum(*model["geom_friction"][list(geoms), 0]), _LEAST_FRICTION)


def _stiffest(solimp: Vector) -> float:
    """The most that a row's weight can be, over the mass that it acts on: d / (1 - d)."""
    impedance = np.clip(max(solimp[:2]), *_IMPEDANCE_RANGE)
    return impedance / (1 - impedance)


def stiffest_contact(model: SymbolicModel, geoms: tuple[int, int]) -> Scalar:
    """The most mass that a row between two geoms can add along its own direction."""
    mj = model.mj
    solimp = model["geom_solimp"][list(geoms)].sum(axis=0) / 2
    compliance = model["body_invweight0"][mj.geom_bodyid[list(geoms)], 0].sum()
    if mj.geom_condim[list(geoms)].max() > 1:
        friction = _friction(model, geoms)
        compliance = compliance * 2 * friction * friction
    return _stiffest(solimp) / maximum(compliance, _LEAST_COMPLIANCE)


def stiffest_joint_row(model: SymbolicModel) -> list[float]:
    """For each joint limit, the most that it can weigh over its joint's inertia."""
    return [_stiffest(solimp) for solimp in model["jnt_solimp"][model.mj.jnt_limited.astype(bool)]]


def _contact_rows(model: SymbolicModel, contact: Contact, jacobian: np.ndarray, velocity: Vector) -> Iterator[Row]:
    """The normal, or the friction pyramid's edges. Along a tangent that no joint can move, two edges are one."""
    friction = _friction(model, contact.geoms)
    soft = _contact_softness(
        model, contact, 2 * friction * friction * (1 + friction * friction) if contact.tangents else 1.0
    )
    edges = [] if contact.tangents else [(contact.normal, 1)]
    for tangent in contact.tangents:
        immobile = all(map(is_zero, tangent @ jacobian))
        edges += (
            [(contact.normal, 2)]
            if immobile
            else [(contact.normal + tangent * (sign * friction), 1) for sign in (1, -1)]
        )
    for edge, count in edges:
        yield Row(edge, soft.weight * count, soft.target(edge @ velocity), contact=contact, push=edge)


def _touch(pose: Pose, qvel: Vector, contacts: list[Contact]) -> Touch:
    (first, second), rows = pose.model.mj.geom_bodyid[list(contacts[0].geoms)], list[Row]()
    for contact in contacts:
        jacobian = pose.jacobian(second, contact.position) - pose.jacobian(first, contact.position)
        velocity = jacobian @ qvel if first else at_point(pose.motions(qvel)[second], contact.position)
        for row in _contact_rows(pose.model, contact, jacobian, velocity):
            rows.append(
                row._replace(direction=row.direction @ jacobian)
                if first
                else row._replace(point=tuple(contact.position))
            )
    closed = less(functools.reduce(minimum, (_gap(pose.model, contact) for contact in contacts)), 0.0)
    table = np.array([[row.weight, row.target, *(row.direction if first else ())] for row in rows], object)
    rows = [
        row._replace(weight=weight, target=target, direction=vector(direction) if first else row.direction)
        for row, (weight, target, *direction) in zip(rows, seldom(closed, table), strict=True)
    ]
    ambiguous = functools.reduce(maximum, (contact.ambiguous for contact in contacts))
    return Touch(closed, rows, None if first else second, where(closed, ambiguous, 0.0))


def make_constraints(pose: Pose, qpos: Vector, qvel: Vector) -> Constraints:
    pairs = itertools.groupby(collide(pose), lambda contact: contact.geoms)
    return Constraints(
        list(_joint_rows(pose.model, qpos, qvel)), [_touch(pose, qvel, list(contacts)) for _, contacts in pairs]
    )
