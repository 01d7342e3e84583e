"""Candidate contacts between two geoms. A sphere is a capsule of no length."""

import itertools
from typing import NamedTuple

import mujoco

from rbench_jax.physics.fast.algebra import IDENTITY, cross, quaternion_rotation
from rbench_jax.physics.fast.kinematics import Pose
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


class Contact(NamedTuple):
    """As `mjContact`, with its position relative to the pose's origin."""

    geoms: GeomPair
    distance: Scalar  # between the surfaces; negative where they overlap
    position: Vector  # midway between the surfaces
    normal: Vector  # from the first geom to the second
    tangents: tuple[Vector, Vector]
    #: 1 where C's contacts, if the geoms touch, may not be this one.
    ambiguous: Scalar = 0.0


class _Capsule(NamedTuple):
    centre: Vector
    axis: Vector
    radius: Scalar
    half_length: Scalar
    ends: list[Vector]


def _capsule(pose: Pose, geom: int) -> _Capsule:
    model = pose.model
    body = model.mj.geom_bodyid[geom]
    centre = model["geom_pos"][geom]
    axis = quaternion_rotation(model["geom_quat"][geom])[:, 2]
    radius, half_length, _ = model["geom_size"][geom]
    if model.mj.geom_type[geom] == mujoco.mjtGeom.mjGEOM_SPHERE:
        in_world = pose.place(body, centre)
        return _Capsule(in_world, _FORWARD, radius, 0.0, [in_world])
    ends = [pose.place(body, centre + axis * reach) for reach in (half_length, -half_length)]
    return _Capsule(pose.place(body, centre), pose.xmat[body] @ axis, radius, half_length, ends)


def length_and_direction(arrow: Vector, otherwise: Vector) -> tuple[Scalar, Vector]:
    """The arrow's length, and its unit vector or, if it is too short to have one, `otherwise`."""
    squared = arrow @ arrow
    usable = less(_NO_DIRECTION, squared)
    length = sqrt(maximum(squared, _NO_DIRECTION))
    return length, vector(map(where, [usable] * 3, arrow * (1 / length), otherwise))


def contact_between(geoms: GeomPair, distance: Scalar, on_first: Vector, normal: Vector) -> Contact:
    """From the nearest point on the first geom's surface, with the tangents of `mju_makeFrame`."""
    far_from_y = less(absolute(normal[1]), 0.5)
    guide = vector(where(far_from_y, left, up) for left, up in zip(_LEFT, _UP, strict=True))
    _, along = length_and_direction(guide - normal * (normal @ guide), _FORWARD)
    position = on_first + normal * (distance * 0.5)
    return Contact(geoms, distance, position, normal, (along, cross(normal, along)))


def plane_capsule(pose: Pose, geoms: GeomPair) -> list[Contact]:
    """A contact under each end, with a level floor."""
    capsule = _capsule(pose, geoms[1])
    floor_height = pose.model["geom_pos"][geoms[0], 2] - pose.origin[2]
    # MuJoCo turns the friction pyramid along the capsule. In the x-z plane that is ±x, and the
    # sign is immaterial.
    shadow = capsule.axis - _UP * capsule.axis[2]
    along = _FORWARD if is_zero(shadow[1]) else length_and_direction(shadow, _FORWARD)[1]
    contacts = []
    for end in capsule.ends:
        distance = end[2] - floor_height - capsule.radius
        position = vector([end[0], end[1], floor_height + distance * 0.5])
        contacts.append(Contact(geoms, distance, position, _UP, (along, cross(_UP, along))))
    return contacts


def capsule_capsule(pose: Pose, geoms: GeomPair) -> list[Contact]:
    """One contact, between the closest points of the two segments."""
    one, other = (_capsule(pose, geom) for geom in geoms)
    between = other.centre - one.centre
    cosine = one.axis @ other.axis
    across = cross(one.axis, other.axis)
    # The closest points of the two lines, then each clamped to its segment in turn.
    on_one = cross(between, other.axis) @ across / maximum(across @ across, _NO_DIRECTION)
    on_one = clip(on_one, -one.half_length, one.half_length)
    on_other = clip(on_one * cosine - between @ other.axis, -other.half_length, other.half_length)
    on_one = clip(on_other * cosine + between @ one.axis, -one.half_length, one.half_length)
    gap = between + other.axis * on_other - one.axis * on_one
    perpendicular = across * (1 / sqrt(maximum(across @ across, _NO_DIRECTION)))
    length, normal = length_and_direction(gap, perpendicular)
    distance = length - (one.radius + other.radius)
    on_surface = one.centre + one.axis * on_one + normal * one.radius
    contact = contact_between(geoms, distance, on_surface, normal)
    ambiguous = where(less(length, _MEETING * (one.radius + other.radius)), 1.0, 0.0)
    if not is_zero(one.half_length) and not is_zero(other.half_length):
        # C gives parallel capsules two contacts.
        ambiguous = where(less(across @ across, _NO_DIRECTION), 1.0, ambiguous)
    return [contact._replace(ambiguous=ambiguous)]


def sphere_box(pose: Pose, geoms: GeomPair) -> list[Contact]:
    """One contact, with the point of the box that is nearest to the sphere's centre."""
    model = pose.model
    sphere = _capsule(pose, geoms[0])
    box = geoms[1]
    body = model.mj.geom_bodyid[box]
    half = model["geom_size"][box]
    axes = pose.xmat[body] @ quaternion_rotation(model["geom_quat"][box])
    centre = (sphere.centre - pose.place(body, model["geom_pos"][box])) @ axes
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
    distance = where(less(depth, 0.0), length, -depth) - sphere.radius
    normal = axes @ local_normal
    return [contact_between(geoms, distance, sphere.centre + normal * sphere.radius, normal)]
