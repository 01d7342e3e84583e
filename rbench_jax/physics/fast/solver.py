"""Active-set Newton on MuJoCo's convex, piecewise quadratic problem for the accelerations.

Each row's residual (its acceleration less its target) says which piece the row is on. One iteration
minimises exactly on those pieces, and is final if no row has left its own. The residuals are also
the warm start, so most solves take a single iteration.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.algebra import (
    Factored,
    at_point,
    point_inertia,
    symmetric,
    wrench,
    zeros,
)
from rbench_jax.physics.fast.constraint import Constraints
from rbench_jax.physics.fast.contact_group import by_pair, group_by_shape
from rbench_jax.physics.fast.contact_pool import ContactPool
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.row import Row
from rbench_jax.symbolic import (
    Scalar,
    Term,
    Vector,
    absolute,
    clip,
    less,
    loop,
    maximum,
    skippable,
    tables,
    vector,
    where,
)

MAX_ITERATIONS = 30
# Whole steps can cycle between pieces; half steps break the cycle.
_WHOLE_STEPS = 6
# How far a residual may stray past its piece, in m/s² or rad/s². Accelerations reach 1e3, so less
# is rounding.
_TOLERANCE = {np.dtype(np.float32): 1e-3, np.dtype(np.float64): 1e-9}
# A row that lies on the edge of its piece can flip for ever on rounding alone. If it is still
# within this many tolerances at the last iteration, either piece gives the answer.
_FLIPPING = 30.0


class Problem(NamedTuple):
    """The dynamics in one state. Inertias and wrenches are per body, about the origin."""

    pose: Pose
    inertias: np.ndarray
    wrenches: np.ndarray
    joint_forces: Vector
    constraints: Constraints


class Solution(NamedTuple):
    """The accelerations, and each row's residual as the next warm start."""

    qacc: Vector
    warm_start: Vector
    unsettled: Scalar  # 1 where the iteration cap was reached


def _linearised(row: Row, residual: Scalar) -> tuple[Scalar, Scalar]:
    """On the piece that holds `residual`, the row's force is offset - stiffness x acceleration."""
    if row.two_sided:
        return row.weight, row.weight * row.target
    if row.dry_friction is None:
        stiffness = where(less(residual, 0.0), row.weight, 0.0)
        return stiffness, stiffness * row.target
    sticking = less(absolute(residual) * row.weight, row.dry_friction)
    sliding_force = where(less(residual, 0.0), row.dry_friction, -row.dry_friction)
    return where(sticking, row.weight, 0.0), where(sticking, row.weight * row.target, sliding_force)


def _overshoot(row: Row, old: Scalar, new: Scalar) -> Scalar:
    """How far `new` lies outside the piece that holds `old`."""
    if row.two_sided:
        return 0.0
    beyond = where(less(old, 0.0), new, -new)
    if row.dry_friction is not None:
        reach = row.dry_friction / where(less(0.0, row.weight), row.weight, 1.0)
        was_sticking = less(absolute(old) * row.weight, row.dry_friction)
        beyond = where(was_sticking, absolute(new) - reach, beyond + reach)
    return where(less(0.0, row.weight), beyond, 0.0)


def _next_guess(row: Row, old: Scalar, new: Scalar) -> Scalar:
    if row.dry_friction is None:
        return new
    # Sliding one way and then the other means that the answer lies between: try sticking.
    was_sticking = less(absolute(old) * row.weight, row.dry_friction)
    return where(was_sticking, new, where(less(old * new, 0.0), 0.0, new))


def _stiffness_and_force(
    rows: Sequence[Row], residuals: Iterable[Scalar]
) -> tuple[np.ndarray, Vector]:
    size = len(rows[0].direction)
    matrix = zeros(size, size)
    force = zeros(size)
    for row, residual in zip(rows, residuals, strict=True):
        stiffness, offset = _linearised(row, residual)
        matrix = matrix + np.outer(row.direction * stiffness, row.direction)
        force = force + row.direction * offset
    return symmetric(matrix), force


def _load(rows: list[Row], residuals: Vector) -> np.ndarray:
    """What the rows add to the inertia, with their force as a last row; spatial, on a plane."""
    if not rows[0].point:
        return np.vstack(_stiffness_and_force(rows, residuals))
    total = zeros(7, 6)
    pairs = zip(rows, residuals, strict=True)
    for point, at_one_point in itertools.groupby(pairs, lambda pair: pair[0].point):
        matrix, force = _stiffness_and_force(*zip(*at_one_point, strict=True))
        total += np.vstack([point_inertia(matrix, vector(point)), wrench(force, vector(point))])
    return total


