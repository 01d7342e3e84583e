"""Candidate contacts between two geoms."""

import itertools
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
    minimum,
    sqrt,
    vector,
    where,
)

# Squared lengths under this are rounding error in float32, and give no direction.
_NO_DIRECTION = 1e-12
# Centre lines this close, as a share of the summed radii, give a normal that rounding decides.
_MEETING = 0.01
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


def length_and_direction(arrow: Vector, otherwise: Vector) -> tuple[Scalar, Vector]:
    """The arrow's length, and its unit vector or, if it is too short to have one, `otherwise`."""
    squared = arrow @ arrow
    usable = less(_NO_DIRECTION, squared)
    length = sqrt(maximum(squared, _NO_DIRECTION))
    return length, vector(map(where, [usable] * 3, arrow * (1 / length), otherwise))


def contact_between(distance: Scalar, on_first: Vector, normal: Vector) -> Contact:
    """From the nearest point on the first geom's surface, with the tangents of `mju_makeFrame`."""
    far_from_y = less(absolute(normal[1]), 0.5)
    guide = vector(where(far_from_y, left, up) for left, up in zip(_LEFT, _UP, strict=True))
    _, along = length_and_direction(guide - normal * (normal @ guide), _FORWARD)
    position = on_first + normal * (distance * 0.5)
    return Contact(distance, position, normal, (along, cross(normal, along)))


def _ball_on_plane(plane: Geom, centre: Vector, radius: Scalar) -> Contact:
    distance = (centre - plane.position) @ plane.axis - radius
    return contact_between(distance, centre - plane.axis * (radius + distance), plane.axis)


def plane_sphere(plane: Geom, sphere: Geom, _margin: Scalar) -> list[Contact]:
    """One contact, under the centre."""
    return [_ball_on_plane(plane, sphere.position, sphere.size[0])]


def plane_capsule(plane: Geom, capsule: Geom, _margin: Scalar) -> list[Contact]:
    """A contact under each end, with the friction pyramid turned along the capsule."""
    radius, half_length, _ = capsule.size
    normal = plane.axis
    if is_zero(capsule.axis[1]) and is_zero(normal[1]):
        # In the x-z plane there is one such direction, and its sign is immaterial.
        along = cross(_LEFT, normal)
    else:
        _, along = length_and_direction(capsule.axis - normal * (normal @ capsule.axis), _FORWARD)
    tangents = along, cross(normal, along)
    ends = (capsule.position + capsule.axis * reach for reach in (half_length, -half_length))
    return [_ball_on_plane(plane, end, radius)._replace(tangents=tangents) for end in ends]


def _between_balls(
    centre: Vector, gap: Vector, radius: Scalar, other_radius: Scalar, otherwise: Vector
) -> Contact:
    """The other's centre is at `centre + gap`. If that is no way at all, it is `otherwise`."""
    length, normal = length_and_direction(gap, otherwise)
    radii = radius + other_radius
    contact = contact_between(length - radii, centre + normal * radius, normal)
    return contact._replace(ambiguous=where(less(length, _MEETING * radii), 1.0, 0.0))


def sphere_sphere(one: Geom, other: Geom, _margin: Scalar) -> list[Contact]:
    """One contact, on the line between the centres."""
    gap = other.position - one.position
    return [_between_balls(one.position, gap, one.size[0], other.size[0], _FORWARD)]


def sphere_capsule(sphere: Geom, capsule: Geom, _margin: Scalar) -> list[Contact]:
    """One contact, with the nearest point of the capsule's segment."""
    radius, half_length, _ = capsule.size
    between = capsule.position - sphere.position
    gap = between - capsule.axis * clip(between @ capsule.axis, -half_length, half_length)
    return [_between_balls(sphere.position, gap, sphere.size[0], radius, _FORWARD)]


def capsule_capsule(one: Geom, other: Geom, _margin: Scalar) -> list[Contact]:
    """One contact, between the closest points of the two segments."""
    between = other.position - one.position
    cosine = one.axis @ other.axis
    across = cross(one.axis, other.axis)
    # The closest points of the two lines, then each clamped to its segment in turn.
    on_one = cross(between, other.axis) @ across / maximum(across @ across, _NO_DIRECTION)
    on_one = clip(on_one, -one.size[1], one.size[1])
    on_other = clip(on_one * cosine - between @ other.axis, -other.size[1], other.size[1])
    on_one = clip(on_other * cosine + between @ one.axis, -one.size[1], one.size[1])
    gap = between + other.axis * on_other - one.axis * on_one
    perpendicular = across * (1 / sqrt(maximum(across @ across, _NO_DIRECTION)))
    centre = one.position + one.axis * on_one
    contact = _between_balls(centre, gap, one.size[0], other.size[0], perpendicular)
    # C gives parallel capsules two contacts.
    ambiguous = where(less(across @ across, _NO_DIRECTION), 1.0, contact.ambiguous)
    return [contact._replace(ambiguous=ambiguous)]


def sphere_box(sphere: Geom, box: Geom, _margin: Scalar) -> list[Contact]:
    """One contact, with the point of the box that is nearest to the sphere's centre."""
    radius = sphere.size[0]
    half = box.size
    centre = (sphere.position - box.position) @ box.rotation
    # A centre inside the box leaves by the nearest face.
    depth = half[0] - centre[0]
    inwards = -_FORWARD
    for axis, side in itertools.product(range(3), (-1, 1)):
        below_face = half[axis] - centre[axis] * side
        is_nearest = less(below_face, depth)
        inwards = vector(map(where, [is_nearest] * 3, IDENTITY[axis] * -side, inwards))
        depth = minimum(below_face, depth)
    nearest = vector(map(clip, centre, -half, half))
    length, local_normal = length_and_direction(nearest - centre, inwards)
    distance = where(less(depth, 0.0), length, -depth) - radius
    normal = box.rotation @ local_normal
    return [contact_between(distance, sphere.position + normal * radius, normal)]
