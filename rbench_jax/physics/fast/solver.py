"""Active-set Newton on MuJoCo's convex, piecewise quadratic problem for the accelerations.

Each row's residual (its acceleration less its target) says which piece the row is on. One iteration
minimises exactly on those pieces, and is final if no row has left its own. The residuals are also the
warm start, so most solves take a single iteration.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.algebra import Factored, at_point, point_inertia, symmetric, wrench, zeros
from rbench_jax.physics.fast.constraint import Constraints, Row, Touch
from rbench_jax.physics.fast.graph import Scalar, Term, Vector, absolute, clip, less, maximum, seldom, vector, where
from rbench_jax.physics.fast.kinematics import Pose

MAX_ITERATIONS = 30
# Whole steps can cycle between pieces; half steps break the cycle.
_WHOLE_STEPS = 6
# How far a residual may stray past its piece, in m/s² or rad/s². Accelerations reach 1e3, so less is rounding.
_TOLERANCE = {np.dtype(np.float32): 1e-3, np.dtype(np.float64): 1e-9}


class Problem(NamedTuple):
    pose: Pose
    inertias: np.ndarray
    wrenches: np.ndarray
    joint_forces: Vector
    constraints: Constraints


class Solution(NamedTuple):
    qacc: Vector
    warm_start: Vector
    unsettled: Scalar  # 1 where the iteration cap was reached


def _linearised(row: Row, residual: Scalar) -> tuple[Scalar, Scalar]:
    """On the piece that holds `residual`, the row's force is offset - stiffness x acceleration."""
    if row.dry_friction is None:
        stiffness = where(less(residual, 0.0), row.weight, 0.0)
        return stiffness, stiffness * row.target
    sticking = less(absolute(residual) * row.weight, row.dry_friction)
    sliding_force = where(less(residual, 0.0), row.dry_friction, -row.dry_friction)
    return where(sticking, row.weight, 0.0), where(sticking, row.weight * row.target, sliding_force)


def _overshoot(row: Row, old: Scalar, new: Scalar) -> Scalar:
    """How far `new` lies outside the piece that holds `old`."""
    beyond = where(less(old, 0.0), new, -new)
    if row.dry_friction is not None:
        reach = row.dry_friction / where(less(0.0, row.weight), row.weight, 1.0)
        beyond = where(less(absolute(old) * row.weight, row.dry_friction), absolute(new) - reach, beyond + reach)
    return where(less(0.0, row.weight), beyond, 0.0)


def _next_guess(row: Row, old: Scalar, new: Scalar) -> Scalar:
    if row.dry_friction is None:
        return new
    # Sliding one way and then the other means that the answer lies between: try sticking.
    was_sticking = less(absolute(old) * row.weight, row.dry_friction)
    return where(was_sticking, new, where(less(old * new, 0.0), 0.0, new))


def _stiffness_and_force(rows: list[Row], residuals: Iterable[Scalar], size: int) -> tuple[np.ndarray, Vector]:
    matrix, force = zeros(size, size), zeros(size)
    for row, residual in zip(rows, residuals, strict=True):
        stiffness, offset = _linearised(row, residual)
        matrix += np.outer(row.direction * stiffness, row.direction)
        force += row.direction * offset
    return symmetric(matrix), force


def _on_body(rows: list[Row], residuals: Vector) -> np.ndarray:
    """Floor contacts as a spatial inertia, with their wrench as a last row."""
    total = zeros(7, 6)
    for _, own in itertools.groupby(zip(rows, residuals, strict=True), lambda pair: id(pair[0].contact)):
        own_rows, own_residuals = zip(*own, strict=True)
        (matrix, force), position = _stiffness_and_force(own_rows, own_residuals, 3), own_rows[0].contact.position
        total += np.vstack([point_inertia(matrix, position), wrench(force, position)])
    return total


def _by_group(constraints: Constraints, per_row: Vector) -> list[Vector]:
    """The joints' part, then each touch's."""
    sizes = [len(constraints.joint_rows), *(len(touch.rows) for touch in constraints.touches)]
    return np.split(per_row, np.cumsum(sizes)[:-1])


def _matters(touch: Touch, moving: Scalar) -> Scalar:
    return less(0.0, where(touch.closed, moving, 0.0))


