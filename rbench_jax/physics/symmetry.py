"""Where the dynamics provably do not depend on a coordinate."""

import mujoco

from rbench_jax.physics.fast import support
from rbench_jax.physics.pairs import possible_pairs


def is_same_all_along_x(model: mujoco.MjModel) -> bool:
    """Whether qpos[0] is a free horizontal slide of the root, and only the floor can be touched.

    The fast engine's coverage rules out the ties to the world that are not tested here.
    """
    is_root_slide = model.jnt_type[0] == mujoco.mjtJoint.mjJNT_SLIDE and model.jnt_bodyid[0] == 1
    if not is_root_slide or support.lacks(model) or _may_depend_on_root_slide(model):
        return False
    rest = mujoco.MjData(model)
    mujoco.mj_kinematics(model, rest)
    on_robot = model.body_rootid[model.geom_bodyid] == 1
    is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    is_fixed = model.body_weldid[model.geom_bodyid] == 0
    normals = rest.geom_xmat.reshape(-1, 3, 3)[:, :, 2]
    is_floor = is_plane & is_fixed & (normals[:, :2] == 0).all(axis=1)
    meets_scenery = any(
        on_robot[first] != on_robot[second] and not is_floor[[first, second]].any()
        for first, second in possible_pairs(model)
    )
    horizontal = model.jnt_axis[0, 2] == 0 and model.body_quat[1, 0] == 1
    return bool(horizontal and not meets_scenery)


def _may_depend_on_root_slide(model: mujoco.MjModel) -> bool:
    """Whether a limit, spring, servo, tendon or equality could read its position."""
    on_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    reads_length = (model.actuator_gainprm[:, 1] != 0) | (model.actuator_biasprm[:, 1] != 0)
    has_servo = (on_joint & (model.actuator_trnid[:, 0] == 0) & reads_length).any()
    return any((model.jnt_limited[0], model.jnt_stiffness[0], has_servo, model.ntendon, model.neq))
