"""The force of each contact, from one solved pass."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from rbench_jax.physics.fast.algebra import zeros
from rbench_jax.physics.fast.collision_primitive import Contact
from rbench_jax.physics.fast.solver import Problem, Solution, row_forces
from rbench_jax.symbolic import Vector


class ContactForce(NamedTuple):
    """What a contact does to its second geom, in the world's axes."""

    contact: Contact
    force: Vector
    torque: Vector  # about the contact's position


def contact_forces(problem: Problem, solution: Solution) -> Iterator[ContactForce]:
    """`mj_contactForce`, for each contact."""
    forces = [(row, force) for row, force in row_forces(problem, solution) if row.contact]
    for _, group in itertools.groupby(forces, lambda pair: id(pair[0].contact)):
        rows, sizes = zip(*group, strict=True)
        pushes = (row.push * size for row, size in zip(rows, sizes, strict=True))
        twists = (row.twist * size for row, size in zip(rows, sizes, strict=True))
        yield ContactForce(rows[0].contact, sum(pushes, zeros(3)), sum(twists, zeros(3)))