def _residuals(rows: list[Row], acceleration: Vector) -> Vector:
    """`acceleration` is of the joints or, for rows on a plane, of their body."""
    return vector(
        row.direction @ (at_point(acceleration, vector(row.point)) if row.point else acceleration)
        - row.target
        for row in rows
    )


def _accelerations(problem: Problem, qacc: Vector) -> list[Vector]:
    """As each pair's rows take it."""
    motions = problem.pose.motions(qacc)
    return [qacc if pair.body is None else motions[pair.body] for pair in problem.constraints.pairs]


def _split_rows(constraints: Constraints, per_row: Vector) -> list[Vector]:
    """The joints' part, then each pair's."""
    sizes = [len(constraints.joint_rows), *(len(pair.rows) for pair in constraints.pairs)]
    return np.split(per_row, np.cumsum(sizes)[:-1])


def _load_of_slots(pool: ContactPool, residuals: Iterator[Vector]) -> np.ndarray:
    """Slots fill in order, so the first that is empty in every lane ends the work."""
    loads = [_load(slot.rows, next(residuals)) for slot in pool.slots]
    total = zeros(*loads[0].shape)
    for slot, load in zip(reversed(pool.slots), reversed(loads), strict=True):
        # Zeros that are known keep the factorisation sparse.
        load[:-1][~pool.couples] = 0.0
        total = skippable(slot.closed, load + total)
    return total


def _minimise(
    problem: Problem, of_joints: Vector, of_pairs: list[Vector], loads: Sequence[np.ndarray]
) -> Vector:
    """Solve (M + JᵀDJ) qacc = f + JᵀD target, over the rows that are on their quadratic pieces.

    It takes the residuals of the joints' rows and of each pair's, and the `_load` of each pair that
    is on a plane.
    """
    pose = problem.pose
    joint_rows, on_planes, pools = problem.constraints
    size = len(problem.joint_forces)
    on_joints = _load(joint_rows, of_joints) if joint_rows else zeros(size + 1, size)
    on_bodies = np.concatenate([problem.inertias, problem.wrenches[:, None]], axis=1)
    for pair, load in zip(on_planes, loads, strict=True):
        on_bodies[pair.body] += load
    of_slots = iter(of_pairs[len(on_planes) :])
    for pool in pools:
        on_joints += _load_of_slots(pool, of_slots)
    forces = pose.joint_forces(on_bodies[:, -1]) + problem.joint_forces + on_joints[-1]
    return Factored(pose.joint_inertia(on_bodies[:, :-1]) + on_joints[:-1]).solve(forces)


def _forces(rows: list[Row], acceleration: Vector) -> Iterator[Scalar]:
    for row, residual in zip(rows, _residuals(rows, acceleration), strict=True):
        force = -row.weight * residual
        if row.two_sided:
            yield force
        elif row.dry_friction is None:
            yield maximum(force, 0.0)
        else:
            yield clip(force, -row.dry_friction, row.dry_friction)


def _for_readings(pose: Pose, body: int, row: Row) -> Row:
    """A row on a plane, with its direction at a point or else in joint space."""
    if row.point:
        return row
    chain = pose.model.chains[body]
    direction = zeros(len(pose.cdof))
    direction[chain] = pose.cdof[chain] @ row.direction
    return row._replace(direction=direction)


def row_forces(problem: Problem, solution: Solution) -> Iterator[tuple[Row, Scalar]]:
    """`efc_force`, with each force's row.

    A slot's geoms differ between lanes. So its force comes twice: with its `direction` and no
    `contact`, and then with a `contact` of known geoms and a `direction` of zero.
    """
    joint_rows, on_planes, pools = problem.constraints
    yield from zip(joint_rows, _forces(joint_rows, solution.qacc), strict=True)
    motions = problem.pose.motions(solution.qacc)
    for pair in on_planes:
        assert pair.body is not None
        rows = (_for_readings(problem.pose, pair.body, row) for row in pair.rows)
        yield from zip(rows, _forces(pair.rows, motions[pair.body]), strict=True)
    for pool in pools:
        forces = np.array([vector(_forces(slot.rows, solution.qacc)) for slot in pool.slots])
        rows = (row._replace(contact=None) for slot in pool.slots for row in slot.rows)
        yield from zip(rows, forces.flat, strict=True)
        yield from pool.by_geoms(forces)


