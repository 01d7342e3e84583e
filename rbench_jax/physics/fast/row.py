"""A soft constraint. Its force is -weight x (its acceleration - target), within bounds."""

from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.collision_primitive import Contact
from rbench_jax.symbolic import Scalar, Vector


class Row(NamedTuple):
    """Pushes only, unless it is `two_sided` or has `dry_friction`, which bounds it both ways."""

    #: In joint space. On a plane it is in the world: at a `point`, or else a spatial force.
    direction: Vector
    weight: Scalar  # zero while the constraint is open
    target: Scalar
    dry_friction: Scalar | None = None
    two_sided: bool = False  # as an equality is
    point: tuple[Scalar, ...] = ()
    contact: Contact | None = None
    #: For a contact, the direction in the world of the force on its second geom.
    push: Vector | None = None
    #: And of the torque that comes with it, about the contact's position.
    twist: Vector | None = None

    def numbers(self) -> list[Scalar]:
        """All that the solver reads of a contact's row."""
        return [self.weight, self.target, *self.direction, *self.point]

    def with_numbers(self, numbers: Vector) -> Row:
        """A row of this shape, from what `numbers` gave. What is left out stays as it is."""
        direction, point = np.split(numbers[2:], [len(self.direction)])
        return self._replace(
            weight=numbers[0],
            target=numbers[1],
            direction=direction if len(direction) else self.direction,
            point=tuple(point) or self.point,
        )


class ContactPair(NamedTuple):
    """The rows between a plane and a geom, or of a pool's slot. Open ones cost almost nothing."""

    closed: Scalar  # whether any of them is
    rows: list[Row]
    #: On a plane, the geom's body. Rows that act on it are far cheaper than those in joint space.
    body: int | None
    #: 1 where C may have other contacts than these.
    ambiguous: Scalar
