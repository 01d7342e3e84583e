"""Which features of a model lie outside the fast engine. It refuses them rather than leave them out."""

import mujoco
import numpy as np

from rbench_jax.physics.fast.collision import colliding_pairs

_ABSENT_COUNTS = {
    "na": "actuators with internal state",
    "neq": "equality constraints",
    "nexclude": "contact exclusions",
    "nflex": "flexes",
    "nhistory": "actuator or sensor delays",
    "npair": "explicit contact pairs",
    "nplastic": "plasticity",
    "nplugin": "plugins",
    "ntendon": "tendons",
}
# The options that the step follows, that are tested below, or that only unsupported features read.
# Any other must have its default value.
_FREE_OPTIONS = {
    *("timestep", "gravity", "wind", "density", "viscosity"),
    *("integrator", "solver", "iterations", "ls_iterations", "tolerance", "ls_tolerance"),
    *("jacobian", "magnetic", "ccd_iterations", "ccd_tolerance", "sdf_initpoints", "sdf_iterations"),
    *("noslip_tolerance", "sleep_tolerance", "o_friction", "o_margin", "o_solimp", "o_solref"),
}
_ZERO_FIELDS = ("actuator_armature", "actuator_biastype", "actuator_damping", "actuator_dampingpoly", "actuator_delay",
                "actuator_dyntype", "actuator_forcelimited", "actuator_gaintype", "actuator_trntype", "body_gravcomp",
                "dof_dampingpoly", "geom_adhesion", "geom_gap", "geom_priority", "geom_surfacevel", "jnt_actfrclimited",
                "jnt_springyield", "jnt_stiffnesspoly")  # fmt: skip
# A model that stops its solver sooner wants an approximate answer, and this engine gives the exact one.
_CONVERGED_ITERATIONS = 20
_CONVERGED_TOLERANCE = 1e-8
_CONVERGED_LINE_TOLERANCE = 0.01


def _unusual_options(mj: mujoco.MjModel) -> list[str]:
    default = mujoco.MjOption()
    names = (name for name in dir(default) if not name.startswith("_") and name not in _FREE_OPTIONS)
    return [f"option {name}" for name in names if np.any(getattr(mj.opt, name) != getattr(default, name))]


def _is_cut_short(options: mujoco.MjOption) -> bool:
    return (
        min(options.iterations, options.ls_iterations) < _CONVERGED_ITERATIONS
        or options.tolerance > _CONVERGED_TOLERANCE
        or options.ls_tolerance > _CONVERGED_LINE_TOLERANCE
    )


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
        **dict.fromkeys(_unusual_options(mj), True),
        **{name: getattr(mj, name).any() for name in _ZERO_FIELDS},
        "ellipsoid fluid forces": mj.geom_fluid[:, 0].any(),
        "springs or motors on free joints": (
            (mj.jnt_type == mujoco.mjtJoint.mjJNT_FREE)
            & ((mj.jnt_stiffness != 0) | np.isin(np.arange(mj.njnt), mj.actuator_trnid[:, 0]))
        ).any(),
        "implicit integrators": mj.opt.integrator > int(mujoco.mjtIntegrator.mjINT_RK4),
        "the PGS and CG solvers": mj.opt.solver != mujoco.mjtSolver.mjSOL_NEWTON,
        "a solver cut short": _is_cut_short(mj.opt),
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
