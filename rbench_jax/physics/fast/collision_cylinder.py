"""Contacts of a cylinder with a plane, a sphere or another cylinder."""

import math

from rbench_jax.physics.fast.algebra import IDENTITY, cross
from rbench_jax.physics.fast.collision_primitive import (
    MEETING,
    TIE,
    Contact,
    Geom,
    Segment,
    ball_contact,
    ball_on_plane,
    contact_at,
    greatest,
    length_and_direction,
    nearest_points,
    nearest_to_line,
    one_if_less,
    sign,
)
from rbench_jax.symbolic import (
    Scalar,
    Vector,
    absolute,
    less,
    maximum,
    vector,
    where,
)


def plane_cylinder(plane: Geom, cylinder: Geom, margin: Scalar) -> list[Contact]:
    """The lowest point of each rim, and two more that make a triangle on the lower rim."""
    radius, half_length, _ = cylinder.size
    normal = plane.axis @ cylinder.rotation
    _, (x, y) = length_and_direction(-normal[:2], IDENTITY[0, :2])
    down = cylinder.rotation[:, :2] @ vector([x, y]) * radius
    aside = cylinder.rotation[:, :2] @ vector([y, -x]) * (radius * math.sqrt(0.75))
    to_cap = cylinder.axis * (half_length * sign(-normal[2]))
    base = to_cap - down * 0.5
    arms = [down + to_cap, down - to_cap, base + aside, base - aside]
    *others, last = (ball_on_plane(plane, cylinder.position + arm, 0.0) for arm in arms)
    # On its side it has no lower rim, which matters once it is sunk as far as the triangle.
    is_level = one_if_less(absolute(normal[2]), TIE)
    return [*others, last._replace(ambiguous=where(less(last.distance, margin), is_level, 0.0))]


def ball_on_cylinder(cylinder: Geom, centre: Vector, radius: Scalar) -> Contact:
    """For a ball whose centre is given in the cylinder's frame."""
    from_axis, outwards = length_and_direction(centre[:2], IDENTITY[0, :2])
    beyond = vector([from_axis - cylinder.size[0], absolute(centre[2]) - cylinder.size[1]])
    # A centre inside the cylinder leaves by the side or by a cap, whichever is nearer.
    height, way_out = greatest(zip(beyond, IDENTITY[:2, :2], strict=True))
    length, (side, cap) = length_and_direction(vector(maximum(x, 0.0) for x in beyond), way_out)
    normal = -vector([*(outwards * side), cap * sign(centre[2])])
    distance = where(less(0.0, height), length, height) - radius
    in_world = cylinder.position + cylinder.rotation @ centre
    contact = ball_contact(in_world, radius, distance, cylinder.rotation @ normal)
    on_axis = one_if_less(from_axis, MEETING * cylinder.size[0])
    return contact._replace(ambiguous=where(less(0.0, side), on_axis, 0.0))


def sphere_cylinder(sphere: Geom, cylinder: Geom, _margin: Scalar) -> list[Contact]:
    """One contact, with the point of the cylinder that is nearest to the sphere's centre."""
    return [ball_on_cylinder(cylinder, cylinder.local(sphere.position), sphere.size[0])]


def reach(cylinder: Geom, direction: Vector) -> Scalar:
    """How far the cylinder extends from its centre along a unit direction."""
    sine, _ = length_and_direction(cross(cylinder.axis, direction), direction)
    return cylinder.size[0] * sine + cylinder.size[1] * absolute(cylinder.axis @ direction)


def cylinder_cylinder(one: Geom, other: Geom, _margin: Scalar) -> list[Contact]:
    """A lower bound on the distance, which is always ambiguous.

    C's contacts depend on where its iteration ends, so cylinders that may touch are left to it.
    """
    first, second = (Segment(geom.position, geom.axis, geom.size[1]) for geom in (one, other))
    point, gap = nearest_points(first, second, nearest_to_line(first, second))
    _, across = length_and_direction(gap, one.axis)
    between = other.position - one.position
    directions = (axis * sign(between @ axis) for axis in (across, one.axis, other.axis))
    distance, normal = greatest(
        (between @ direction - reach(one, direction) - reach(other, direction), direction)
        for direction in directions
    )
    return [contact_at(distance, point + gap * 0.5, normal)._replace(ambiguous=1.0)]
