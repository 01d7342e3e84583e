"""Where the dynamics provably do not depend on a coordinate."""

import mujoco

from rbench_jax.physics.fast import support
from rbench_jax.physics.pairs import colliding_pairs


def is_same_all_along_x(model: mujoco.MjModel) -> bool:
    """Whether qpos[0] is a free horizontal slide of the root, and only the floor can be touched.

    The fast engine's coverage rules out every other tie to the world, and any tilt of the floor.
    """
    is_root_slide = model.jnt_type[0] == mujoco.mjtJoint.mjJNT_SLIDE and model.jnt_bodyid[0] == 1
    if not is_root_slide or support.lacks(model):
        return False
    horizontal = model.jnt_axis[0, 2] == 0 and model.body_quat[1, 0] == 1
    tied = model.jnt_limited[0] or model.jnt_stiffness[0]
    on_robot = model.body_rootid[model.geom_bodyid] == 1
    is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    meets_scenery = any(
        on_robot[first] != on_robot[second] and not is_plane[first]
        for first, second in colliding_pairs(model)
    )
    return bool(horizontal and not tied and not meets_scenery)
