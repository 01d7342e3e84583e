"""The friction pyramid of a contact: the edges along which it pushes, and how soft they are."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.collision_primitive import Contact
from rbench_jax.physics.fast.contact_parameters import ContactParameters, Material
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.row import Row
from rbench_jax.physics.fast.softness import LEAST_COMPLIANCE, Softness, one_sided, stiffest
from rbench_jax.symbolic import Scalar, Vector, is_zero, maximum


class Edge(NamedTuple):
    """A direction in which a contact can push, and how many of MuJoCo's rows it stands for."""

    push: Vector
    rows: int = 1

    def row(self, contact: Contact, soft: Softness, direction: Vector, velocity: Vector) -> Row:
        """From the edge's direction and the velocity, in one space."""
        target = soft.target(direction @ velocity)
        return Row(direction, soft.weight * self.rows, target, contact=contact, push=self.push)


#: By condim, the axes along which a contact has friction.
CONES: dict[int, Callable[[Contact], tuple[Vector, ...]]] = {
    1: lambda _: (),
    3: lambda contact: contact.tangents,
}


def edges(contact: Contact, friction: Vector, jacobian: np.ndarray) -> Iterator[Edge]:
    """normal ± friction x axis. Along an axis that no joint can move, the two are one."""
    if not len(friction):
        yield Edge(contact.normal)
    for axis, coefficient in zip(CONES[len(friction) + 1](contact), friction, strict=True):
        if all(map(is_zero, axis @ jacobian)):
            yield Edge(contact.normal, 2)
        else:
            yield from (Edge(contact.normal + axis * (sign * coefficient)) for sign in (1, -1))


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
