"""`mj_makeConstraint`: soft constraints as rows."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast.algebra import at_point
from rbench_jax.physics.fast.collision import collide
from rbench_jax.physics.fast.collision_primitive import Contact
from rbench_jax.physics.fast.joint_rows import JOINT_ROWS
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.row import Row
from rbench_jax.physics.fast.softness import (
    LEAST_COMPLIANCE,
    Softness,
    one_sided,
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
_ZERO_FIELDS = ("geom_adhesion", "geom_gap", "geom_priority", "geom_surfacevel")
#: The bits of `disableflags` that this stage answers for.
DISABLE_FLAGS = int(mujoco.mjtDisableBit.mjDSBL_CONTACT) | int(
    mujoco.mjtDisableBit.mjDSBL_FILTERPARENT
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
    joint_rows = [row for kind in JOINT_ROWS.values() for row in kind(pose, qpos, qvel)]
    pairs = [_contact_pair(pose, qvel, contacts) for contacts in collide(pose)]
    return Constraints(joint_rows, pairs)


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """What of the model's contacts the rows do not follow."""
    if mj.npair:
        yield "explicit contact pairs"
    if mj.nexclude:
        yield "contact exclusions"
    if mj.opt.disableflags & DISABLE_FLAGS:
        yield "the contact and filterparent flags"
    yield from (name for name in _ZERO_FIELDS if getattr(mj, name).any())
    for geoms in colliding_pairs(mj):
        if _condim(mj, geoms) not in CONES:
            yield f"contacts with condim {_condim(mj, geoms)}"
