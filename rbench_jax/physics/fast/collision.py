"""`mj_collision`: each pair of geoms that can touch goes to the function for its two types."""

from collections.abc import Iterator

import mujoco

from rbench_jax.physics.fast.algebra import quaternion_rotation
from rbench_jax.physics.fast.colliders import COLLIDERS
from rbench_jax.physics.fast.collision_primitive import Contact, Geom
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.pairs import GeomPair, colliding_pairs


def _types(mj: mujoco.MjModel, geoms: GeomPair) -> tuple[str, str]:
    first, second = (
        mujoco.mjtGeom(mj.geom_type[geom]).name.removeprefix("mjGEOM_").lower() for geom in geoms
    )
    return first, second


def _in_table_order(mj: mujoco.MjModel, geoms: GeomPair) -> GeomPair:
    swapped = geoms[1], geoms[0]
    is_listed_swapped = _types(mj, geoms) not in COLLIDERS and _types(mj, swapped) in COLLIDERS
    return swapped if is_listed_swapped else geoms


def _placed(pose: Pose, geom: int) -> Geom:
    model = pose.model
    body = model.mj.geom_bodyid[geom]
    position = pose.place(body, model["geom_pos"][geom])
    rotation = pose.xmat[body] @ quaternion_rotation(model["geom_quat"][geom])
    return Geom(position, rotation, model["geom_size"][geom])


def collide(pose: Pose) -> Iterator[list[Contact]]:
    """The candidate contacts of each pair."""
    mj = pose.model.mj
    for pair in colliding_pairs(mj):
        geoms = _in_table_order(mj, pair)
        first, second = (_placed(pose, geom) for geom in geoms)
        margin = pose.model["geom_margin"][list(geoms)].sum()
        contacts = COLLIDERS[_types(mj, geoms)](first, second, margin)
        yield [contact._replace(geoms=geoms) for contact in contacts]


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The pairs that are not in the table."""
    for pair in colliding_pairs(mj):
        first, second = _types(mj, _in_table_order(mj, pair))
        if (first, second) not in COLLIDERS:
            yield f"{first}-{second} contacts"
