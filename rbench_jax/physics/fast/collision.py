"""Candidate contacts of capsules and spheres with the floor and each other, and of spheres with boxes."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import mujoco

from rbench_jax.physics.fast.algebra import IDENTITY, cross, quaternion_rotation
from rbench_jax.physics.fast.graph import (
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
from rbench_jax.physics.fast.kinematics import Pose

# Squared lengths under this are rounding error in float32, and give no direction.
_NO_DIRECTION = 1e-12
# Centre lines this close, as a share of the summed radii, give a normal that rounding decides.
_MEETING = 0.01
_FORWARD, _LEFT, _UP = IDENTITY
_BOX = int(mujoco.mjtGeom.mjGEOM_BOX)


class Contact(NamedTuple):
    geoms: tuple[int, int]
    distance: Scalar
    position: Vector
    normal: Vector  # from the first geom to the second
    tangents: tuple[Vector, ...]
    #: 1 where C's contacts, if the geoms touch, may not be this one.
    ambiguous: Scalar = 0.0


class _Capsule(NamedTuple):
    centre: Vector
    axis: Vector
    radius: Scalar
    half_length: Scalar
    ends: list[Vector]


def colliding_pairs(mj: mujoco.MjModel) -> Iterator[tuple[int, int]]:
    """The geom pairs that pass MuJoCo's filters."""
    for first, second in itertools.combinations(range(mj.ngeom), 2):
        one, other = mj.body_weldid[mj.geom_bodyid[[first, second]]]
        parents = mj.body_weldid[mj.body_parentid[[one, other]]]
        related = one == other or (one and other and (parents[0] == other or parents[1] == one))
        compatible = mj.geom_contype[[first, second]] & mj.geom_conaffinity[[second, first]]
        if compatible.any() and not related:
            yield first, second


def collide(pose: Pose) -> Iterator[Contact]:
    mj = pose.model.mj
    for geoms in colliding_pairs(mj):
        first, second = mj.geom_type[list(geoms)]
        if first == mujoco.mjtGeom.mjGEOM_PLANE:
            contacts = list(_floor_capsule(pose, geoms))
        elif _BOX in (first, second):
            contacts = [_sphere_box(pose, geoms[::-1] if first == _BOX else geoms)]
        else:
            contacts = [_capsule_capsule(pose, geoms)]
        for contact in contacts:
            yield contact if mj.geom_condim[list(geoms)].max() > 1 else contact._replace(tangents=())


def _capsule(pose: Pose, geom: int) -> _Capsule:
    model, body = pose.model, pose.model.mj.geom_bodyid[geom]
    centre, axis = model["geom_pos"][geom], quaternion_rotation(model["geom_quat"][geom])[:, 2]
    radius, half_length, _ = model["geom_size"][geom]
    if model.mj.geom_type[geom] == mujoco.mjtGeom.mjGEOM_SPHERE:
        return _Capsule(pose.place(body, centre), _FORWARD, radius, 0.0, [pose.place(body, centre)])
    ends = [pose.place(body, centre + axis * reach) for reach in (half_length, -half_length)]
    return _Capsule(pose.place(body, centre), pose.xmat[body] @ axis, radius, half_length, ends)


def _length_and_direction(arrow: Vector, otherwise: Vector) -> tuple[Scalar, Vector]:
    squared = arrow @ arrow
    usable, length = less(_NO_DIRECTION, squared), sqrt(maximum(squared, _NO_DIRECTION))
    return length, vector(map(where, [usable] * 3, arrow * (1 / length), otherwise))


def _floor_capsule(pose: Pose, geoms: tuple[int, int]) -> Iterator[Contact]:
    capsule = _capsule(pose, geoms[1])
    floor_height = pose.model["geom_pos"][geoms[0], 2] - pose.origin[2]
    # MuJoCo turns the friction pyramid along the capsule. In the x-z plane that is ±x, and the sign is immaterial.
    shadow = capsule.axis - _UP * capsule.axis[2]
    along = _FORWARD if is_zero(shadow[1]) else _length_and_direction(shadow, _FORWARD)[1]
    for end in capsule.ends:
        distance = end[2] - floor_height - capsule.radius
        position = vector([end[0], end[1], floor_height + distance * 0.5])
        yield Contact(geoms, distance, position, _UP, (along, cross(_UP, along)))


def _capsule_capsule(pose: Pose, geoms: tuple[int, int]) -> Contact:
    one, other = (_capsule(pose, geom) for geom in geoms)
    between, cosine, across = other.centre - one.centre, one.axis @ other.axis, cross(one.axis, other.axis)
    # The closest points of the two lines, then each clamped to its segment in turn.
    on_one = cross(between, other.axis) @ across / maximum(across @ across, _NO_DIRECTION)
    on_one = clip(on_one, -one.half_length, one.half_length)
    on_other = clip(on_one * cosine - between @ other.axis, -other.half_length, other.half_length)
    on_one = clip(on_other * cosine + between @ one.axis, -one.half_length, one.half_length)
    gap = between + other.axis * on_other - one.axis * on_one
    length, normal = _length_and_direction(gap, across * (1 / sqrt(maximum(across @ across, _NO_DIRECTION))))
    distance = length - (one.radius + other.radius)
    contact = _between(geoms, distance, one.centre + one.axis * on_one + normal * one.radius, normal)
    ambiguous = where(less(length, _MEETING * (one.radius + other.radius)), 1.0, 0.0)
    if not is_zero(one.half_length) and not is_zero(other.half_length):
        # C gives parallel capsules two contacts.
        ambiguous = where(less(across @ across, _NO_DIRECTION), 1.0, ambiguous)
    return contact._replace(ambiguous=ambiguous)


def _sphere_box(pose: Pose, geoms: tuple[int, int]) -> Contact:
    model, sphere, (_, box) = pose.model, _capsule(pose, geoms[0]), geoms
    body, half = model.mj.geom_bodyid[box], model["geom_size"][box]
    axes = pose.xmat[body] @ quaternion_rotation(model["geom_quat"][box])
    centre = (sphere.centre - pose.place(body, model["geom_pos"][box])) @ axes
    # A centre inside the box leaves by the nearest face.
    depth, inwards = half[0] - centre[0], -_FORWARD
    for axis, side in itertools.product(range(3), (-1, 1)):
        own = half[axis] - centre[axis] * side
        inwards = vector(map(where, [less(own, depth)] * 3, IDENTITY[axis] * -side, inwards))
        depth = minimum(own, depth)
    length, normal = _length_and_direction(vector(map(clip, centre, -half, half)) - centre, inwards)
    distance, normal = where(less(depth, 0.0), length, -depth) - sphere.radius, axes @ normal
    return _between(geoms, distance, sphere.centre + normal * sphere.radius, normal)


def _between(geoms: tuple[int, int], distance: Scalar, on_first: Vector, normal: Vector) -> Contact:
    """Midway between the surfaces, with MuJoCo's default tangents."""
    guide = vector(where(less(absolute(normal[1]), 0.5), left, up) for left, up in zip(_LEFT, _UP, strict=True))
    along = _length_and_direction(guide - normal * (normal @ guide), _FORWARD)[1]
    return Contact(geoms, distance, on_first + normal * (distance * 0.5), normal, (along, cross(normal, along)))
