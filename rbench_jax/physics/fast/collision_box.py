"""Contacts of a box with a plane, a sphere or a capsule."""

import functools
import itertools
from typing import NamedTuple

from rbench_jax.physics.fast.algebra import IDENTITY
from rbench_jax.physics.fast.collision_primitive import (
    ABSENT,
    MEETING,
    NO_DIRECTION,
    TIE,
    Contact,
    Geom,
    Segment,
    ball_contact,
    ball_on_plane,
    greatest,
    length_and_direction,
    one_if_less,
    only_if,
    select,
    sign,
)
from rbench_jax.symbolic import (
    Scalar,
    Vector,
    absolute,
    clip,
    less,
    maximum,
    minimum,
    vector,
    where,
)


def plane_box(plane: Geom, box: Geom, margin: Scalar) -> list[Contact]:
    """A contact under the lower end of each of the four diagonals."""
    height = (box.position - plane.position) @ plane.axis
    contacts = []
    for signs in itertools.product((1.0,), (1.0, -1.0), (1.0, -1.0)):
        diagonal = box.rotation @ (box.size * signs)
        rise = diagonal @ plane.axis
        contact = ball_on_plane(plane, box.position - diagonal * sign(rise), 0.0)
        # A level diagonal has no lower end, which matters once the box is sunk to its centre.
        is_level = one_if_less(absolute(rise), TIE * box.size.sum())
        contacts.append(contact._replace(ambiguous=where(less(height, margin), is_level, 0.0)))
    return contacts


def _ball_on_box(box: Geom, centre: Vector, radius: Scalar) -> Contact:
    """For a ball whose centre is given in the box's frame."""
    # A centre inside the box leaves by the nearest face.
    height, inwards = greatest(
        (centre[axis] * side - box.size[axis], IDENTITY[axis] * -side)
        for axis, side in itertools.product(range(3), (-1, 1))
    )
    nearest = vector(map(clip, centre, -box.size, box.size))
    length, normal = length_and_direction(nearest - centre, inwards)
    distance = where(less(0.0, height), length, height) - radius
    in_world = box.position + box.rotation @ centre
    return ball_contact(in_world, radius, distance, box.rotation @ normal)


def sphere_box(sphere: Geom, box: Geom, _margin: Scalar) -> list[Contact]:
    """One contact, with the point of the box that is nearest to the sphere's centre."""
    return [_ball_on_box(box, box.local(sphere.position), sphere.size[0])]


def _run(room: Scalar, rate: Scalar) -> Scalar:
    """How far one goes along a line before a coordinate with that rate has changed by `room`."""
    return room / maximum(absolute(rate), NO_DIRECTION)


class _Nearest(NamedTuple):
    """Where a segment is nearest to a box, in the box's frame."""

    t: Scalar
    #: For each axis, ±1 if the point is beyond that face, and otherwise 0.
    beyond: Vector


def _beyond(point: Vector, half: Vector) -> Vector:
    return vector(map(one_if_less, half, point)) - vector(map(one_if_less, point, -half))


def _nearest_to_box(line: Segment, half: Vector) -> _Nearest:
    """The squared distance is convex in t, and a parabola between two crossings of face planes."""
    low = -line.half_length
    high = line.half_length
    for axis, side in itertools.product(range(3), (-1, 1)):
        room = (half[axis] * side - line.centre[axis]) * sign(line.axis[axis])
        crossing = _run(room, line.axis[axis])
        point = line.at(crossing)
        excess = point - vector(map(clip, point, -half, half))
        excess[axis] = 0.0
        falling = less(excess @ line.axis, 0.0)
        inside = less(absolute(crossing), line.half_length)
        low = where(inside, where(falling, maximum(low, crossing), low), low)
        high = where(inside, where(falling, high, minimum(high, crossing)), high)
    beyond = _beyond(line.at((low + high) * 0.5), half)
    rates = line.axis * beyond
    vertex = rates @ (half - line.centre * beyond) / maximum(rates @ rates, NO_DIRECTION)
    faces = beyond @ beyond
    # Over a face, the distance is a straight line, which may be level.
    t = where(less(faces, 1.5), where(less(rates.sum(), 0.0), high, low), clip(vertex, low, high))
    # C takes an edge for its corner if the lines through it and the segment are nearest off it.
    with_corner = beyond + _beyond(line.at(vertex), half) * (1 - beyond * beyond)
    return _Nearest(t, select(less(faces, 1.5), beyond, with_corner))


class _Second(NamedTuple):
    """C's second contact of a capsule on a box, as a move along the capsule from the first."""

    direction: Scalar  # ±1, or 0 if there is none
    run: Scalar  # unless the capsule ends sooner
    ambiguous: Scalar


