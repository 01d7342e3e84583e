"""Which features of a model lie outside the fast engine. It refuses them rather than leave them out."""

import mujoco
import numpy as np

from rbench_jax.physics.fast.collision import colliding_pairs

_ABSENT_COUNTS = {
    "na": "actuators with internal state",
    "neq": "equality constraints",
    "nexclude": "contact exclusions",
    "nflex": "flexes",
    "npair": "explicit contact pairs",
    "nplugin": "plugins",
    "ntendon": "tendons",
}
_ZERO_OPTIONS = ("cone", "disableactuator", "disableflags", "enableflags", "fricmix", "noslip_iterations",
                 "solmix")  # fmt: skip
_ZERO_FIELDS = ("actuator_armature", "actuator_biastype", "actuator_damping", "actuator_dampingpoly", "actuator_delay",
                "actuator_dyntype", "actuator_forcelimited", "actuator_gaintype", "actuator_trntype", "body_gravcomp",
                "dof_dampingpoly", "geom_adhesion", "geom_gap", "geom_priority", "geom_surfacevel", "jnt_actfrclimited",
                "jnt_springyield", "jnt_stiffnesspoly")  # fmt: skip
# A model that stops its solver sooner wants an approximate answer, and this engine gives the exact one.
_CONVERGED_ITERATIONS = 20


def tree_gaps(mj: mujoco.MjModel) -> list[str]:
    """What the kinematics and the derived constants lack."""
    present = {"ball joints": (mj.jnt_type == mujoco.mjtJoint.mjJNT_BALL).any(), "mocap bodies": mj.nmocap}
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
        "ellipsoid fluid forces": mj.geom_fluid[:, 0].any(),
        "springs or motors on free joints": (
            (mj.jnt_type == mujoco.mjtJoint.mjJNT_FREE)
            & ((mj.jnt_stiffness != 0) | np.isin(np.arange(mj.njnt), mj.actuator_trnid[:, 0]))
        ).any(),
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
    condim, on_floor = mj.geom_condim[geoms].max(), kinds[0] == "plane" and mj.geom_bodyid[geoms[0]] == 0
    if not set(kinds[int(on_floor) :]) <= {"capsule", "sphere"} and set(kinds) != {"box", "sphere"}:
        return f"{kinds[0]}-{kinds[1]} contacts"
    if on_floor and mj.geom_quat[geoms[0], 1:3].any():
        return "a tilted floor"
    return None if condim in (1, 3) else f"contacts with condim {condim}"