def _minimise(problem: Problem, residuals: Vector, moving: Scalar) -> Vector:
    """Valid in the lanes where `moving` is 1."""
    pose, constraints, size = problem.pose, problem.constraints, len(problem.joint_forces)
    of_joints, *of_touches = _by_group(constraints, residuals)
    on_joints = np.vstack(_stiffness_and_force(constraints.joint_rows, of_joints, size))
    on_bodies = np.concatenate([problem.inertias, problem.wrenches[:, None]], axis=1)
    for touch, own in zip(constraints.touches, of_touches, strict=True):
        if touch.on_floor is None:
            on_joints += seldom(_matters(touch, moving), np.vstack(_stiffness_and_force(touch.rows, own, size)))
        else:
            on_bodies[touch.on_floor] += seldom(_matters(touch, moving), _on_body(touch.rows, own))
    forces = pose.joint_forces(on_bodies[:, -1]) + problem.joint_forces + on_joints[-1]
    return Factored(pose.joint_inertia(on_bodies[:, :-1]) + on_joints[:-1]).solve(forces)


def _residuals(problem: Problem, qacc: Vector) -> Vector:
    motions = problem.pose.motions(qacc)
    residuals = [row.direction @ qacc - row.target for row in problem.constraints.joint_rows]
    for _, rows, body in problem.constraints.touches:
        for row in rows:
            acceleration = at_point(motions[body], row.contact.position) if body and row.contact else qacc
            residuals.append(row.direction @ acceleration - row.target)
    return vector(residuals)


def row_forces(problem: Problem, solution: Solution) -> Iterator[tuple[Row, Scalar]]:
    for row, residual in zip(problem.constraints.rows, _residuals(problem, solution.qacc), strict=True):
        force = -row.weight * residual
        yield row, maximum(force, 0.0) if row.dry_friction is None else clip(force, -row.dry_friction, row.dry_friction)


def solve_smoothly(problem: Problem, warm_start: Vector, wanted: Scalar) -> Solution:
    """The same answer, as one linear solve on the pieces that it lies on. Its derivative is the implicit one."""
    solution = solve_constraints(problem, warm_start, wanted)
    return solution._replace(qacc=_minimise(problem, solution.warm_start, wanted) * wanted)


def _checked(rows: list[Row], old: Vector, new: Vector, stride: Scalar) -> Vector:
    """The next guess at each residual, and last, the farthest that any has left its piece."""
    guesses = old + (vector(map(_next_guess, rows, old, new)) - old) * stride
    return vector([*guesses, functools.reduce(maximum, map(_overshoot, rows, old, new), 0.0)])


def solve_constraints(problem: Problem, warm_start: Vector, wanted: Scalar) -> Solution:
    """Solve where `wanted` is 1. A settled lane holds still while others iterate, so lanes stay independent."""
    graph, constraints = problem.pose.model.graph, problem.constraints

    def unfinished(count: Term, _qacc: Vector, _residuals: Vector, unsettled: Vector) -> Term:
        return less(count, unsettled[0] * MAX_ITERATIONS)

    def iterate(count: Term, qacc: Vector, guesses: Vector, unsettled: Vector) -> tuple[Vector, Vector, Vector]:
        moving = unsettled[0]
        minimum, stride = _minimise(problem, guesses, moving), moving * where(less(count, _WHOLE_STEPS), 1.0, 0.5)
        olds, news = _by_group(constraints, guesses), _by_group(constraints, _residuals(problem, minimum))
        checked = [_checked(constraints.joint_rows, olds[0], news[0], stride)]
        for touch, old, new in zip(constraints.touches, olds[1:], news[1:], strict=True):
            checked.append(seldom(_matters(touch, moving), _checked(touch.rows, old, new, stride), vector([*old, 0.0])))
        overshoot = functools.reduce(maximum, (group[-1] for group in checked))
        return (
            vector(where(less(0.0, moving), fresh, kept) for fresh, kept in zip(minimum, qacc, strict=True)),
            np.concatenate([group[:-1] for group in checked]),
            vector([where(less(_TOLERANCE[graph.dtype], overshoot), moving, 0.0)]),
        )

    # A row that has only now closed most likely pushes.
    start = vector(
        where(less(0.0, row.weight), own, -1.0) for row, own in zip(constraints.rows, warm_start, strict=True)
    )
    qacc, residuals, unsettled = graph.loop(
        unfinished, iterate, zeros(len(problem.joint_forces)), start, vector([wanted])
    )
    return Solution(qacc, residuals, unsettled[0])