def _least(values: Vector, among: Vector, otherwise: Scalar) -> Scalar:
    """The least of `otherwise` and of the values where `among` is 1."""
    counted = (where(less(0.5, flag), x, otherwise) for x, flag in zip(values, among, strict=True))
    return functools.reduce(minimum, counted, otherwise)


def _run_within(line: Segment, half: Vector, t: Scalar, direction: Scalar, among: Vector) -> Scalar:
    """The run from t until the line leaves the box's extent along one of these axes."""
    rates = line.axis * direction
    rooms = half - line.at(t) * vector(map(sign, rates))
    return _least(vector(map(_run, rooms, rates)), among, 2 * line.half_length)


def _second_on_face(line: Segment, half: Vector, nearest: _Nearest) -> _Second:
    """From the nearer end, as far as the capsule is over the face."""
    direction = -sign(nearest.t)
    run = _run_within(line, half, nearest.t, direction, 1 - nearest.beyond * nearest.beyond)
    # If it lies flat, any point is the nearest. That is harmless only if both ends are contacts.
    is_flat = one_if_less(absolute(line.axis @ nearest.beyond), TIE)
    overhangs = one_if_less(run, 2 * line.half_length)
    is_midway = one_if_less(absolute(nearest.t), line.half_length)
    return _Second(direction, run, maximum(is_flat * overhangs, is_midway))


def _second_on_edge(line: Segment, half: Vector, nearest: _Nearest) -> _Second:
    """Across the face with which the capsule makes the smaller angle, if it passes the edge."""
    outwards = line.axis * nearest.beyond
    speed, (rate, width) = greatest(
        (absolute(outward), vector([outward, 2 * extent]))
        for outward, extent in zip(outwards, half, strict=True)
    )
    other_rate = outwards.sum() - rate
    direction = -sign(rate)
    along_edge = _run_within(line, half, nearest.t, direction, 1 - nearest.beyond * nearest.beyond)
    passes = one_if_less(rate * other_rate, 0.0)
    slower = absolute(other_rate)
    is_tied = one_if_less(minimum(slower, speed - slower), TIE)
    return _Second(direction * passes, minimum(_run(width, speed), along_edge), is_tied)


def _second_on_corner(line: Segment, half: Vector, nearest: _Nearest) -> _Second:
    """Along an edge or across a face, unless the capsule points at the corner."""
    signs = vector(map(sign, line.axis * nearest.beyond))
    # Going this way, the capsule moves inwards along one axis and outwards along the other two.
    forwards = sign(signs.sum())
    odd = (1 - signs * forwards) * 0.5
    odd_share = (line.axis * line.axis) @ odd
    along_edge = less(0.5, odd_share)
    runs = vector(map(_run, 2 * half, line.axis))
    run = _least(runs, select(along_edge, odd, 1 - odd), 2 * line.half_length)
    slowest = functools.reduce(minimum, map(absolute, line.axis))
    is_tied = one_if_less(minimum(slowest, absolute(odd_share - 0.5)), TIE)
    return _Second(where(along_edge, forwards, -forwards) * odd.sum(), run, is_tied)


def capsule_box(capsule: Geom, box: Geom, margin: Scalar) -> list[Contact]:
    """A ball at the segment's nearest point, and another where it stops being over the box."""
    radius, half_length, _ = capsule.size
    line = Segment(box.local(capsule.position), capsule.axis @ box.rotation, half_length)
    nearest = _nearest_to_box(line, box.size)
    on_face, on_edge, on_corner = (
        vector(rule(line, box.size, nearest))
        for rule in (_second_on_face, _second_on_edge, _second_on_corner)
    )
    faces = nearest.beyond @ nearest.beyond
    second = _Second(
        *select(less(faces, 1.5), on_face, select(less(faces, 2.5), on_edge, on_corner))
    )

    one = _ball_on_box(box, line.at(nearest.t), radius)
    other_t = line.clamp(nearest.t + second.direction * second.run)
    other = _ball_on_box(box, line.at(other_t), radius)
    exists = less(0.5, absolute(second.direction))
    pierces = one_if_less(one.distance + radius, MEETING * radius)
    contacts = [
        one._replace(ambiguous=maximum(second.ambiguous, pierces)),
        other._replace(distance=where(exists, other.distance, margin + ABSENT)),
    ]
    reach = vector(map(absolute, line.axis)) * half_length + box.size
    clearance = functools.reduce(maximum, vector(map(absolute, line.centre)) - reach)
    return only_if(less(clearance - radius, margin), contacts, margin)
