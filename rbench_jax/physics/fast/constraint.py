"""`mj_makeConstraint`: soft constraints as rows."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast import contact_parameters
from rbench_jax.physics.fast.algebra import at_point
from rbench_jax.physics.fast.collision import collide, moving_pairs
from rbench_jax.physics.fast.collision_primitive import Contact
from rbench_jax.physics.fast.cones import CONES, contact_softness, edges
from rbench_jax.physics.fast.contact_parameters import condim_of, material_of, parameters_of
from rbench_jax.physics.fast.joint_rows import JOINT_ROWS
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.row import Row
from rbench_jax.physics.fast.softness import (
    Softness,
)
from rbench_jax.physics.pairs import Pair
from rbench_jax.symbolic import (
    Scalar,
    Vector,
    less,
    maximum,
    minimum,
    skippable,
    where,
)

#: The bits of `disableflags` that this stage answers for.
DISABLE_FLAGS = (
    int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    | int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT)
    | int(mujoco.mjtDisableBit.mjDSBL_REFSAFE)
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


def _contact_rows(
    contact: Contact, friction: Vector, soft: Softness, jacobian: np.ndarray, velocity: Vector
) -> Iterator[Row]:
    """With their directions in the world."""
    for edge in edges(contact, friction, jacobian):
        target = soft.target(edge.push @ velocity)
        yield Row(edge.push, soft.weight * edge.rows, target, contact=contact, push=edge.push)


def _contact_pair(pose: Pose, qvel: Vector, pair: Pair) -> ContactPair:
    model = pose.model
    material = material_of(model.mj, pair)
    parameters = parameters_of(model, pair)
    contacts = collide(pose, pair.geoms, parameters.margin + parameters.gap)
    first, second = model.mj.geom_bodyid[list(pair.geoms)].tolist()
    rows = []
    for contact in contacts:
        soft = contact_softness(model, material, parameters, contact)
        jacobian = pose.jacobian(second, contact.position) - pose.jacobian(first, contact.position)
        if first == 0:
            velocity = at_point(pose.motions(qvel)[second], contact.position)
            for row in _contact_rows(contact, parameters.friction, soft, jacobian, velocity):
                rows.append(row._replace(point=tuple(contact.position)))
        else:
            for row in _contact_rows(contact, parameters.friction, soft, jacobian, jacobian @ qvel):
                rows.append(row._replace(direction=row.direction @ jacobian))
    costly = [row.numbers() if first else [row.weight, row.target] for row in rows]
    nearest = functools.reduce(minimum, (contact.distance for contact in contacts))
    closed = less(nearest, parameters.margin)
    rows = list(map(Row.with_numbers, rows, skippable(closed, np.array(costly, object))))
    ambiguous = functools.reduce(maximum, (contact.ambiguous for contact in contacts))
    return ContactPair(closed, rows, None if first else second, where(closed, ambiguous, 0.0))


def make_constraints(pose: Pose, qpos: Vector, qvel: Vector) -> Constraints:
    """Every row that the model can have."""
    joint_rows = [row for kind in JOINT_ROWS.values() for row in kind(pose, qpos, qvel)]
    pairs = [_contact_pair(pose, qvel, pair) for pair in moving_pairs(pose.model.mj)]
    return Constraints(joint_rows, pairs)


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """What of the model's contacts the rows do not follow."""
    yield from contact_parameters.lacks(mj)
    for pair in moving_pairs(mj):
        if condim_of(mj, pair) not in CONES:
            yield f"contacts with condim {condim_of(mj, pair)}"
