"""The force of each contact, from one solved pass."""

import itertools
from collections.abc import Iterator

from rbench_jax.physics.fast.algebra import zeros
from rbench_jax.physics.fast.collision_primitive import Contact
from rbench_jax.physics.fast.solver import Problem, Solution, row_forces
from rbench_jax.symbolic import Vector


def contact_forces(problem: Problem, solution: Solution) -> Iterator[tuple[Contact, Vector]]:
    """`mj_contactForce` in the world's axes: each contact's force on its second geom."""
    forces = [(row, force) for row, force in row_forces(problem, solution) if row.contact]
    for _, group in itertools.groupby(forces, lambda pair: id(pair[0].contact)):
        rows, sizes = zip(*group, strict=True)
        pushes = (row.push * size for row, size in zip(rows, sizes, strict=True))
        yield rows[0].contact, sum(pushes, zeros(3))
