"""MuJoCo's soft constraints as rows. A row's force is -weight x (its acceleration - target), within bounds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.algebra import at_point, constant, zeros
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
    #: For a contact, its two geoms and the direction in the world of the force on the second.
    pushes: tuple[tuple[int, int], Vector] | None = None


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
    for joint, unit in enumerate(constant(np.eye(model.mj.nv))):
        inverse_mass, friction = model["dof_invweight0"][joint], model["dof_frictionloss"][joint]
        if not is_zero(friction):
            soft = _softness(model, model["dof_solref"][joint], model["dof_solimp"][joint], 0.0, inverse_mass)
            yield Row(unit, where(less(0.0, friction), soft.weight, 0.0), soft.target(qvel[joint]), friction)
        if model.mj.jnt_limited[joint]:
            low, high = model["jnt_range"][joint]
            above, below = qpos[joint] - low, high - qpos[joint]
            inwards, gap = where(less(above, below), 1.0, -1.0), minimum(above, below) - model["jnt_margin"][joint]
            soft = _one_sided(model, model["jnt_solref"][joint], model["jnt_solimp"][joint], gap, inverse_mass)
            yield Row(unit * inwards, soft.weight, soft.target(qvel[joint] * inwards))


def _contact_softness(model: SymbolicModel, contact: Contact, compliance: Scalar) -> _Softness:
    geoms = list(contact.geoms)
    solref, solimp = (model[field][geoms].sum(axis=0) / 2 for field in ("geom_solref", "geom_solimp"))
    inverse_mass = model["body_invweight0"][model.mj.geom_bodyid[geoms], 0].sum()
    return _one_sided(
        model, solref, solimp, contact.distance - model["geom_margin"][geoms].sum(), inverse_mass * compliance
    )


def _self_contact(pose: Pose, contact: Contact, qvel: Vector) -> Row:
    one, other = (pose.jacobian(pose.model.mj.geom_bodyid[geom], contact.position) for geom in contact.geoms)
    direction, soft = contact.normal @ (other - one), _contact_softness(pose.model, contact, 1.0)
    return Row(direction, soft.weight, soft.target(direction @ qvel), pushes=(contact.geoms, contact.normal))


def _floor_contact(pose: Pose, contact: Contact, velocities: list[Vector]) -> FloorContact:
    """The four edges of the friction pyramid. Along a tangent that no joint can move, two edges are one."""
    model, body = pose.model, pose.model.mj.geom_bodyid[contact.geoms[1]]
    friction = maximum(maximum(*model["geom_friction"][list(contact.geoms), 0]), _LEAST_FRICTION)
    soft = _contact_softness(model, contact, 2 * friction * friction * (1 + friction * friction))
    jacobian, velocity = pose.jacobian(body, contact.position), at_point(velocities[body], contact.position)
    rows = []
    for tangent in contact.tangents:
        offsets = [zeros(3)] if all(map(is_zero, tangent @ jacobian)) else [tangent * friction, tangent * -friction]
        for edge in contact.normal + np.stack(offsets):
            rows.append(
                Row(edge, soft.weight * (2 / len(offsets)), soft.target(edge @ velocity), pushes=(contact.geoms, edge))
            )
    return FloorContact(body, contact.position, rows)


def make_constraints(pose: Pose, qpos: Vector, qvel: Vector) -> Constraints:
    contacts, velocities = list(collide(pose)), pose.motions(qvel)
    return Constraints(
        [*_joint_rows(pose.model, qpos, qvel), *(_self_contact(pose, c, qvel) for c in contacts if not c.tangents)],
        [_floor_contact(pose, contact, velocities) for contact in contacts if contact.tangents],
    )
