"""Active-set Newton on MuJoCo's convex, piecewise quadratic problem for the accelerations.

Each row's residual (its acceleration less its target) says which piece the row is on. One iteration
minimises exactly on those pieces, and is final if no row has left its own. The residuals are also the
warm start, so most solves take a single iteration.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.algebra import at_point, point_inertia, solve, symmetric, wrench, zeros
from rbench_jax.physics.fast.constraint import Constraints, Row
from rbench_jax.physics.fast.graph import Scalar, Term, Vector, absolute, clip, less, maximum, vector, where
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
    residuals: Vector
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


def _minimise(problem: Problem, residuals: Vector) -> Vector:
    pose, constraints = problem.pose, problem.constraints
    pieces = map(_linearised, constraints.rows, residuals)

    def totals(rows: list[Row], size: int) -> tuple[np.ndarray, Vector]:
        matrix, force = zeros(size, size), zeros(size)
        for row, (stiffness, offset) in zip(rows, pieces, strict=False):
            matrix += np.outer(row.direction * stiffness, row.direction)
            force += row.direction * offset
        return matrix, force

    joint_stiffness, joint_offsets = totals(constraints.joint_rows, len(problem.joint_forces))
    inertias, wrenches = problem.inertias.copy(), problem.wrenches.copy()
    for contact in constraints.floor_contacts:
        matrix, force = totals(contact.rows, 3)
        inertias[contact.body] += point_inertia(symmetric(matrix), contact.position)
        wrenches[contact.body] += wrench(force, contact.position)
    forces = pose.joint_forces(wrenches) + problem.joint_forces + joint_offsets
    return solve(pose.joint_inertia(inertias) + joint_stiffness, forces)


def _residuals(problem: Problem, qacc: Vector) -> Vector:
    motions = problem.pose.motions(qacc)
    residuals = [row.direction @ qacc - row.target for row in problem.constraints.joint_rows]
    for contact in problem.constraints.floor_contacts:
        acceleration = at_point(motions[contact.body], contact.position)
        residuals += [row.direction @ acceleration - row.target for row in contact.rows]
    return vector(residuals)


def row_forces(problem: Problem, solution: Solution) -> Iterator[tuple[Row, Scalar]]:
    for row, residual in zip(problem.constraints.rows, solution.residuals, strict=True):
        force = -row.weight * residual
        yield row, maximum(force, 0.0) if row.dry_friction is None else clip(force, -row.dry_friction, row.dry_friction)


def solve_smoothly(problem: Problem, warm_start: Vector, wanted: Scalar) -> Solution:
    """The same answer, as one linear solve on the pieces that it lies on. Its derivative is the implicit one."""
    solution = solve_constraints(problem, warm_start, wanted)
    qacc = _minimise(problem, solution.residuals)
    return Solution(qacc * wanted, _residuals(problem, qacc), solution.unsettled)


def solve_constraints(problem: Problem, warm_start: Vector, wanted: Scalar) -> Solution:
    """Solve where `wanted` is 1. A settled lane holds still while others iterate, so lanes stay independent."""
    graph, rows = problem.pose.model.graph, problem.constraints.rows

    def unfinished(count: Term, _qacc: Vector, _residuals: Vector, unsettled: Vector) -> Term:
        return less(count, unsettled[0] * MAX_ITERATIONS)

    def iterate(count: Term, qacc: Vector, old: Vector, unsettled: Vector) -> tuple[Vector, Vector, Vector]:
        minimum = _minimise(problem, old)
        new = _residuals(problem, minimum)
        overshoot = functools.reduce(maximum, map(_overshoot, rows, old, new), 0.0)
        moving, left_its_piece = less(0.0, unsettled[0]), less(_TOLERANCE[graph.dtype], overshoot)
        stride = unsettled[0] * where(left_its_piece, where(less(count, _WHOLE_STEPS), 1.0, 0.5), 1.0)
        return (
            vector(where(moving, fresh, kept) for fresh, kept in zip(minimum, qacc, strict=True)),
            old + (vector(map(_next_guess, rows, old, new)) - old) * stride,
            vector([where(left_its_piece, unsettled[0], 0.0)]),
        )

    qacc, residuals, unsettled = graph.loop(
        unfinished, iterate, zeros(len(problem.joint_forces)), warm_start, vector([wanted])
    )
    return Solution(qacc, residuals, unsettled[0])
