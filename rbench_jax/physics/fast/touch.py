"""The touch sensor: the normal forces of the contacts whose outward rays meet its site."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import mujoco

from rbench_jax.physics.fast.contact_forces import ContactForce
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.symbolic import Scalar, Vector, less, maximum, minimum, sqrt, vector, where

# A ray that is parallel to a face is taken to move towards it at the root of this speed.
_LEAST_SQUARED_SPEED = 1e-20


class _Span(NamedTuple):
    """The distances along a line between which it lies in a convex shape."""

    enters: Scalar
    leaves: Scalar  # negative if the line misses


def _in_unit_ball(start: Vector, direction: Vector) -> _Span:
    """In two dimensions that is an endless cylinder, and in one it is a slab."""
    speed = maximum(direction @ direction, _LEAST_SQUARED_SPEED)
    nearest = -(start @ direction) / speed
    offset = start + direction * nearest
    room = 1 - offset @ offset
    half = sqrt(maximum(room, _LEAST_SQUARED_SPEED) / speed)
    return _Span(nearest - half, where(less(room, 0.0), -1.0, nearest + half))


def _reach(start: Vector, direction: Vector, radii: Iterable[Scalar], *balls: slice) -> Scalar:
    """How far the ray runs in a shape that is a ball in each group of axes. Negative: a miss."""
    scales = vector(1 / radius for radius in radii)
    spans = [_in_unit_ball((start * scales)[axes], (direction * scales)[axes]) for axes in balls]
    enters = functools.reduce(maximum, [0.0, *(span.enters for span in spans)])
    return functools.reduce(minimum, (span.leaves for span in spans)) - enters


def _sphere(start: Vector, direction: Vector, size: Vector) -> Scalar:
    return _reach(start, direction, size[[0, 0, 0]], slice(3))


def _ellipsoid(start: Vector, direction: Vector, size: Vector) -> Scalar:
    return _reach(start, direction, size, slice(3))


def _cylinder(start: Vector, direction: Vector, size: Vector) -> Scalar:
    return _reach(start, direction, size[[0, 0, 1]], slice(2), slice(2, 3))


def _box(start: Vector, direction: Vector, size: Vector) -> Scalar:
    return _reach(start, direction, size, slice(1), slice(1, 2), slice(2, 3))


def _capsule(start: Vector, direction: Vector, size: Vector) -> Scalar:
    end = vector([0.0, 0.0, size[1]])
    caps = maximum(_sphere(start - end, direction, size), _sphere(start + end, direction, size))
    return maximum(caps, _cylinder(start, direction, size))


#: By `site_type`: `_reach` of a ray in the site's frame, from the site's size.
ZONES: dict[int, Callable[[Vector, Vector, Vector], Scalar]] = {
    int(mujoco.mjtGeom.mjGEOM_SPHERE): _sphere,
    int(mujoco.mjtGeom.mjGEOM_CAPSULE): _capsule,
    int(mujoco.mjtGeom.mjGEOM_ELLIPSOID): _ellipsoid,
    int(mujoco.mjtGeom.mjGEOM_CYLINDER): _cylinder,
    int(mujoco.mjtGeom.mjGEOM_BOX): _box,
}


def touch(pose: Pose, site: int, contact_forces: Iterable[ContactForce]) -> Scalar:
    """What a touch sensor on this site reads."""
    mj = pose.model.mj
    rotation = pose.site_rotation(site)
    total: Scalar = 0.0
    for contact, force, _ in contact_forces:
        first, second = mj.geom_bodyid[list(contact.geoms)]
        if mj.site_bodyid[site] not in (first, second):
            continue
        outward = -contact.normal if mj.site_bodyid[site] == second else contact.normal
        start = (contact.position - pose.site_position(site)) @ rotation
        reach = ZONES[mj.site_type[site]](start, outward @ rotation, pose.model["site_size"][site])
        total += where(less(reach, 0.0), 0.0, force @ contact.normal)
    return total
