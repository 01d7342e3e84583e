"""Active-set Newton on MuJoCo's convex, piecewise quadratic problem for the accelerations.

Each row's residual (its acceleration less its target) says which piece the row is on. One iteration
minimises exactly on those pieces, and is final if no row has left its own. The residuals are also the
warm start, so most solves take a single iteration.
"""

import functools
import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.algebra import Factored, at_point, point_inertia, symmetric, wrench, zeros
from rbench_jax.physics.fast.alike import Alike
from rbench_jax.physics.fast.constraint import Constraints, Row
from rbench_jax.physics.fast.graph import Scalar, Term, Vector, absolute, clip, less, maximum, vector, where
from rbench_jax.physics.fast.kinematics import Pose

MAX_ITERATIONS = 30
# Whole steps can cycle between pieces; half steps break the cycle.
_WHOLE_STEPS = 6
# How far a residual may stray past its piece, in m/s² or rad/s². Accelerations reach 1e3, so less is rounding.
_TOLERANCE = {np.dtype(np.float32): 1e-3, np.dtype(np.float64): 1e-9}
# A row that lies on the edge of its piece can flip for ever on rounding alone. If it is still within this many
# tolerances at the last iteration, either piece gives the answer.
_FLIPPING = 30.0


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


def _stiffness_and_force(rows: list[Row], residuals: Vector) -> tuple[np.ndarray, Vector]:
    size = len(rows[0].direction)
    matrix, force = zeros(size, size), zeros(size)
    for row, residual in zip(rows, residuals, strict=True):
        stiffness, offset = _linearised(row, residual)
        matrix, force = matrix + np.outer(row.direction * stiffness, row.direction), force + row.direction * offset
    return symmetric(matrix), force


def _load(rows: list[Row], residuals: Vector) -> np.ndarray:
    """What the rows add to the inertia, with their force as a last row. Spatial, for rows that act at points."""
    if not rows[0].point:
        return np.vstack(_stiffness_and_force(rows, residuals))
    total = zeros(7, 6)
    for point, own in itertools.groupby(zip(rows, residuals, strict=True), lambda pair: pair[0].point):
        matrix, force = _stiffness_and_force(*zip(*own, strict=True))
        total += np.vstack([point_inertia(matrix, vector(point)), wrench(force, vector(point))])
    return total


def _residuals(rows: list[Row], acceleration: Vector) -> Vector:
    """`acceleration` is of the joints or, for rows that act at points, of their body."""
    return vector(
        row.direction @ (at_point(acceleration, vector(row.point)) if row.point else acceleration) - row.target
        for row in rows
    )


def _accelerations(problem: Problem, qacc: Vector) -> list[Vector]:
    """As each touch's rows take it."""
    motions = problem.pose.motions(qacc)
    return [qacc if touch.body is None else motions[touch.body] for touch in problem.constraints.touches]


def _by_group(constraints: Constraints, per_row: Vector) -> list[Vector]:
    """The joints' part, then each touch's."""
    sizes = [len(constraints.joint_rows), *(len(touch.rows) for touch in constraints.touches)]
    return np.split(per_row, np.cumsum(sizes)[:-1])


def _minimise(problem: Problem, of_joints: Vector, loads: Iterable[np.ndarray]) -> Vector:
    """Given the residuals of the joints' rows, and each touch's `_load`."""
    pose, (joint_rows, touches), size = problem.pose, problem.constraints, len(problem.joint_forces)
    on_joints = _load(joint_rows, of_joints) if joint_rows else zeros(size + 1, size)
    on_bodies = np.concatenate([problem.inertias, problem.wrenches[:, None]], axis=1)
    for touch, load in zip(touches, loads, strict=True):
        (on_joints if touch.body is None else on_bodies[touch.body])[...] += load
    forces = pose.joint_forces(on_bodies[:, -1]) + problem.joint_forces + on_joints[-1]
    return Factored(pose.joint_inertia(on_bodies[:, :-1]) + on_joints[:-1]).solve(forces)


