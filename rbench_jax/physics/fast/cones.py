"""The friction pyramid of a contact: the edges along which it pushes, and how soft they are."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.algebra import at_point, zeros
from rbench_jax.physics.fast.collision_primitive import Contact
from rbench_jax.physics.fast.contact_parameters import ContactParameters, Material
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.row import Row
from rbench_jax.physics.fast.softness import LEAST_COMPLIANCE, Softness, one_sided, stiffest
from rbench_jax.symbolic import Scalar, Vector, is_zero, maximum


class Edge(NamedTuple):
    """A direction in which a contact can push, and how many of MuJoCo's rows it stands for."""

    wrench: Vector  # the torque about the contact's position, then the force
    rows: int = 1

    def row(self, contact: Contact, soft: Softness, direction: Vector, velocity: Vector) -> Row:
        """From the edge's direction and the velocity, in one space."""
        twist, push = np.split(self.wrench, 2)
        target = soft.target(direction @ velocity)
        weight = soft.weight * self.rows
        return Row(direction, weight, target, contact=contact, push=push, twist=twist)


def _along(axis: Vector) -> Vector:
    return np.concatenate([zeros(3), axis])


def _about(axis: Vector) -> Vector:
    return np.concatenate([axis, zeros(3)])


def _sliding(contact: Contact) -> list[Vector]:
    return list(map(_along, contact.tangents))


#: By condim, the motions that a contact's friction resists.
CONES: dict[int, Callable[[Contact], list[Vector]]] = {
    1: lambda _: [],
    3: _sliding,
    4: lambda contact: [*_sliding(contact), _about(contact.normal)],
    6: lambda contact: [*_sliding(contact), *map(_about, (contact.normal, *contact.tangents))],
}


def edges(contact: Contact, friction: Vector, motions: np.ndarray) -> Iterator[Edge]:
    """normal ± friction x axis. On an axis that no joint can move, the two are one.

    `motions` has what each dof does to the second geom against the first, at the contact.
    """
    normal = _along(contact.normal)
    if not len(friction):
        yield Edge(normal)
    for axis, coefficient in zip(CONES[len(friction) + 1](contact), friction, strict=True):
        if all(map(is_zero, motions @ axis)):
            yield Edge(normal, 2)
        else:
            yield from (Edge(normal + axis * (sign * coefficient)) for sign in (1, -1))


def motions_at(contact: Contact, motions: np.ndarray) -> np.ndarray:
    """Spatial motions, moved from the origin to the contact."""
    return np.array(
        [[*motion[:3], *at_point(motion, contact.position)] for motion in motions], object
    )


def _compliance(model: SymbolicModel, parameters: ContactParameters) -> Scalar:
    """Every edge takes that of the first: 2μ²(1 + μ²) / impratio times the inverse mass."""
    if not len(parameters.friction):
        return parameters.inverse_mass
    squared = parameters.friction[0] * parameters.friction[0]
    return parameters.inverse_mass * (squared * (1 + squared) * (2 / model.mj.opt.impratio))


def contact_softness(
    model: SymbolicModel, material: Material, parameters: ContactParameters, contact: Contact
) -> Softness:
    """Of each of the contact's edges."""
    gap = contact.distance - parameters.margin
    return one_sided(model, material.solref, material.solimp, gap, _compliance(model, parameters))


def stiffest_contact(
    model: SymbolicModel, material: Material, parameters: ContactParameters
) -> Scalar:
    """The most mass that an edge can add along its own direction."""
    squared_length: Scalar = 1.0
    for coefficient in parameters.friction:
        squared_length = maximum(squared_length, 1 + coefficient * coefficient)
    compliance = maximum(_compliance(model, parameters), LEAST_COMPLIANCE)
    return stiffest(material.solimp) * squared_length / compliance
