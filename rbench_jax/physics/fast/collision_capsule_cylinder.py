"""The contact between a capsule and a cylinder, which is worked out in the cylinder's frame.

C has no formula for this pair, and runs its general convex solver. This is the contact to which
that converges. Where it may stop far from there, or add a second, the contact is ambiguous.
"""

import math
from typing import NamedTuple

from rbench_jax.physics.fast.algebra import IDENTITY, cross, normalised, zeros
from rbench_jax.physics.fast.collision_cylinder import ball_on_cylinder, reach
from rbench_jax.physics.fast.collision_primitive import (
    NO_DIRECTION,
    TIE,
    Contact,
    Geom,
    Segment,
    ball_contact,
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
    sqrt,
    vector,
    where,
)

# These leave 2e-5 of a capsule's length, and a step of Newton's method then leaves rounding.
_BISECTIONS = 15
_NEWTON_STEPS = 10
# A segment this near the cylinder, as a share of the capsule's radius, is taken as inside it.
_SKIN = 1e-3
# Within 0.0889 radians of lying on a cap, C may clip a capsule to a polygon that stands for the
# cap, as its iteration happens to end. The rest is room for the error in its normal.
_LYING = 0.1
# At a smaller sine with the cylinder's side, rounding decides where along it a capsule touches.
_ALONGSIDE = 1e-3
# With a smaller lead, as a share of the summed radii, so much of the side is nearly as good a way
# out that C can run out of iterations, with a normal that is wrong by up to a radian.
_CLEAR_LEAD = 0.3
_FORWARD, _, _UP = IDENTITY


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


def _across_rim(line: Segment, size: Vector) -> Vector:
    """The direction across the line in which it is nearest to a rim, or along z if there is none.

    Seen along the line, the rim is an ellipse with half axes R and B, and the line is a point
    (a, b). The normal's slope s is the largest root of a s - b - (R² - B²) s / √(R² + B² s²).
    That is convex, so Newton's method falls to the root from above.
    """
    radius, half_length, _ = size
    level, sideways = length_and_direction(cross(line.axis, _UP), _FORWARD)
    upwards = cross(sideways, line.axis)
    sideways, upwards = (axis * sign(line.centre @ axis) for axis in (sideways, upwards))
    a = maximum(line.centre @ sideways, TIE * radius)
    b = line.centre @ upwards - half_length * level
    minor = radius * maximum(absolute(line.axis[2]), TIE)
    focal_square = radius * radius - minor * minor
    slope = maximum((b + focal_square / minor) / a, 0.0)
    for _ in range(_NEWTON_STEPS):
        inverse = 1 / sqrt(radius * radius + (minor * slope) * (minor * slope))
        pull = focal_square * inverse
        rate = maximum(a - pull * (radius * inverse) * (radius * inverse), TIE * radius)
        slope = maximum(slope - ((a - pull) * slope - b) / rate, 0.0)
    return select(less(0.0, slope), normalised(sideways + upwards * slope), _UP)


def _nearest_to_axis(line: Segment) -> Scalar:
    level = line.axis[:2] @ line.axis[:2]
    return line.clamp(-(line.centre[:2] @ line.axis[:2]) / maximum(level, NO_DIRECTION))


def _separation(line: Segment, size: Vector, direction: Vector) -> Scalar:
    """From the cylinder to the segment along a unit direction; negative if they overlap."""
    nearer_end = line.centre @ direction - line.half_length * absolute(line.axis @ direction)
    return nearer_end - reach(Geom(zeros(3), IDENTITY, size), direction)


class _WayOut(NamedTuple):
    """The shortest move that takes a segment out of a cylinder."""

    separation: Scalar
    direction: Vector
    t: Scalar  # of the last point to leave
    #: How much longer the move is if it goes through the side, a quarter turn from the best there.
    lead: Scalar


def _way_out(line: Segment, size: Vector) -> _WayOut:
    """By a cap, by the side or across a rim."""
    radius, half_length, _ = size
    by_cap = _UP * sign(line.centre[2])
    on_side = _nearest_to_axis(line)
    _, sideways = length_and_direction(cross(line.axis, _UP), _FORWARD)
    _, by_side = length_and_direction(line.at(on_side) * (1 - _UP), sideways)
    by_rim = _across_rim(line, size)
    _, spoke = length_and_direction(by_rim * (1 - _UP), _FORWARD)
    rim = spoke * radius + _UP * (half_length * sign(by_rim[2]))
    ways = [
        (by_cap, -line.half_length * sign(line.axis @ by_cap)),
        (by_side, on_side),
        (by_rim, line.clamp((rim - line.centre) @ line.axis)),
    ]
    options = ((_separation(line, size, way), vector([*way, t])) for way, t in ways)
    separation, best = greatest(options)
    turned = cross(_UP, by_side)
    rival = maximum(_separation(line, size, turned), _separation(line, size, -turned))
    return _WayOut(separation, best[:3], best[3], separation - rival)


def _lies_along(line: Segment, normal: Vector) -> Scalar:
    """1 if the segment lies on a cap or along the side, given the contact's normal."""
    on_cap = less(math.cos(_LYING), absolute(normal[2]))
    is_level = one_if_less(absolute(line.axis[2]), math.sin(_LYING))
    is_upright = one_if_less(line.axis[:2] @ line.axis[:2], _ALONGSIDE**2)
    return where(on_cap, is_level, is_upright)


def capsule_cylinder(capsule: Geom, cylinder: Geom, margin: Scalar) -> list[Contact]:
    """One contact, at the nearest points or, if the segment is in the cylinder, on its way out."""
    radius, half_length, _ = capsule.size
    line = Segment(cylinder.local(capsule.position), capsule.axis @ cylinder.rotation, half_length)
    nearest = _nearest_to_cylinder(line, cylinder.size)
    outside = ball_on_cylinder(cylinder, line.at(nearest), radius)
    way_out = _way_out(line, cylinder.size)
    # Just outside, the way out is the more accurate, but it does not cover an end against a rim.
    skin = where(less(absolute(nearest), half_length), _SKIN * radius, 0.0)
    is_inside = less(way_out.separation, skin)
    distance = where(is_inside, way_out.separation - radius, outside.distance)
    normal = select(is_inside, cylinder.rotation @ -way_out.direction, outside.normal)
    centre = capsule.position + capsule.axis * where(is_inside, way_out.t, nearest)
    contact = ball_contact(centre, radius, distance, normal)

    radii = radius + cylinder.size[0]
    from_axis, _ = length_and_direction(line.at(_nearest_to_axis(line))[:2], zeros(2))
    meets_axis = one_if_less(from_axis, TIE * radii + math.sqrt(NO_DIRECTION))
    is_close_run = one_if_less(way_out.lead, _CLEAR_LEAD * radii)
    by_side_or_rim = one_if_less(absolute(way_out.direction[2]), 1.0)
    is_undecided = where(is_inside, maximum(meets_axis * by_side_or_rim, is_close_run), 0.0)
    ambiguous = maximum(_lies_along(line, normal @ cylinder.rotation), is_undecided)

    from_middle = absolute(line.centre[2]) - absolute(line.axis[2]) * half_length
    clearance = maximum(from_axis - cylinder.size[0], from_middle - cylinder.size[1]) - radius
    return only_if(less(clearance, margin), [contact._replace(ambiguous=ambiguous)], margin)
