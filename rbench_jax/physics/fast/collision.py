"""Candidate contacts of capsules and spheres with the floor and with each other, touching or not."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import mujoco

from rbench_jax.physics.fast.algebra import IDENTITY, cross, quaternion_rotation
from rbench_jax.physics.fast.graph import Scalar, Vector, absolute, clip, is_zero, less, maximum, sqrt, vector, where
from rbench_jax.physics.fast.kinematics import Pose

# Squared lengths under this are rounding error in float32, and give no direction.
_NO_DIRECTION = 1e-12
_FORWARD, _LEFT, _UP = IDENTITY


class Contact(NamedTuple):
    geoms: tuple[int, int]
    distance: Scalar
    position: Vector
    normal: Vector  # from the first geom to the second
    tangents: tuple[Vector, ...]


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
        on_floor = mj.geom_type[geoms[0]] == mujoco.mjtGeom.mjGEOM_PLANE
        for contact in _floor_capsule(pose, geoms) if on_floor else [_capsule_capsule(pose, geoms)]:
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
    position = one.centre + one.axis * on_one + normal * (one.radius + distance * 0.5)
    guide = vector(where(less(absolute(normal[1]), 0.5), left, up) for left, up in zip(_LEFT, _UP, strict=True))
    along = _length_and_direction(guide - normal * (normal @ guide), _FORWARD)[1]
    return Contact(geoms, distance, position, normal, (along, cross(normal, along)))
