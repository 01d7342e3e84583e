"""The `MjData` fields that tasks read, and contact forces, from one solved pass over the dynamics."""

from collections.abc import Callable

import numpy as np

from rbench_jax.physics.engine import APPLIED_FORCE
from rbench_jax.physics.fast.algebra import wrench, zeros
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.smooth import centre_of_mass
from rbench_jax.physics.fast.solver import Problem, Solution, row_forces


def _site_xpos(problem: Problem, _: Solution) -> np.ndarray:
    pose = problem.pose
    places = map(pose.place, pose.model.mj.site_bodyid, pose.model["site_pos"])
    return np.array([pose.origin + place for place in places], object).reshape(-1, 3)


def _tree_centre(pose: Pose, body: int) -> np.ndarray:
    tree = np.flatnonzero(pose.model.mj.body_rootid == pose.model.mj.body_rootid[body]).tolist()
    masses = pose.model["body_mass"][tree]
    return masses @ np.array([centre_of_mass(pose, member) for member in tree]) * (1 / masses.sum())


def _cfrc_ext(problem: Problem, solution: Solution) -> np.ndarray:
    """Contacts and pushes on each body, about the centre of mass of its tree."""
    pose, mj = problem.pose, problem.pose.model.mj
    wrenches = np.array(
        [wrench(pose.model[APPLIED_FORCE][body, :3], centre_of_mass(pose, body)) for body in range(mj.nbody)]
    )
    pushes: dict[int, tuple] = {}
    for row, force in row_forces(problem, solution):
        if row.contact:
            pushes[id(row.contact)] = (row.contact, pushes.get(id(row.contact), (None, 0.0))[1] + row.push * force)
    for contact, push in pushes.values():
        first, second = mj.geom_bodyid[list(contact.geoms)]
        wrenches[first] -= wrench(push, contact.position)
        wrenches[second] += wrench(push, contact.position)
    moved = [
        np.concatenate(
            [wrenches[body, :3] - wrench(wrenches[body, 3:], _tree_centre(pose, body))[:3], wrenches[body, 3:]]
        )
        for body in range(1, mj.nbody)
    ]
    return np.array([zeros(6), *moved])


def _qfrc_constraint(problem: Problem, solution: Solution) -> np.ndarray:
    forces, pose = zeros(len(solution.qacc)), problem.pose
    for row, force in row_forces(problem, solution):
        push = row.direction * force
        if row.contact and row.point:
            push = push @ pose.jacobian(pose.model.mj.geom_bodyid[row.contact.geoms[1]], row.contact.position)
        forces += push
    return forces


def forces_between_bodies(problem: Problem, solution: Solution) -> np.ndarray:
    mj = problem.pose.model.mj
    forces = zeros(mj.nbody, mj.nbody, 3)
    for row, force in row_forces(problem, solution):
        if row.contact:
            first, second = mj.geom_bodyid[list(row.contact.geoms)]
            forces[second, first] += row.push * force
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
    return np.concatenate([zeros(0), *(READINGS[name](problem, solution).ravel() for name in names)])
