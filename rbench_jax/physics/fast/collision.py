"""`mj_collision`: each pair of geoms that can touch goes to the function for its two types."""

from collections.abc import Callable, Iterator

import mujoco

from rbench_jax.physics.fast import collision_primitive as primitive
from rbench_jax.physics.fast.collision_primitive import Contact
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.pairs import GeomPair, colliding_pairs

#: By the names of the two geom types. A function gives a fixed number of candidate contacts,
#: touching or not. A pair that is listed only the other way round is swapped.
COLLIDERS: dict[tuple[str, str], Callable[[Pose, GeomPair], list[Contact]]] = {
    ("plane", "sphere"): primitive.plane_capsule,
    ("plane", "capsule"): primitive.plane_capsule,
    ("sphere", "sphere"): primitive.capsule_capsule,
    ("sphere", "capsule"): primitive.capsule_capsule,
    ("capsule", "sphere"): primitive.capsule_capsule,
    ("capsule", "capsule"): primitive.capsule_capsule,
    ("sphere", "box"): primitive.sphere_box,
}


def _types(mj: mujoco.MjModel, geoms: GeomPair) -> tuple[str, str]:
    first, second = (
        mujoco.mjtGeom(mj.geom_type[geom]).name.removeprefix("mjGEOM_").lower() for geom in geoms
    )
    return first, second


def _in_table_order(mj: mujoco.MjModel, geoms: GeomPair) -> GeomPair:
    swapped = geoms[1], geoms[0]
    is_listed_swapped = _types(mj, geoms) not in COLLIDERS and _types(mj, swapped) in COLLIDERS
    return swapped if is_listed_swapped else geoms


def collide(pose: Pose) -> Iterator[list[Contact]]:
    """The candidate contacts of each pair."""
    mj = pose.model.mj
    for pair in colliding_pairs(mj):
        geoms = _in_table_order(mj, pair)
        yield COLLIDERS[_types(mj, geoms)](pose, geoms)


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The pairs that are not in the table, and planes other than a level floor."""
    for pair in colliding_pairs(mj):
        geoms = _in_table_order(mj, pair)
        first, second = _types(mj, geoms)
        if (first, second) not in COLLIDERS:
            yield f"{first}-{second} contacts"
        elif first == "plane" and mj.geom_bodyid[geoms[0]] != 0:
            yield "a plane outside the world body"
        elif first == "plane" and mj.geom_quat[geoms[0], 1:3].any():
            yield "a tilted floor"
