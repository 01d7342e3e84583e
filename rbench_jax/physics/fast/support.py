"""What of a model lies outside the fast engine, which refuses it rather than leave it out.

Each stage of the step says what its own tables lack. Here is what no stage reads.
"""

from collections.abc import Iterator

import mujoco
import numpy as np

from rbench_jax.physics.fast import (
    actuators,
    collision,
    constraint,
    integrate,
    joint_rows,
    joints,
    softness,
)

_ABSENT_COUNTS = {
    "na": "actuators with internal state",
    "neq": "equality constraints",
    "nflex": "flexes",
    "nhistory": "actuator or sensor delays",
    "nmocap": "mocap bodies",
    "nplastic": "plasticity",
    "nplugin": "plugins",
    "ntendon": "tendons",
}
_ZERO_FIELDS = (
    *("actuator_armature", "actuator_damping", "actuator_dampingpoly", "actuator_delay"),
    *("actuator_forcelimited", "body_gravcomp", "dof_dampingpoly"),
    *("jnt_actfrclimited", "jnt_springyield", "jnt_stiffnesspoly"),
)
# The options that the step follows, that are tested below, or that only unsupported features read.
# Any other must have its default value.
_FREE_OPTIONS = {
    *("timestep", "gravity", "wind", "density", "viscosity"),
    *("integrator", "solver", "iterations", "ls_iterations", "tolerance", "ls_tolerance"),
    *("jacobian", "magnetic", "ccd_iterations", "ccd_tolerance", "sdf_initpoints"),
    *("sdf_iterations", "noslip_tolerance", "sleep_tolerance", "disableflags"),
    *("o_friction", "o_margin", "o_solimp", "o_solref"),
}
# A model that stops its solver sooner wants an approximate answer, and this engine's is exact.
_CONVERGED_ITERATIONS = 20
_CONVERGED_TOLERANCE = 1e-8
_CONVERGED_LINE_TOLERANCE = 0.01


def _unread_options(options: mujoco.MjOption) -> Iterator[str]:
    default = mujoco.MjOption()
    for name in dir(default):
        is_fixed = not name.startswith("_") and name not in _FREE_OPTIONS
        if is_fixed and np.any(getattr(options, name) != getattr(default, name)):
            yield f"option {name}"
    if options.disableflags & ~constraint.DISABLE_FLAGS:
        yield "option disableflags"
    if options.solver != mujoco.mjtSolver.mjSOL_NEWTON:
        yield "the PGS and CG solvers"
    if (
        min(options.iterations, options.ls_iterations) < _CONVERGED_ITERATIONS
        or options.tolerance > _CONVERGED_TOLERANCE
        or options.ls_tolerance > _CONVERGED_LINE_TOLERANCE
    ):
        yield "a solver cut short"


def _unread_fields(mj: mujoco.MjModel) -> Iterator[str]:
    yield from (feature for count, feature in _ABSENT_COUNTS.items() if getattr(mj, count))
    yield from (name for name in _ZERO_FIELDS if getattr(mj, name).any())
    if mj.geom_fluid[:, 0].any():
        yield "ellipsoid fluid forces"


def lacks(mj: mujoco.MjModel) -> list[str]:
    """Every feature of the model that the step would not simulate faithfully."""
    stages = (joints, actuators, collision, joint_rows, constraint, softness, integrate)
    missing = [
        *_unread_fields(mj),
        *_unread_options(mj.opt),
        *(feature for stage in stages for feature in stage.lacks(mj)),
    ]
    return list(dict.fromkeys(missing))
