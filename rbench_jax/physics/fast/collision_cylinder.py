"""Contacts of a cylinder with a plane, a sphere, a capsule or another cylinder."""

import math

from rbench_jax.physics.fast.algebra import IDENTITY, cross, zeros
from rbench_jax.physics.fast.collision_primitive import (
    MEETING,
    NO_DIRECTION,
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
    only_if,
    sign,
)
from rbench_jax.symbolic import (
    Scalar,
    Vector,
    absolute,
    clip,
    less,
    maximum,
    sqrt,
    vector,
    where,
)

# These leave 2e-5 of a capsule's length, and a step of Newton's method then leaves rounding.
_BISECTIONS = 15
# Within 0.0889 radians of lying on a cap, C may clip a capsule to a polygon that stands for the
# cap, as its iteration happens to end. The rest is room for the error in its normal.
_LYING = 0.1
# At a smaller sine with the cylinder's side, rounding decides where along it a capsule touches.
_ALONGSIDE = 1e-3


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


def _ball_on_cylinder(cylinder: Geom, centre: Vector, radius: Scalar) -> Contact:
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
    return [_ball_on_cylinder(cylinder, cylinder.local(sphere.position), sphere.size[0])]


def _slope_and_curvature(line: Segment, size: Vector, t: Scalar) -> tuple[Scalar, Scalar]:
    """The derivatives by t of half the squared distance from a cylinder, in its frame."""
    radius, half_length, _ = size
    point = line.at(t)
    squared = maximum(point[:2] @ point[:2], radius * radius)
    is_beside = less(radius * radius, squared)
    inner_share = radius / sqrt(squared)
    outer_share = where(is_beside, 1 - inner_share, 0.0)
    outwards = point[:2] @ line.axis[:2]
    above = point[2] - clip(point[2], -half_length, half_length)
    slope = outer_share * outwards + above * line.axis[2]
    of_side = outer_share * (line.axis[:2] @ line.axis[:2])
    of_side += where(is_beside, inner_share * outwards * outwards / squared, 0.0)
    of_cap = where(less(0.0, absolute(above)), line.axis[2] * line.axis[2], 0.0)
    return slope, of_side + of_cap


def _nearest_to_cylinder(line: Segment, size: Vector) -> Scalar:
    """The t of the nearest point. At a rim it is the root of a quartic, so it is searched for."""
    t: Scalar = 0.0
    width = line.half_length
    for _ in range(_BISECTIONS):
        width = width * 0.5
        slope, _ = _slope_and_curvature(line, size, t)
        t = t - width * sign(slope)
    # Bisection has no derivative. This step gives t that of the true root.
    slope, curvature = _slope_and_curvature(line, size, t)
    return line.clamp(t - clip(slope / maximum(curvature, NO_DIRECTION), -2 * width, 2 * width))


def capsule_cylinder(capsule: Geom, cylinder: Geom, margin: Scalar) -> list[Contact]:
    """One contact, at the nearest points, to which C's convex solver converges."""
    radius, half_length, _ = capsule.size
    line = Segment(cylinder.local(capsule.position), capsule.axis @ cylinder.rotation, half_length)
    nearest = line.at(_nearest_to_cylinder(line, cylinder.size))
    contact = _ball_on_cylinder(cylinder, nearest, radius)

    pierces = one_if_less(contact.distance + radius, MEETING * radius)
    on_cap = one_if_less(math.cos(_LYING), absolute(contact.normal @ cylinder.axis))
    lies_on_cap = on_cap * one_if_less(absolute(line.axis[2]), math.sin(_LYING))
    level = line.axis[:2] @ line.axis[:2]
    lies_on_side = (1 - on_cap) * one_if_less(level, _ALONGSIDE**2)
    ambiguous = maximum(pierces, maximum(lies_on_cap, lies_on_side))

    by_axis = line.clamp(-(line.centre[:2] @ line.axis[:2]) / maximum(level, NO_DIRECTION))
    from_axis, _ = length_and_direction(line.at(by_axis)[:2], zeros(2))
    from_middle = absolute(line.centre[2]) - absolute(line.axis[2]) * half_length
    clearance = maximum(from_axis - cylinder.size[0], from_middle - cylinder.size[1]) - radius
    return only_if(less(clearance, margin), [contact._replace(ambiguous=ambiguous)], margin)


def _reach(cylinder: Geom, direction: Vector) -> Scalar:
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
        (between @ direction - _reach(one, direction) - _reach(other, direction), direction)
        for direction in directions
    )
    return [contact_at(distance, point + gap * 0.5, normal)._replace(ambiguous=1.0)]
