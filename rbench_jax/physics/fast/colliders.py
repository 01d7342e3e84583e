"""The function that finds the contacts between each two types of geom."""

from collections.abc import Callable

from rbench_jax.physics.fast import collision_primitive as primitive
from rbench_jax.physics.fast.collision_primitive import Contact, Geom
from rbench_jax.symbolic import Scalar

#: From two geoms and the pair's margin to a fixed number of candidate contacts. Those whose
#: distance is under the margin are C's contacts.
Collider = Callable[[Geom, Geom, Scalar], list[Contact]]

#: By the names of the two types, in the order of `mjtGeom`.
COLLIDERS: dict[tuple[str, str], Collider] = {
    ("plane", "sphere"): primitive.plane_sphere,
    ("plane", "capsule"): primitive.plane_capsule,
    ("sphere", "sphere"): primitive.sphere_sphere,
    ("sphere", "capsule"): primitive.sphere_capsule,
    ("sphere", "box"): primitive.sphere_box,
    ("capsule", "capsule"): primitive.capsule_capsule,
}
