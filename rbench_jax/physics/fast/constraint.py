"""MuJoCo's soft constraints as rows. A row's force is -weight x (its acceleration - target), within bounds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.algebra import at_point, constant
from rbench_jax.physics.fast.collision import Contact, collide
from rbench_jax.physics.fast.graph import Scalar, Vector, absolute, is_zero, less, maximum, minimum, where
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.model import SymbolicModel

# MuJoCo's mjMINIMP and mjMAXIMP, mjMINMU and mjMINVAL.
_IMPEDANCE_RANGE = (1e-4, 0.9999)
_LEAST_FRICTION = 1e-5
_LEAST_COMPLIANCE = 1e-15


class Row(NamedTuple):
    """Pushes only, unless it has `dry_friction`: then it acts both ways, up to that force."""

    direction: Vector  # in joint space, or in world space when it belongs to a `FloorContact`
    weight: Scalar  # zero while the constraint is open
    target: Scalar
    dry_friction: Scalar = None
    contact: Contact | None = None
    push: Vector | None = None  # for a contact, the direction in the world of the force on its second geom


class FloorContact(NamedTuple):
    """Kept in body space, where the solver handles it far more cheaply than as rows of a Jacobian."""

    body: int
    position: Vector
    rows: list[Row]


class Constraints(NamedTuple):
    joint_rows: list[Row]
    floor_contacts: list[FloorContact]

    @property
    def rows(self) -> list[Row]:
        return [*self.joint_rows, *(row for contact in self.floor_contacts for row in contact.rows)]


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


def _contact_softness(model: SymbolicModel, contact: Contact, compliance: Scalar) -> _Softness:
    geoms = list(contact.geoms)
    solref, solimp = (model[field][geoms].sum(axis=0) / 2 for field in ("geom_solref", "geom_solimp"))
    inverse_mass = model["body_invweight0"][model.mj.geom_bodyid[geoms], 0].sum()
    return _one_sided(
        model, solref, solimp, contact.distance - model["geom_margin"][geoms].sum(), inverse_mass * compliance
    )


def _contact_rows(model: SymbolicModel, contact: Contact, jacobian: np.ndarray, velocity: Vector) -> Iterator[Row]:
    """The normal, or the friction pyramid's edges. Along a tangent that no joint can move, two edges are one."""
    friction = maximum(maximum(*model["geom_friction"][list(contact.geoms), 0]), _LEAST_FRICTION)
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


def make_constraints(pose: Pose, qpos: Vector, qvel: Vector) -> Constraints:
    constraints, velocities = Constraints(list(_joint_rows(pose.model, qpos, qvel)), []), pose.motions(qvel)
    for contact in collide(pose):
        first, second = pose.model.mj.geom_bodyid[list(contact.geoms)]
        jacobian = pose.jacobian(second, contact.position) - pose.jacobian(first, contact.position)
        if first:
            rows = _contact_rows(pose.model, contact, jacobian, jacobian @ qvel)
            constraints.joint_rows.extend(row._replace(direction=row.direction @ jacobian) for row in rows)
        else:
            rows = _contact_rows(pose.model, contact, jacobian, at_point(velocities[second], contact.position))
            constraints.floor_contacts.append(FloorContact(second, contact.position, list(rows)))
    return constraints
