"""`mj_collision`: each pair of geoms that can touch goes to the function for its two types."""

from collections.abc import Iterator

import mujoco

from rbench_jax.physics.fast.algebra import quaternion_rotation
from rbench_jax.physics.fast.colliders import COLLIDERS
from rbench_jax.physics.fast.collision_primitive import Contact, Geom
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.pairs import GeomPair, Pair, checked_pairs
from rbench_jax.symbolic import Scalar


def _types(mj: mujoco.MjModel, geoms: GeomPair) -> tuple[str, str]:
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


def _placed(pose: Pose, geom: int) -> Geom:
    model = pose.model
    body = model.mj.geom_bodyid[geom]
    position = pose.place(body, model["geom_pos"][geom])
    rotation = pose.xmat[body] @ quaternion_rotation(model["geom_quat"][geom])
    return Geom(position, rotation, model["geom_size"][geom])


def collide(pose: Pose, geoms: GeomPair, reach: Scalar) -> list[Contact]:
    """The candidate contacts of two geoms. Those nearer than `reach` are C's."""
    first, second = (_placed(pose, geom) for geom in geoms)
    contacts = COLLIDERS[_types(pose.model.mj, geoms)](first, second, reach)
    return [contact._replace(geoms=geoms) for contact in contacts]


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The pairs that are not in the table, or that no joint can part."""
    for pair in moving_pairs(mj):
        first, second = _types(mj, pair.geoms)
        if (first, second) not in COLLIDERS:
            yield f"{first}-{second} contacts"
        if len(set(mj.body_weldid[mj.geom_bodyid[list(pair.geoms)]])) == 1:
            yield "a listed pair of geoms that are welded together"