def row_forces(problem: Problem, solution: Solution) -> Iterator[tuple[Row, Scalar]]:
    (joint_rows, touches), qacc = problem.constraints, solution.qacc
    residuals = map(
        _residuals, [joint_rows, *(touch.rows for touch in touches)], [qacc, *_accelerations(problem, qacc)]
    )
    for row, residual in zip(problem.constraints.rows, itertools.chain(*residuals), strict=True):
        force = -row.weight * residual
        yield row, maximum(force, 0.0) if row.dry_friction is None else clip(force, -row.dry_friction, row.dry_friction)


def solve_smoothly(problem: Problem, warm_start: Vector, wanted: Scalar) -> Solution:
    """The same answer, as one linear solve on the pieces that it lies on. Its derivative is the implicit one."""
    solution = solve_constraints(problem, warm_start, wanted)
    of_joints, *of_touches = _by_group(problem.constraints, solution.warm_start)
    loads = map(_load, (touch.rows for touch in problem.constraints.touches), of_touches)
    return solution._replace(qacc=_minimise(problem, of_joints, loads) * wanted)


def _checked(rows: list[Row], old: Vector, acceleration: Vector, stride: Vector) -> Vector:
    """The next guess at each residual, and last, the farthest that any has left its piece."""
    new = _residuals(rows, acceleration)
    guesses = old + (vector(map(_next_guess, rows, old, new)) - old) * stride
    return vector([*guesses, functools.reduce(maximum, map(_overshoot, rows, old, new), 0.0)])


def _first_guesses(weights: Iterable[Scalar], warm_start: Vector) -> Vector:
    """A row that has only now closed most likely pushes."""
    return vector(where(less(0.0, weight), own, -1.0) for weight, own in zip(weights, warm_start, strict=True))


def _in_order(kinds: list[Alike], tables: Iterable[np.ndarray]) -> list[np.ndarray]:
    """From each kind's tables to each touch's own values."""
    values = ChainMap(*map(Alike.by_member, kinds, tables))
    return [values[number] for number in sorted(values)]


def solve_constraints(problem: Problem, warm_start: Vector, wanted: Scalar) -> Solution:
    """Solve where `wanted` is 1. A settled lane holds still while others iterate, so lanes stay independent."""
    graph, (joint_rows, touches) = problem.pose.model.graph, problem.constraints
    kinds = Alike.among(graph, touches)

    def unfinished(count: Term, unsettled: Vector, *_: Vector) -> Term:
        return less(count, unsettled[0] * MAX_ITERATIONS)

    def iterate(count: Term, unsettled: Vector, qacc: Vector, of_joints: Vector, *of_kinds: Vector) -> list[Vector]:
        moving, stride = unsettled[0], unsettled * where(less(count, _WHOLE_STEPS), 1.0, 0.5)
        loads = (kind.on_closed(moving, _load, own) for kind, own in zip(kinds, of_kinds, strict=True))
        minimum = _minimise(problem, of_joints, _in_order(kinds, loads))
        accelerations, checked = _accelerations(problem, minimum), [_checked(joint_rows, of_joints, minimum, stride)]
        for kind, own in zip(kinds, of_kinds, strict=True):
            acceleration = kind.shared_or_tables([accelerations[member] for member in kind.members])
            checked.append(kind.on_closed(moving, _checked, own, acceleration, stride, into=vector([*own, 0.0])))
        overshoots = np.concatenate([checked[0][-1:], *_in_order(kinds, (group[-1:] for group in checked[1:]))])
        tolerance = _TOLERANCE[graph.dtype] * where(less(count, MAX_ITERATIONS - 1), 1.0, _FLIPPING)
        return [
            vector([where(less(tolerance, functools.reduce(maximum, overshoots)), moving, 0.0)]),
            vector(where(less(0.0, moving), fresh, kept) for fresh, kept in zip(minimum, qacc, strict=True)),
            *(group[:-1] for group in checked),
        ]

    of_joints, *of_touches = _by_group(problem.constraints, warm_start)
    guesses = [
        _first_guesses((row.weight for row in joint_rows), of_joints),
        *(_first_guesses(kind.weights, graph.tables(of_touches[member] for member in kind.members)) for kind in kinds),
    ]
    unsettled, qacc, of_joints, *of_kinds = graph.loop(
        unfinished, iterate, vector([wanted]), zeros(len(problem.joint_forces)), *guesses
    )
    return Solution(qacc, np.concatenate([of_joints, *_in_order(kinds, of_kinds)]), unsettled[0])
