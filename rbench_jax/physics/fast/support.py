"""Which features of a model lie outside the fast engine. It refuses them rather than leave them out."""

import mujoco
import numpy as np

from rbench_jax.physics.fast.collision import colliding_pairs

_ABSENT_COUNTS = {
    "na": "actuators with internal state",
    "neq": "equality constraints",
    "nexclude": "contact exclusions",
    "nflex": "flexes",
    "nmocap": "mocap bodies",
    "npair": "explicit contact pairs",
    "nplugin": "plugins",
    "ntendon": "tendons",
}
_ZERO_OPTIONS = ("cone", "density", "disableactuator", "disableflags", "enableflags", "fricmix", "noslip_iterations",
                 "solmix", "viscosity")  # fmt: skip
_ZERO_FIELDS = ("actuator_armature", "actuator_biastype", "actuator_damping", "actuator_dampingpoly", "actuator_delay",
                "actuator_dyntype", "actuator_forcelimited", "actuator_gaintype", "actuator_trntype", "body_gravcomp",
                "dof_dampingpoly", "geom_adhesion", "geom_gap", "geom_priority", "geom_surfacevel", "jnt_actfrclimited",
                "jnt_springyield", "jnt_stiffnesspoly")  # fmt: skip
# A model that stops its solver sooner wants an approximate answer, and this engine gives the exact one.
_CONVERGED_ITERATIONS = 20


def tree_gaps(mj: mujoco.MjModel) -> list[str]:
    """What the kinematics and the derived constants lack."""
    simple_joints = np.isin(mj.jnt_type, [int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)])
    present = {
        "free or ball joints": not simple_joints.all(),
        "more than one body tree": np.count_nonzero(mj.body_parentid[1:] == 0) != 1,
        "bodies that only slide": (mj.body_simple == 2).any(),
        "tendons": mj.ntendon > 0,
    }
    return [feature for feature, found in present.items() if found]


def step_gaps(mj: mujoco.MjModel) -> list[str]:
    """What the whole step lacks."""
    solref = np.concatenate([mj.geom_solref, mj.jnt_solref, mj.dof_solref])
    solimp = np.concatenate([mj.geom_solimp, mj.jnt_solimp, mj.dof_solimp])
    both_limits = mj.jnt_limited.astype(bool) & (np.ptp(mj.jnt_range, axis=1) < 2 * mj.jnt_margin)
    present = {
        **{feature: getattr(mj, count) for count, feature in _ABSENT_COUNTS.items()},
        **{f"option {name}": getattr(mj.opt, name) for name in _ZERO_OPTIONS},
        **{name: getattr(mj, name).any() for name in _ZERO_FIELDS},
        "option impratio": mj.opt.impratio != 1,
        "implicit integrators": mj.opt.integrator > int(mujoco.mjtIntegrator.mjINT_RK4),
        "the PGS and CG solvers": mj.opt.solver != mujoco.mjtSolver.mjSOL_NEWTON,
        "a solver cut short": mj.opt.iterations < _CONVERGED_ITERATIONS,
        "direct solref": (solref <= 0).any(),
        "solimp that is not quadratic": (solimp[:, 4] != 2).any()
        or (solimp[:, 2:4] <= 0).any()
        or (solimp[:, 3] >= 1).any(),
        "joint margins that overlap": both_limits.any(),
    }
    gaps = [*tree_gaps(mj), *(feature for feature, found in present.items() if found)]
    return list(dict.fromkeys([*gaps, *filter(None, (_contact_gap(mj, list(pair)) for pair in colliding_pairs(mj)))]))


def _contact_gap(mj: mujoco.MjModel, geoms: list[int]) -> str | None:
    kinds = [mujoco.mjtGeom(kind).name.removeprefix("mjGEOM_").lower() for kind in mj.geom_type[geoms]]
    condim, on_world = mj.geom_condim[geoms].max(), mj.geom_bodyid[geoms[0]] == 0
    if kinds != ["plane" if on_world else "capsule", "capsule"]:
        return f"{kinds[0]}-{kinds[1]} contacts"
    if on_world and mj.geom_quat[geoms[0], 1:3].any():
        return "a tilted floor"
    return None if condim == (3 if on_world else 1) else f"{kinds[0]}-{kinds[1]} contacts with condim {condim}"
