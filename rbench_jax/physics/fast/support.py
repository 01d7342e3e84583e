"""What of a model lies outside the fast engine, which refuses it rather than leave it out.

Each stage of the step says what its own tables lack. Here is what no stage reads.
"""

import enum
from collections.abc import Callable, Iterator

import mujoco
import numpy as np

from rbench_jax.physics.fast import (
    actuators,
    collision,
    constraint,
    equalities,
    integrate,
    joint_rows,
    joints,
    readings,
    softness,
    tendons,
)
from rbench_jax.physics.fast.flags import disable_bits

_ABSENT_COUNTS = {
    "ncap": "capstan friction",
    "nflex": "flexes",
    "nhistory": "actuator or sensor delays",
    "nplastic": "plasticity",
    "nplugin": "plugins",
}
_ZERO_FIELDS = (
    *("actuator_armature", "actuator_damping", "actuator_dampingpoly", "actuator_delay"),
    *("dof_dampingpoly", "jnt_springyield", "jnt_stiffnesspoly"),
    *("tendon_actfrclimited", "tendon_armature", "tendon_dampingpoly", "tendon_stiffnesspoly"),
)
# The options that the step follows, that are tested below, or that only unsupported features read.
# Any other must have its default value.
_FREE_OPTIONS = {
    *("timestep", "gravity", "wind", "density", "viscosity"),
    *("integrator", "solver", "iterations", "ls_iterations", "tolerance", "ls_tolerance"),
    *("jacobian", "magnetic", "ccd_iterations", "ccd_tolerance", "sdf_initpoints"),
    *("sdf_iterations", "noslip_tolerance", "sleep_tolerance", "disableflags", "enableflags"),
    *("o_friction", "o_margin", "o_solimp", "o_solref"),
}
# Those that the stages follow, and then those that do not change a converged step.
_FREE_DISABLE_FLAGS = constraint.DISABLE_FLAGS | disable_bits(
    *("constraint", "equality", "frictionloss", "limit", "spring", "damper", "gravity"),
    *("clampctrl", "actuation", "sensor", "eulerdamp"),
    *("warmstart", "midphase", "island", "autoreset"),
)
_FREE_ENABLE_FLAGS = int(mujoco.mjtEnableBit.mjENBL_ENERGY) | int(mujoco.mjtEnableBit.mjENBL_FWDINV)
# A model that stops its solver sooner wants an approximate answer, and this engine's is exact.
_CONVERGED_ITERATIONS = {
    int(mujoco.mjtSolver.mjSOL_NEWTON): 20,
    int(mujoco.mjtSolver.mjSOL_PGS): 50,
}
_CONVERGED_LINE_ITERATIONS = 20
_CONVERGED_TOLERANCE = 1e-8
_CONVERGED_LINE_TOLERANCE = 0.01


def _unread_options(options: mujoco.MjOption) -> Iterator[str]:
    default = mujoco.MjOption()
    for name in dir(default):
        is_fixed = not name.startswith("_") and name not in _FREE_OPTIONS
        if is_fixed and np.any(getattr(options, name) != getattr(default, name)):
            yield f"option {name}"
    yield from _flags(mujoco.mjtDisableBit, options.disableflags & ~_FREE_DISABLE_FLAGS, "disable")
    yield from _flags(mujoco.mjtEnableBit, options.enableflags & ~_FREE_ENABLE_FLAGS, "enable")


def _flags(names: Callable[[int], enum.Enum], bits: int, setting: str) -> Iterator[str]:
    for bit in (1 << place for place in range(bits.bit_length())):
        if bits & bit:
            yield f'the flag {names(bit).name.partition("_")[2].lower()}="{setting}"'


def _unconverged_solver(options: mujoco.MjOption) -> Iterator[str]:
    if options.solver not in _CONVERGED_ITERATIONS:
        yield 'the CG solver (for the converged solve, set solver="Newton" in <option>)'
    elif (
        options.iterations < _CONVERGED_ITERATIONS[options.solver]
        or options.ls_iterations < _CONVERGED_LINE_ITERATIONS
        or options.tolerance > _CONVERGED_TOLERANCE
        or options.ls_tolerance > _CONVERGED_LINE_TOLERANCE
    ):
        yield (
            "a solver cut short (for the converged solve, remove iterations, ls_iterations, "
            "tolerance and ls_tolerance from <option>)"
        )


def _unread_fields(mj: mujoco.MjModel) -> Iterator[str]:
    yield from (feature for count, feature in _ABSENT_COUNTS.items() if getattr(mj, count))
    yield from (name for name in _ZERO_FIELDS if getattr(mj, name).any())
    if mj.geom_fluid[:, 0].any():
        yield "ellipsoid fluid forces"


def lacks(mj: mujoco.MjModel, reads: tuple[str, ...] = ()) -> list[str]:
    """Every feature of the model, or of these readings, that the step would not give faithfully."""
    smooth_stages = (joints, tendons, actuators, integrate)
    constraint_stages = (collision, equalities, joint_rows, constraint, softness)
    missing = [
        *_unread_fields(mj),
        *_unread_options(mj.opt),
        *_unconverged_solver(mj.opt),
        *(feature for stage in (*smooth_stages, *constraint_stages) for feature in stage.lacks(mj)),
        *readings.lacks(mj, reads),
    ]
    return list(dict.fromkeys(missing))
