"""What all colliders share, and the contacts among planes, spheres and capsules."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.algebra import IDENTITY, cross
from rbench_jax.physics.pairs import GeomPair
from rbench_jax.symbolic import (
    Scalar,
    Vector,
    absolute,
    clip,
    is_zero,
    less,
    maximum,
    skippable,
    sqrt,
    vector,
    where,
)

#: Squared lengths under this are rounding error in float32, and give no direction.
NO_DIRECTION = 1e-12
#: Centre lines this close, as a share of the summed radii, give a normal that rounding decides.
MEETING = 0.01
#: A sine, or a share of a length, this small may have either sign in C.
TIE = 1e-5
#: How far beyond the margin a candidate is put when it is none of C's contacts.
ABSENT = 1.0
# C takes two capsules as parallel when the squared sine of their angle is under this.
_PARALLEL = 1e-8
_FORWARD, _LEFT, _UP = IDENTITY


class Geom(NamedTuple):
    """A geom's `geom_xpos` relative to the pose's origin, its `geom_xmat` and its `geom_size`."""

    position: Vector
    rotation: np.ndarray
    size: Vector

    @property
    def axis(self) -> Vector:
        """Along a capsule or a cylinder, and out of a plane."""
        return self.rotation[:, 2]

    def local(self, point: Vector) -> Vector:
        """A point of the world in the geom's frame."""
        return (point - self.position) @ self.rotation


class Contact(NamedTuple):
    """As `mjContact`, with its position relative to the pose's origin."""

    distance: Scalar  # between the surfaces; negative where they overlap
    position: Vector  # midway between the surfaces
    normal: Vector  # from the first geom to the second
    tangents: tuple[Vector, Vector]
    #: 1 where C's contacts, if the geoms touch, may not be this one.
    ambiguous: Scalar = 0.0
    #: Left for the caller to fill in, since a collider knows no ids.
    geoms: GeomPair = (-1, -1)


def select(condition: Scalar, yes: Vector, no: Vector) -> Vector:
    """`where`, for vectors."""
    return vector(where(condition, one, other) for one, other in zip(yes, no, strict=True))


def sign(x: Scalar) -> Scalar:
    """-1 below zero, and otherwise 1."""
    return where(less(x, 0.0), -1.0, 1.0)


def one_if_less(a: Scalar, b: Scalar) -> Scalar:
    """a < b as 1 or 0, which unlike a condition can be stored, multiplied and selected."""
    return where(less(a, b), 1.0, 0.0)


def greatest(options: Iterable[tuple[Scalar, Vector]]) -> tuple[Scalar, Vector]:
    """The first of the options with the highest score. Each is a score and what goes with it."""
    (best, chosen), *others = options
    for score, values in others:
        chosen = select(less(best, score), values, chosen)
        best = maximum(score, best)
    return best, chosen


def length_and_direction(arrow: Vector, otherwise: Vector) -> tuple[Scalar, Vector]:
    """The arrow's length, and its unit vector or, if it is too short to have one, `otherwise`."""
    squared = arrow @ arrow
    length = sqrt(maximum(squared, NO_DIRECTION))
    return length, select(less(NO_DIRECTION, squared), arrow * (1 / length), otherwise)


def contact_at(distance: Scalar, position: Vector, normal: Vector) -> Contact:
    """With the tangents of `mju_makeFrame`."""
    guide = select(less(absolute(normal[1]), 0.5), _LEFT, _UP)
    _, along = length_and_direction(guide - normal * (normal @ guide), _FORWARD)
    return Contact(distance, position, normal, (along, cross(normal, along)))


def ball_contact(centre: Vector, radius: Scalar, distance: Scalar, normal: Vector) -> Contact:
    """For a first geom whose surface is, near the contact, that of a ball."""
    return contact_at(distance, centre + normal * (radius + distance * 0.5), normal)


def only_if(condition: Scalar, contacts: list[Contact], margin: Scalar) -> list[Contact]:
    """The contacts where the condition holds. Where it holds in no lane, they cost nothing."""
    numbers = [[one.distance, one.ambiguous, *one.position, *one.normal] for one in contacts]
    kept = []
    for distance, ambiguous, *vectors in skippable(condition, np.array(numbers, object)):
        position, normal = vector(vectors).reshape(2, 3)
        contact = contact_at(where(condition, distance, margin + ABSENT), position, normal)
        kept.append(contact._replace(ambiguous=ambiguous))
    return kept


