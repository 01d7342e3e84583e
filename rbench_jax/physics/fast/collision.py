"""`mj_collision`: each pair of geoms that can touch goes to the function for its two types."""

import functools
from collections.abc import Iterator

import mujoco

from rbench_jax.physics.fast import colliders
from rbench_jax.physics.fast.algebra import quaternion_rotation
from rbench_jax.physics.fast.colliders import COLLIDERS
from rbench_jax.physics.fast.collision_primitive import Contact, Geom
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.pairs import GeomPair, Pair, checked_pairs
from rbench_jax.symbolic import Scalar, Vector, maximum, sqrt

_ROOM_FOR_ROUNDING = 1.001


def types_of(mj: mujoco.MjModel, geoms: GeomPair) -> tuple[str, str]:
    """The pair's key in `COLLIDERS`."""
    first, second = (
        mujoco.mjtGeom(mj.geom_type[geom]).name.removeprefix("mjGEOM_").lower() for geom in geoms
    )
    return first, second


def moving_pairs(mj: mujoco.MjModel) -> Iterator[Pair]:
    """The pairs of which some joint moves a geom, each with its geoms in the order of `mjtGeom`."""
    for pair in checked_pairs(mj):
        first, second = sorted(pair.geoms, key=mj.geom_type.__getitem__)
        if mj.body_dofnum[mj.body_weldid[mj.geom_bodyid[[first, second]]]].any():
            yield pair._replace(geoms=(first, second))


def placed(pose: Pose, geom: int) -> Geom:
    """The geom in this pose."""
    model = pose.model
    body = model.mj.geom_bodyid[geom]
    position = pose.place(body, model["geom_pos"][geom])
    rotation = pose.xmat[body] @ quaternion_rotation(model["geom_quat"][geom])
    return Geom(position, rotation, model["geom_size"][geom])


def _bounding_radius(kind: str, size: Vector) -> Scalar:
    if kind == "sphere":
        return size[0]
    if kind == "capsule":
        return size[0] + size[1]
    extents = size[:2] if kind == "cylinder" else size
    return sqrt(extents @ extents)


def bounding_distance(model: SymbolicModel, geoms: GeomPair, reach: Scalar) -> Scalar:
    """Geoms whose centres are farther apart than this have no contact. Neither is a plane."""
    first, second = map(
        _bounding_radius, types_of(model.mj, geoms), model["geom_size"][list(geoms)]
    )
    return (first + second + reach) * _ROOM_FOR_ROUNDING


def collide(pose: Pose, geoms: GeomPair, reach: Scalar) -> list[Contact]:
    """The candidate contacts of two geoms. Those nearer than `reach` are C's."""
    first, second = (placed(pose, geom) for geom in geoms)
    contacts = COLLIDERS[types_of(pose.model.mj, geoms)](first, second, reach)
    return [contact._replace(geoms=geoms) for contact in contacts]


def any_ambiguous(contacts: list[Contact]) -> Scalar:
    """1 where C's contacts, if the geoms touch, may not be these."""
    return functools.reduce(maximum, (contact.ambiguous for contact in contacts))


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The pairs that are not in the table, or that no joint can part."""
    for pair in moving_pairs(mj):
        yield from colliders.lacks(mj.opt, types_of(mj, pair.geoms))
        if len(set(mj.body_weldid[mj.geom_bodyid[list(pair.geoms)]])) == 1:
            yield "a listed pair of geoms that are welded together"
