"""`mj_makeConstraint`: soft constraints as rows.

A row's force is -weight x (its acceleration - target), within bounds.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast.algebra import at_point, constant
from rbench_jax.physics.fast.collision import collide
from rbench_jax.physics.fast.collision_primitive import Contact
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.softness import (
    LEAST_COMPLIANCE,
    Softness,
    one_sided,
    softness,
    stiffest,
)
from rbench_jax.physics.pairs import GeomPair, colliding_pairs
from rbench_jax.symbolic import (
    Scalar,
    Vector,
    is_zero,
    less,
    maximum,
    minimum,
    skippable,
    where,
)

_LEAST_FRICTION = 1e-5  # MuJoCo's mjMINMU


class Row(NamedTuple):
    """Pushes only, unless it has `dry_friction`: then it acts both ways, up to that force."""

    direction: Vector  # in joint space, or in world space when the row acts at a `point`
    weight: Scalar  # zero while the constraint is open
    target: Scalar
    dry_friction: Scalar | None = None
    point: tuple[Scalar, ...] = ()
    contact: Contact | None = None
    #: For a contact, the direction in the world of the force on its second geom.
    push: Vector | None = None

    def numbers(self) -> list[Scalar]:
        """All that the solver reads of a contact's row."""
        return [self.weight, self.target, *self.direction, *self.point]

    def with_numbers(self, numbers: Vector) -> "Row":
        """A row of this shape, from what `numbers` gave. What is left out stays as it is."""
        direction, point = np.split(numbers[2:], [len(self.direction)])
        return self._replace(
            weight=numbers[0],
            target=numbers[1],
            direction=direction if len(direction) else self.direction,
            point=tuple(point) or self.point,
        )


class ContactPair(NamedTuple):
    """The rows between two geoms. Most pairs are apart in every lane, and cost almost nothing."""

    closed: Scalar  # whether any of them is
    rows: list[Row]
    #: The second geom's, if the first is fixed in the world. The rows then act at points on it,
    #: which is far cheaper than in joint space.
    body: int | None
    #: 1 where the geoms touch in a way that C may resolve otherwise.
    ambiguous: Scalar


class Constraints(NamedTuple):
    """All the rows of a model, whether open or closed."""

    joint_rows: list[Row]
    pairs: list[ContactPair]

    @property
    def rows(self) -> list[Row]:
        """The joints' rows, then each pair's."""
        return [*self.joint_rows, *(row for pair in self.pairs for row in pair.rows)]


def _friction_loss_rows(model: SymbolicModel, _qpos: Vector, qvel: Vector) -> Iterator[Row]:
    units = constant(np.eye(model.mj.nv))
    for dof, friction in enumerate(model["dof_frictionloss"]):
        if not is_zero(friction):
            solref = model["dof_solref"][dof]
            solimp = model["dof_solimp"][dof]
            soft = softness(model, solref, solimp, 0.0, model["dof_invweight0"][dof])
            weight = where(less(0.0, friction), soft.weight, 0.0)
            yield Row(units[dof], weight, soft.target(qvel[dof]), friction)


def _limit_rows(model: SymbolicModel, qpos: Vector, qvel: Vector) -> Iterator[Row]:
    """One row a joint, for whichever limit is nearer."""
    units = constant(np.eye(model.mj.nv))
    for joint in joints_of(model.mj):
        if model.mj.jnt_limited[joint.number]:
            low, high = model["jnt_range"][joint.number]
            above = qpos[joint.address] - low
            below = high - qpos[joint.address]
            inwards = where(less(above, below), 1.0, -1.0)
            gap = minimum(above, below) - model["jnt_margin"][joint.number]
            solref = model["jnt_solref"][joint.number]
            solimp = model["jnt_solimp"][joint.number]
            soft = one_sided(model, solref, solimp, gap, model["dof_invweight0"][joint.dof])
            direction = units[joint.dof] * inwards
            yield Row(direction, soft.weight, soft.target(qvel[joint.dof] * inwards))


#: The kinds of row in joint space, each from the model, qpos and qvel.
JOINT_ROWS: dict[str, Callable[[SymbolicModel, Vector, Vector], Iterator[Row]]] = {
    "friction loss": _friction_loss_rows,
    "limit": _limit_rows,
}


class Edge(NamedTuple):
    """A direction in which a contact can push, and how many of MuJoCo's rows it stands for."""

    direction: Vector
    rows: int = 1


def _pyramid_edges(contact: Contact, friction: Scalar, jacobian: np.ndarray) -> Iterator[Edge]:
    """normal ± friction x tangent. Along a tangent that no joint can move, the two are one."""
    for tangent in contact.tangents:
        if all(map(is_zero, tangent @ jacobian)):
            yield Edge(contact.normal, 2)
        else:
            yield from (Edge(contact.normal + tangent * (sign * friction)) for sign in (1, -1))


class Cone(NamedTuple):
    """The rows of a contact."""

    edges: Callable[[Contact, Scalar, np.ndarray], Iterator[Edge]]
    #: From the friction to the factor on the bodies' inverse weights.
    compliance: Callable[[Scalar], Scalar]