def ball_on_plane(plane: Geom, centre: Vector, radius: Scalar) -> Contact:
    """The contact under a ball, or under a point if the radius is zero."""
    distance = (centre - plane.position) @ plane.axis - radius
    return contact_at(distance, centre - plane.axis * (radius + distance * 0.5), plane.axis)


def plane_sphere(plane: Geom, sphere: Geom, _margin: Scalar) -> list[Contact]:
    """One contact, under the centre."""
    return [ball_on_plane(plane, sphere.position, sphere.size[0])]


def _along_plane(normal: Vector, arrow: Vector, otherwise: Vector) -> Vector:
    """The direction of the arrow's shadow. Cross products keep it in the plane when it is short."""
    return length_and_direction(cross(normal, cross(arrow, normal)), otherwise)[1]


def plane_capsule(plane: Geom, capsule: Geom, _margin: Scalar) -> list[Contact]:
    """A contact under each end, with the friction pyramid turned along the capsule."""
    radius, half_length, _ = capsule.size
    normal = plane.axis
    if is_zero(capsule.axis[1]) and is_zero(normal[1]):
        # In the x-z plane there is one such direction, and its sign is immaterial.
        along = cross(_LEFT, normal)
    else:
        along = _along_plane(normal, capsule.axis, _along_plane(normal, _FORWARD, _LEFT))
    tangents = along, cross(normal, along)
    ends = (capsule.position + capsule.axis * reach for reach in (half_length, -half_length))
    return [ball_on_plane(plane, end, radius)._replace(tangents=tangents) for end in ends]


def _between_balls(centre: Vector, gap: Vector, radius: Scalar, other_radius: Scalar) -> Contact:
    """The other's centre is at `centre + gap`."""
    length, normal = length_and_direction(gap, _FORWARD)
    radii = radius + other_radius
    contact = ball_contact(centre, radius, length - radii, normal)
    return contact._replace(ambiguous=one_if_less(length, MEETING * radii))


def sphere_sphere(one: Geom, other: Geom, _margin: Scalar) -> list[Contact]:
    """One contact, on the line between the centres."""
    gap = other.position - one.position
    return [_between_balls(one.position, gap, one.size[0], other.size[0])]


def sphere_capsule(sphere: Geom, capsule: Geom, _margin: Scalar) -> list[Contact]:
    """One contact, with the nearest point of the capsule's segment."""
    radius, half_length, _ = capsule.size
    between = capsule.position - sphere.position
    gap = between - capsule.axis * clip(between @ capsule.axis, -half_length, half_length)
    return [_between_balls(sphere.position, gap, sphere.size[0], radius)]


class Segment(NamedTuple):
    """The points `centre + t * axis` for t within ± `half_length`."""

    centre: Vector
    axis: Vector
    half_length: Scalar

    def at(self, t: Scalar) -> Vector:
        """The point at t."""
        return self.centre + self.axis * t

    def clamp(self, t: Scalar) -> Scalar:
        """The nearest t that is on the segment."""
        return clip(t, -self.half_length, self.half_length)


def nearest_to_line(one: Segment, other: Segment) -> Scalar:
    """The t on `one` that is nearest to the line through `other`, unless they are parallel."""
    across = cross(one.axis, other.axis)
    moment = cross(other.centre - one.centre, other.axis)
    return one.clamp(moment @ across / maximum(across @ across, NO_DIRECTION))


def nearest_points(one: Segment, other: Segment, start: Scalar) -> tuple[Vector, Vector]:
    """A point of `one`, and the arrow from it to the nearest point of `other`.

    The point is at t = `start` or, if that is past an end of `other`, nearest to that end.
    """
    between = other.centre - one.centre
    cosine = one.axis @ other.axis
    on_line = start * cosine - between @ other.axis
    on_other = other.clamp(on_line)
    back = one.clamp(on_other * cosine + between @ one.axis)
    on_one = where(less(other.half_length, absolute(on_line)), back, start)
    return one.at(on_one), between + other.axis * on_other - one.axis * on_one


def capsule_capsule(one: Geom, other: Geom, margin: Scalar) -> list[Contact]:
    """A contact where the segments are nearest or, if parallel, at each end of their overlap."""
    first, second = (Segment(geom.position, geom.axis, geom.size[1]) for geom in (one, other))
    across = cross(one.axis, other.axis)
    parallel = less(across @ across, _PARALLEL)

    def contact_from(start: Scalar) -> Contact:
        return _between_balls(*nearest_points(first, second, start), one.size[0], other.size[0])

    nearest = contact_from(where(parallel, -first.half_length, nearest_to_line(first, second)))
    return [nearest, *only_if(parallel, [contact_from(first.half_length)], margin)]