def solve_smoothly(problem: Problem, warm_start: Vector, wanted: Scalar) -> Solution:
    """The same answer as one linear solve on its pieces, whose derivative is the implicit one."""
    solution = solve_constraints(problem, warm_start, wanted)
    of_joints, *of_pairs = _split_rows(problem.constraints, solution.warm_start)
    loads = list(map(_load, (pair.rows for pair in problem.constraints.on_planes), of_pairs))
    return solution._replace(qacc=_minimise(problem, of_joints, of_pairs, loads) * wanted)


def _checked(rows: list[Row], old: Vector, acceleration: Vector, stride: Vector) -> Vector:
    """The next guess at each residual, and last, the farthest that any has left its piece."""
    new = _residuals(rows, acceleration)
    guesses = old + (vector(map(_next_guess, rows, old, new)) - old) * stride
    return vector([*guesses, _largest([0.0], map(_overshoot, rows, old, new))])


def _largest(*scalars: Iterable[Scalar]) -> Scalar:
    return functools.reduce(maximum, itertools.chain(*scalars))


def _first_guesses(weights: Iterable[Scalar], warm_start: Vector) -> Vector:
    """A row that has only now closed most likely pushes."""
    rows = zip(weights, warm_start, strict=True)
    return vector(where(less(0.0, weight), residual, -1.0) for weight, residual in rows)


def solve_constraints(problem: Problem, warm_start: Vector, wanted: Scalar) -> Solution:
    """`mj_fwdConstraint`, where `wanted` is 1."""
    graph = problem.pose.model.graph
    joint_rows = problem.constraints.joint_rows
    groups = group_by_shape(graph, problem.constraints.pairs)
    on_planes = [group for group in groups if group.is_on_planes]

    def unfinished(count: Term, unsettled: Vector, *_: Vector) -> Scalar:
        return less(count, unsettled[0] * MAX_ITERATIONS)

    def iterate(
        count: Term, unsettled: Vector, _qacc: Vector, of_joints: Vector, *of_groups: Vector
    ) -> list[Vector]:
        moving = unsettled[0]
        stride = vector([where(less(count, _WHOLE_STEPS), 1.0, 0.5)])
        guessed = list(zip(groups, of_groups, strict=True))
        loads = (
            group.on_closed(moving, _load, guesses)
            for group, guesses in guessed
            if group.is_on_planes
        )
        of_pairs = by_pair(groups, of_groups)
        minimum = _minimise(problem, of_joints, of_pairs, by_pair(on_planes, loads))
        accelerations = _accelerations(problem, minimum)
        on_joints = _checked(joint_rows, of_joints, minimum, stride)
        on_groups = []
        for group, guesses in guessed:
            acceleration = group.shared_or_tables([accelerations[pair] for pair in group.members])
            unchanged = vector([*guesses, 0.0])
            on_groups.append(
                group.on_closed(
                    moving, _checked, guesses, acceleration, stride, otherwise=unchanged
                )
            )
        overshoots = by_pair(groups, (checked[-1:] for checked in on_groups))
        tolerance = _TOLERANCE[graph.dtype] * where(less(count, MAX_ITERATIONS - 1), 1.0, _FLIPPING)
        still_moving = where(less(tolerance, _largest(on_joints[-1:], *overshoots)), moving, 0.0)
        return [
            vector([still_moving]),
            minimum,
            *(checked[:-1] for checked in (on_joints, *on_groups)),
        ]

    of_joints, *of_pairs = _split_rows(problem.constraints, warm_start)
    guesses = [_first_guesses((row.weight for row in joint_rows), of_joints)]
    for group in groups:
        remembered = tables(graph, (of_pairs[pair] for pair in group.members))
        guesses.append(_first_guesses(group.weights, remembered))
    unsettled, qacc, of_joints, *of_groups = loop(
        graph, unfinished, iterate, vector([wanted]), zeros(len(problem.joint_forces)), *guesses
    )
    return Solution(qacc, np.concatenate([of_joints, *by_pair(groups, of_groups)]), unsettled[0])