#: By condim.
CONES = {
    1: Cone(lambda contact, *_: iter([Edge(contact.normal)]), lambda _: 1.0),
    3: Cone(_pyramid_edges, lambda mu: 2 * mu * mu * (1 + mu * mu)),
}


def _condim(mj: mujoco.MjModel, geoms: GeomPair) -> int:
    return int(mj.geom_condim[list(geoms)].max())


def _friction(model: SymbolicModel, geoms: GeomPair) -> Scalar:
    return maximum(maximum(*model["geom_friction"][list(geoms), 0]), _LEAST_FRICTION)


def _mixed(model: SymbolicModel, field: str, geoms: GeomPair) -> Vector:
    return model[field][list(geoms)].sum(axis=0) / 2


def _inverse_mass(model: SymbolicModel, geoms: GeomPair) -> Scalar:
    return model["body_invweight0"][model.mj.geom_bodyid[list(geoms)], 0].sum()


def _gap(model: SymbolicModel, contact: Contact) -> Scalar:
    return contact.distance - model["geom_margin"][list(contact.geoms)].sum()


def _contact_softness(model: SymbolicModel, contact: Contact, compliance: Scalar) -> Softness:
    solref = _mixed(model, "geom_solref", contact.geoms)
    solimp = _mixed(model, "geom_solimp", contact.geoms)
    inverse_mass = _inverse_mass(model, contact.geoms)
    return one_sided(model, solref, solimp, _gap(model, contact), inverse_mass * compliance)


def stiffest_contact(model: SymbolicModel, geoms: GeomPair) -> Scalar:
    """The most mass that a row between two geoms can add along its own direction."""
    compliance = _inverse_mass(model, geoms)
    if _condim(model.mj, geoms) > 1:
        friction = _friction(model, geoms)
        compliance = compliance * 2 * friction * friction
    return stiffest(_mixed(model, "geom_solimp", geoms)) / maximum(compliance, LEAST_COMPLIANCE)


def _contact_rows(
    model: SymbolicModel, contact: Contact, jacobian: np.ndarray, velocity: Vector
) -> Iterator[Row]:
    """With their directions in the world."""
    cone = CONES[_condim(model.mj, contact.geoms)]
    friction = _friction(model, contact.geoms)
    soft = _contact_softness(model, contact, cone.compliance(friction))
    for direction, rows in list(cone.edges(contact, friction, jacobian)):
        weight = soft.weight * rows
        target = soft.target(direction @ velocity)
        yield Row(direction, weight, target, contact=contact, push=direction)


def _rows_at_points(pose: Pose, qvel: Vector, body: int, contact: Contact) -> Iterator[Row]:
    """For a contact between the world and `body`."""
    jacobian = pose.jacobian(body, contact.position)
    velocity = at_point(pose.motions(qvel)[body], contact.position)
    for row in _contact_rows(pose.model, contact, jacobian, velocity):
        yield row._replace(point=tuple(contact.position))


def _rows_in_joint_space(pose: Pose, qvel: Vector, contact: Contact) -> Iterator[Row]:
    first, second = pose.model.mj.geom_bodyid[list(contact.geoms)]
    jacobian = pose.jacobian(second, contact.position) - pose.jacobian(first, contact.position)
    for row in _contact_rows(pose.model, contact, jacobian, jacobian @ qvel):
        yield row._replace(direction=row.direction @ jacobian)


def _contact_pair(pose: Pose, qvel: Vector, contacts: list[Contact]) -> ContactPair:
    first, second = pose.model.mj.geom_bodyid[list(contacts[0].geoms)].tolist()
    if first == 0:
        body = second
        rows = [row for contact in contacts for row in _rows_at_points(pose, qvel, body, contact)]
        # Their directions and points cost nothing more, and are mostly constants that fold.
        costly = [[row.weight, row.target] for row in rows]
    else:
        body = None
        rows = [row for contact in contacts for row in _rows_in_joint_space(pose, qvel, contact)]
        costly = [row.numbers() for row in rows]
    closed = less(functools.reduce(minimum, (_gap(pose.model, one) for one in contacts)), 0.0)
    rows = list(map(Row.with_numbers, rows, skippable(closed, np.array(costly, object))))
    ambiguous = functools.reduce(maximum, (contact.ambiguous for contact in contacts))
    return ContactPair(closed, rows, body, where(closed, ambiguous, 0.0))


def make_constraints(pose: Pose, qpos: Vector, qvel: Vector) -> Constraints:
    """Every row that the model can have."""
    joint_rows = [row for kind in JOINT_ROWS.values() for row in kind(pose.model, qpos, qvel)]
    pairs = [_contact_pair(pose, qvel, contacts) for contacts in collide(pose)]
    return Constraints(joint_rows, pairs)


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The contacts whose cones are not in the table, and limits that need two rows at once."""
    for geoms in colliding_pairs(mj):
        if _condim(mj, geoms) not in CONES:
            yield f"contacts with condim {_condim(mj, geoms)}"
    if (mj.jnt_limited.astype(bool) & (np.ptp(mj.jnt_range, axis=1) < 2 * mj.jnt_margin)).any():
        yield "joint margins that overlap"
