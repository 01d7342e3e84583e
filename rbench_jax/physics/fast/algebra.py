"""Rotations, spatial vectors and linear solves on symbolic scalars.

A spatial vector is (angular, linear), in world axes and about one shared origin.
"""

import math

import numpy as np

from rbench_jax.symbolic import (
    Scalar,
    Term,
    Vector,
    floor,
    less,
    sqrt,
    vector,
    where,
)

# Model constants this close to 0 or ±1 are rounding left by MuJoCo's compiler.
_SNAP = 1e-12
_LEAST_SQUARE = 1e-30  # of MuJoCo's mjMINVAL
# Pi in two parts. The first has few enough bits that its multiples are exact in float32.
_PI_HIGH = 201 / 64
_PI_LOW = math.pi - _PI_HIGH


def constant(values: object) -> np.ndarray:
    """Floats as scalars, with the zeros and ones that the model meant made exact."""
    array = np.asarray(values, float)
    nearest = np.clip(np.round(array), -1, 1)
    return np.where(np.abs(array - nearest) < _SNAP, nearest + 0.0, array).astype(object)


def zeros(*shape: int) -> np.ndarray:
    """An array of structural zeros."""
    return np.full(shape, 0.0, object)


IDENTITY = constant(np.eye(3))


def cross(a: Vector, b: Vector) -> Vector:
    """The cross product of two 3-vectors."""
    return vector(a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1)))


def cross_matrix(a: Vector) -> np.ndarray:
    """The matrix that takes b to a x b."""
    return np.stack([cross(a, axis) for axis in IDENTITY], axis=1)


def symmetric(matrix: np.ndarray) -> np.ndarray:
    """Mirror the lower triangle, so that each pair of entries is computed once."""
    return np.where(np.tri(len(matrix), dtype=bool), matrix, matrix.T)


def sin_cos(angle: Scalar) -> tuple[Scalar, Scalar]:
    """Taylor series that are exact to rounding and, unlike a library's sine, vectorise."""
    if not isinstance(angle, Term):
        return math.sin(angle), math.cos(angle)
    terms = 13 if angle.graph.dtype == np.float32 else 23
    half_turns = floor(angle * (1 / math.pi) + 0.5)
    rest = angle - half_turns * _PI_HIGH - half_turns * _PI_LOW
    sign = 1 + 4 * floor(half_turns * 0.5) - 2 * half_turns
    sin = sign * rest * _series(rest * rest, range(1, terms, 2))
    cos = sign * _series(rest * rest, range(0, terms, 2))
    return sin, cos


