"""Contacts between two boxes, which are worked out in the frame of the first.

Of the 15 axes that can separate boxes, the one with the least overlap is the normal. If it is
across two edges, they give one contact. If it is that of a face, the reference, then the other
box's most opposed face is clipped to the reference, and each corner of what is left is a contact.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.algebra import IDENTITY, cross, zeros
from rbench_jax.physics.fast.collision_primitive import (
    ABSENT,
    NO_DIRECTION,
    TIE,
    Contact,
    Geom,
    Segment,
    contact_at,
    greatest,
    length_and_direction,
    nearest_points,
    nearest_to_line,
    one_if_less,
    only_if,
    select,
    sign,
)
from rbench_jax.symbolic import Scalar, Vector, absolute, less, maximum, minimum, vector, where

# C keeps to the best face if the best edges' axis has this cosine with it, unless the edges'
# separation is greater by this share.
_ALIASED = 0.99
_CLEARLY_GREATER = 0.05
# Separations that differ by this share of the boxes' summed sizes are equal to float32.
_SAME_SEPARATION = 2e-7
_SQUARE = np.array([(1.0, 1.0), (-1.0, 1.0), (-1.0, -1.0), (1.0, -1.0)], object)


class _Axis(NamedTuple):
    separation: Scalar
    normal: Vector  # from the first box to the second


class _Points(NamedTuple):
    """A row for each candidate: its distance, then its position."""

    rows: np.ndarray
    ambiguous: Scalar


def _axis(one: Geom, other: Geom, direction: Vector, in_other: Vector) -> _Axis:
    """For a unit direction, given in the frame of each box."""
    offset = other.position @ direction
    reach = vector(map(absolute, direction)) @ one.size
    other_reach = vector(map(absolute, in_other)) @ other.size
    return _Axis(absolute(offset) - reach - other_reach, direction * sign(offset))


def _face_axes(one: Geom, other: Geom) -> list[_Axis]:
    """The first box's three, then the second's."""
    directions = [*zip(IDENTITY, other.rotation, strict=True)]
    directions += zip(other.rotation.T, IDENTITY, strict=True)
    return [_axis(one, other, *direction) for direction in directions]


def _edge_axes(one: Geom, other: Geom) -> Iterator[_Axis]:
    """For each edge direction of the first box, with each of the second's."""
    for i, j in itertools.product(range(3), repeat=2):
        across = cross(IDENTITY[i], other.rotation[:, j])
        _, direction = length_and_direction(across, zeros(3))
        in_other = direction @ other.rotation
        in_other[j] = 0.0
        # Parallel edges have no axis. This one can then never be the best.
        separation, normal = _axis(one, other, direction, in_other)
        worst = -2 * (one.size.sum() + other.size.sum())
        yield _Axis(where(less(NO_DIRECTION, across @ across), separation, worst), normal)


def _leading_edge(box: Geom, along: Vector, towards: Vector) -> tuple[Segment, Scalar]:
    """The edge along a local unit axis that is farthest `towards`, and 1 if another is as far."""
    local = towards @ box.rotation
    corner = vector(map(sign, local)) * box.size * (1 - along)
    edge = Segment(box.position + box.rotation @ corner, box.rotation @ along, box.size @ along)
    least_slope = functools.reduce(minimum, vector(map(absolute, local)) + along)
    return edge, one_if_less(least_slope, TIE)


def _edge_points(one: Geom, other: Geom, normal: Vector, along: np.ndarray, far: Scalar) -> _Points:
    """Midway between the nearest points of two edges, which are `along` these local axes."""
    first, first_tied = _leading_edge(one, along[0], normal)
    second, second_tied = _leading_edge(other, along[1], -normal)
    point, gap = nearest_points(first, second, nearest_to_line(first, second))
    rows = [[distance, *(point + gap * 0.5)] for distance in [gap @ normal, *[far] * 7]]
    return _Points(np.array(rows, object), maximum(first_tied, second_tied))


def _leading_face(box: Geom, towards: Vector) -> np.ndarray:
    """The centre of the face that is most turned `towards`, and its two half sides."""
    arms = (box.rotation * box.size).T
    _, face = greatest(
        (absolute(cosine), np.concatenate([arms[k] * sign(cosine), arms[k - 2], arms[k - 1]]))
        for k, cosine in enumerate(towards @ box.rotation)
    )
    return np.stack([box.position + face[:3], face[3:6], face[6:]])


def _clipped_sides(corners: np.ndarray) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
    """For each side of a quadrilateral, the part that is in the square of ±1.

    Gives the share of the side before that part, the share in it (negative if there is none), and
    1 if the side only grazes the square.
    """
    for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        before: Scalar = 0.0
        after: Scalar = 0.0
        grazes: Scalar = 0.0
        for a, b in zip([*(start - 1), *(-start - 1)], [*(end - 1), *(-end - 1)], strict=True):
            before = maximum(a / maximum(a - b, NO_DIRECTION), before)
            after = maximum(b / maximum(b - a, NO_DIRECTION), after)
            grazes = where(less(absolute(a) + absolute(b), TIE), 1.0, grazes)
        within = 1 - before - after
        yield minimum(before, 1.0), within, where(less(absolute(within), TIE), 1.0, grazes)


