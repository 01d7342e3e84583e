"""The function that finds the contacts between each two types of geom."""

from collections.abc import Callable, Iterator

import mujoco

from rbench_jax.physics.fast import collision_box as box
from rbench_jax.physics.fast import collision_cylinder as cylinder
from rbench_jax.physics.fast import collision_primitive as primitive
from rbench_jax.physics.fast.collision_box_box import box_box
from rbench_jax.physics.fast.collision_capsule_cylinder import capsule_cylinder
from rbench_jax.physics.fast.collision_primitive import Contact, Geom
from rbench_jax.symbolic import Scalar

#: From two geoms and the pair's margin to a fixed number of candidate contacts. Those whose
#: distance is under the margin are C's contacts.
Collider = Callable[[Geom, Geom, Scalar], list[Contact]]

#: By the names of the two types, in the order of `mjtGeom`. Cylinder-box is left out: C's
#: contacts depend on where its iteration ends, and such geoms often rest on each other.
COLLIDERS: dict[tuple[str, str], Collider] = {
    ("plane", "sphere"): primitive.plane_sphere,
    ("plane", "capsule"): primitive.plane_capsule,
    ("plane", "cylinder"): cylinder.plane_cylinder,
    ("plane", "box"): box.plane_box,
    ("sphere", "sphere"): primitive.sphere_sphere,
    ("sphere", "capsule"): primitive.sphere_capsule,
    ("sphere", "cylinder"): cylinder.sphere_cylinder,
    ("sphere", "box"): box.sphere_box,
    ("capsule", "capsule"): primitive.capsule_capsule,
    ("capsule", "cylinder"): capsule_cylinder,
    ("capsule", "box"): box.capsule_box,
    ("cylinder", "cylinder"): cylinder.cylinder_cylinder,
    ("box", "box"): box_box,
}


def lacks(options: mujoco.MjOption, types: tuple[str, str]) -> Iterator[str]:
    """A pair that is not in the table, or for which C is not asked for the nearest points."""
    default = mujoco.MjOption()
    if types not in COLLIDERS:
        yield "{}-{} contacts".format(*types)
    elif types == ("capsule", "cylinder") and (
        options.ccd_iterations < default.ccd_iterations
        or options.ccd_tolerance > default.ccd_tolerance
        or options.disableflags & mujoco.mjtDisableBit.mjDSBL_NATIVECCD
    ):
        yield "capsule-cylinder contacts with the convex solver cut short or nativeccd disabled"