def _series(square: Scalar, powers: range) -> Scalar:
    """cos x for the even powers, and sin x / x for the odd."""
    total: Scalar = 0.0
    for power in reversed(powers):
        total = total * square + (-1) ** (power // 2) / math.factorial(power)
    return total


def axis_rotation(axis: Vector, angle: Scalar) -> np.ndarray:
    """Rodrigues' formula, for a unit axis."""
    sin, cos = sin_cos(angle)
    along = np.outer(axis, axis)
    return along + (IDENTITY - along) * cos + cross_matrix(axis) * sin


def axis_quaternion(axis: Vector, angle: Scalar) -> Vector:
    """`mju_axisAngle2Quat`."""
    sin, cos = sin_cos(angle * 0.5)
    return vector([cos, *(axis * sin)])


def quaternion_product(a: Vector, b: Vector) -> Vector:
    """`mju_mulQuat`."""
    real = a[0] * b[0] - a[1:] @ b[1:]
    imaginary = b[1:] * a[0] + a[1:] * b[0] + cross(a[1:], b[1:])
    return vector([real, *imaginary])


def quaternion_rotation(quaternion: Vector) -> np.ndarray:
    """`mju_quat2Mat`, for a unit quaternion."""
    turn = cross_matrix(quaternion[1:])
    rotation = IDENTITY + 2 * (turn * quaternion[0] + turn @ turn)
    return rotation if any(isinstance(part, Term) for part in quaternion) else constant(rotation)


def normalised(values: Vector) -> Vector:
    """Scaled to unit length."""
    return values * (1 / sqrt(values @ values))


def direction_and_length(values: Vector) -> tuple[Vector, Scalar]:
    """`mju_normalize`. A vector of no length points along the first axis."""
    square = values @ values
    is_long = less(_LEAST_SQUARE, square)
    length = sqrt(where(is_long, square, 1.0))  # the root has no derivative at zero
    pairs = zip(values * (1 / length), constant(np.eye(len(values))[0]), strict=True)
    return vector(where(is_long, *pair) for pair in pairs), where(is_long, length, 0.0)


def conjugate(quaternion: Vector) -> Vector:
    """`mju_negQuat`: the opposite rotation."""
    return vector([quaternion[0], *-quaternion[1:]])


def rotation_vector(quaternion: Vector) -> Vector:
    """`mju_quat2Vel`: the axis times the angle, the shorter way round."""
    unit = normalised(quaternion)
    unit = unit * where(less(unit[0], 0.0), -1.0, 1.0)
    # The axis times tan(angle / 4). Two more halvings leave a short series for the arctangent.
    tangent = unit[1:] * (1 / (1 + unit[0]))
    for _ in range(2):
        tangent = tangent * (1 / (1 + sqrt(1 + tangent @ tangent)))
    series: Scalar = 0.0
    for power in reversed(range(1, 24, 2)):
        series = 1 / power - series * (tangent @ tangent)
    return tangent * (16 * series)


def turned(quaternion: Vector, rotation: Vector) -> Vector:
    """`mju_quatIntegrate`, by a rotation vector in the body frame. Zero changes no bit."""
    square = rotation @ rotation
    # Series in the square have a derivative at zero. They are exact to rounding for up to two
    # radians in a substep.
    cos, sinc = (_series(square * 0.25, range(first, 18, 2)) for first in (0, 1))
    result = quaternion_product(quaternion, vector([cos, *(rotation * (sinc * 0.5))]))
    return result * where(less(0.0, square), 1 / sqrt(result @ result), 1.0)


def at_point(motion: Vector, point: Vector) -> Vector:
    """The linear part of a spatial motion, moved from the origin to `point`."""
    return motion[3:] + cross(motion[:3], point)


def wrench(force: Vector, point: Vector) -> Vector:
    """The spatial force of a force through `point`."""
    return np.concatenate([cross(point, force), force])


def motion_cross(a: Vector, b: Vector) -> Vector:
    """`mju_crossMotion`: how the motion b changes when it is carried by the motion a."""
    return np.concatenate([cross(a[:3], b[:3]), cross(a[:3], b[3:]) + cross(a[3:], b[:3])])


def force_cross(a: Vector, b: Vector) -> Vector:
    """`mju_crossForce`: how the force b changes when it is carried by the motion a."""
    return np.concatenate([cross(a[:3], b[:3]) + cross(a[3:], b[3:]), cross(a[:3], b[3:])])


def point_inertia(mass: np.ndarray, point: Vector) -> np.ndarray:
    """The spatial inertia of a point whose mass is a 3x3 matrix, as a contact's is."""
    lever = cross_matrix(point)
    moment = lever @ mass
    return symmetric(np.block([[moment @ lever.T, moment], [moment.T, mass]]))


def solve_unsymmetric(matrix: np.ndarray, rhs: Vector) -> Vector:
    """Gauss-Jordan elimination without pivoting, for a matrix near a positive definite one."""
    rows = np.column_stack([matrix, rhs])
    for k in range(len(rows)):
        pivot_row = rows[k] * (1 / rows[k, k])
        rows -= np.outer(rows[:, k], pivot_row)
        rows[k] = pivot_row
    return rows[:, -1]


class Factored:
    """A positive definite matrix, given by its lower triangle, as LᵀDL.

    Eliminating from the last row up keeps a kinematic tree's zeros, and those fold away.
    """

    def __init__(self, matrix: np.ndarray) -> None:
        self._lower = matrix.copy()
        self._inverse_pivots = zeros(len(matrix))
        for k in reversed(range(len(matrix))):
            self._inverse_pivots[k] = 1 / self._lower[k, k]
            multipliers = self._lower[k, :k] * self._inverse_pivots[k]
            for i in range(k):
                self._lower[i, : i + 1] -= self._lower[k, : i + 1] * multipliers[i]
            self._lower[k, :k] = multipliers

    def _eliminated(self, rhs: Vector) -> Vector:
        x = rhs.copy()
        for k in reversed(range(len(x))):
            x[:k] -= self._lower[k, :k] * x[k]
        return x

    def solve(self, rhs: Vector) -> Vector:
        """The x for which matrix @ x is `rhs`."""
        x = self._eliminated(rhs) * self._inverse_pivots
        for k in range(1, len(x)):
            x[k] -= self._lower[k, :k] @ x[:k]
        return x

    def response(self, direction: Vector) -> Scalar:
        """`direction @ solve(direction)`, in a fraction of the operations."""
        x = self._eliminated(direction)
        return (x * x) @ self._inverse_pivots