def _face_points(reference: np.ndarray, incident: np.ndarray, up: Vector, far: Scalar) -> _Points:
    """The corners of two faces' overlap, seen along the reference's outward normal `up`.

    Each side of the overlap is part of one of the faces' eight sides. With both faces wound the
    same way, each corner is the start of exactly one such part.
    """
    to_square = np.stack([side * (1 / (side @ side)) for side in reference[1:]], axis=1)
    offset = (incident[0] - reference[0]) @ to_square
    (a, b), (c, d) = sides = incident[1:] @ to_square
    determinant = a * d - b * c
    inverse = np.array([[d, -b], [-c, a]], object) * (1 / determinant)
    # Corners are held in the incident face's coordinates, since the contacts lie on that face.
    of_incident = _SQUARE * vector([1.0, sign(determinant)])
    of_reference = (_SQUARE - offset) @ inverse
    rows = []
    ambiguous: Scalar = 0.0
    faces = [(of_incident, offset + of_incident @ sides), (of_reference, of_reference)]
    for corners, in_other_face in faces:
        for k, (before, within, grazes) in enumerate(_clipped_sides(in_other_face)):
            start = corners[k] + (corners[(k + 1) % 4] - corners[k]) * before
            point = incident[0] + start @ incident[1:]
            distance = (point - reference[0]) @ up
            rows.append([where(less(0.0, within), distance, far), *(point - up * (distance * 0.5))])
            ambiguous = maximum(grazes, ambiguous)
    return _Points(np.array(rows, object), ambiguous)


def _is_tied(axes: list[_Axis], best: _Axis, tolerance: Scalar) -> Scalar:
    """1 if an axis in another direction is as good as the best."""
    ties = (
        one_if_less(absolute(separation - best.separation), tolerance)
        * one_if_less(absolute(normal @ best.normal), 1 - TIE)
        for separation, normal in axes
    )
    return functools.reduce(maximum, ties)


def _on_best_face(one: Geom, other: Geom, axes: list[_Axis], far: Scalar) -> tuple[_Axis, _Points]:
    separation, chosen = greatest(
        (axis.separation, vector([*axis.normal, 1.0 if k < 3 else -1.0]))
        for k, axis in enumerate(axes)
    )
    normal, side = chosen[:3], chosen[3]
    faces = [_leading_face(one, normal).ravel(), _leading_face(other, -normal).ravel()]
    reference = select(less(0.0, side), *faces).reshape(3, 3)
    incident = select(less(0.0, side), *reversed(faces)).reshape(3, 3)
    return _Axis(separation, normal), _face_points(reference, incident, normal * side, far)


def _on_best_edges(one: Geom, other: Geom, axes: list[_Axis], far: Scalar) -> tuple[_Axis, _Points]:
    separation, chosen = greatest(
        (axis.separation, np.concatenate([axis.normal, *along]))
        for axis, along in zip(axes, itertools.product(IDENTITY, repeat=2), strict=True)
    )
    normal, along = chosen[:3], chosen[3:].reshape(2, 3)
    return _Axis(separation, normal), _edge_points(one, other, normal, along, far)


def box_box(first: Geom, second: Geom, margin: Scalar) -> list[Contact]:
    """Up to eight contacts, with one normal."""
    one = Geom(zeros(3), IDENTITY, first.size)
    other = Geom(first.local(second.position), first.rotation.T @ second.rotation, second.size)
    face_axes = _face_axes(one, other)
    edge_axes = list(_edge_axes(one, other))
    face, on_face = _on_best_face(one, other, face_axes, margin + ABSENT)
    edges, on_edges = _on_best_edges(one, other, edge_axes, margin + ABSENT)

    is_aliased = less(_ALIASED, absolute(edges.normal @ face.normal))
    lead = where(is_aliased, _CLEARLY_GREATER * absolute(face.separation), 0.0)
    tolerance = _SAME_SEPARATION * (one.size.sum() + other.size.sum())
    by_edges = less(face.separation + maximum(lead, tolerance), edges.separation)
    separation = where(by_edges, edges.separation, face.separation)
    normal = select(by_edges, edges.normal, face.normal)
    tied = where(
        by_edges,
        maximum(on_edges.ambiguous, _is_tied(edge_axes, edges, tolerance)),
        maximum(on_face.ambiguous, _is_tied(face_axes, face, tolerance)),
    )

    is_near = less(maximum(edges.separation, separation), margin)
    contacts = []
    for edge_row, face_row in zip(on_edges.rows, on_face.rows, strict=True):
        row = select(by_edges, edge_row, face_row)
        distance = where(is_near, row[0], margin + ABSENT)
        position = first.position + first.rotation @ row[1:]
        contact = contact_at(distance, position, first.rotation @ normal)
        contacts.append(contact._replace(ambiguous=tied))
    return only_if(less(face.separation, margin), contacts, margin)
