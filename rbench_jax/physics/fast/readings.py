"""The `MjData` fields that tasks read, and contact forces, from one solved pass."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from rbench_jax.physics.engine import APPLIED_FORCE
from rbench_jax.physics.fast.algebra import cross, wrench, zeros
from rbench_jax.physics.fast.collision_primitive import Contact
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.smooth import centre_of_mass
from rbench_jax.physics.fast.solver import Problem, Solution, row_forces
from rbench_jax.symbolic import Vector


def _site_xpos(problem: Problem, _: Solution) -> np.ndarray:
    pose = problem.pose
    places = map(pose.place, pose.model.mj.site_bodyid, pose.model["site_pos"])
    return np.array([pose.origin + place for place in places], object).reshape(-1, 3)


def _tree_centre(pose: Pose, body: int) -> np.ndarray:
    tree = np.flatnonzero(pose.model.mj.body_rootid == pose.model.mj.body_rootid[body]).tolist()
    masses = pose.model["body_mass"][tree]
    centres = np.array([centre_of_mass(pose, member) for member in tree])
    return masses @ centres * (1 / masses.sum())


def _contact_forces(problem: Problem, solution: Solution) -> Iterator[tuple[Contact, Vector]]:
    """`mj_contactForce` in the world's axes: each contact's force on its second geom."""
    forces = [(row, force) for row, force in row_forces(problem, solution) if row.contact]
    for _, group in itertools.groupby(forces, lambda pair: id(pair[0].contact)):
        rows, sizes = zip(*group, strict=True)
        pushes = (row.push * size for row, size in zip(rows, sizes, strict=True))
        yield rows[0].contact, sum(pushes, zeros(3))


def _cfrc_ext(problem: Problem, solution: Solution) -> np.ndarray:
    """Contacts and pushes on each body, about the centre of mass of its tree."""
    pose = problem.pose
    mj = pose.model.mj
    pushes = pose.model[APPLIED_FORCE][:, :3]
    centres = (centre_of_mass(pose, body) for body in range(mj.nbody))
    wrenches = np.array(list(map(wrench, pushes, centres)))
    for contact, force in list(_contact_forces(problem, solution)):
        first, second = mj.geom_bodyid[list(contact.geoms)]
        wrenches[first] -= wrench(force, contact.position)
        wrenches[second] += wrench(force, contact.position)
    wrenches[0] = 0.0
    for body in range(1, mj.nbody):
        wrenches[body, :3] -= cross(_tree_centre(pose, body), wrenches[body, 3:])
    return wrenches


def _qfrc_constraint(problem: Problem, solution: Solution) -> np.ndarray:
    """Jᵀ times the rows' forces."""
    pose = problem.pose
    forces = zeros(len(solution.qacc))
    for row, force in row_forces(problem, solution):
        push = row.direction * force
        if row.contact and row.point:
            body = pose.model.mj.geom_bodyid[row.contact.geoms[1]]
            push = push @ pose.jacobian(body, row.contact.position)
        forces += push
    return forces


def forces_between_bodies(problem: Problem, solution: Solution) -> np.ndarray:
    """The contact force on each body from each other, as bodies x bodies x 3."""
    mj = problem.pose.model.mj
    forces = zeros(mj.nbody, mj.nbody, 3)
    for contact, force in _contact_forces(problem, solution):
        first, second = mj.geom_bodyid[list(contact.geoms)]
        forces[second, first] += force
    return forces - forces.swapaxes(0, 1)


READINGS: dict[str, Callable[[Problem, Solution], np.ndarray]] = {
    "xpos": lambda problem, _: problem.pose.xpos + problem.pose.origin,
    "xmat": lambda problem, _: problem.pose.xmat,
    "site_xpos": _site_xpos,
    "cfrc_ext": _cfrc_ext,
    "qfrc_constraint": _qfrc_constraint,
}


def read(names: tuple[str, ...], problem: Problem, solution: Solution) -> np.ndarray:
    """The named fields, flattened and joined."""
    fields = [READINGS[name](problem, solution).ravel() for name in names]
    return np.concatenate([zeros(0), *fields])
