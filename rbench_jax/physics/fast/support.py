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
    convergence,
    equalities,
    integrate,
    joint_rows,
    joints,
    readings,
    softness,
    tendons,
)
from rbench_jax.physics.fast.flags import disable_bits
from rbench_jax.physics.pairs import possible_pairs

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


def _unread_fields(mj: mujoco.MjModel) -> Iterator[str]:
    yield from (feature for count, feature in _ABSENT_COUNTS.items() if getattr(mj, count))
    yield from (name for name in _ZERO_FIELDS if getattr(mj, name).any())
    if mj.geom_fluid[:, 0].any():
        yield "ellipsoid fluid forces"


def _immovable_contacts(mj: mujoco.MjModel) -> Iterator[str]:
    """C makes no contact between geoms that no joint moves, where ours would have a vast force."""
    is_moved = mj.body_treeid[mj.geom_bodyid] >= 0
    if mj.nmocap and not all(is_moved[list(pair)].any() for pair in possible_pairs(mj)):
        yield "mocap geoms that meet fixed geoms (exclude those pairs of bodies)"


def lacks(mj: mujoco.MjModel, reads: tuple[str, ...] = ()) -> list[str]:
    """Every feature of the model, or of these readings, that the step would not give faithfully."""
    smooth_stages = (joints, tendons, actuators, integrate)
    constraint_stages = (collision, equalities, joint_rows, constraint, softness, convergence)
    missing = [
        *_unread_fields(mj),
        *_unread_options(mj.opt),
        *_immovable_contacts(mj),
        *(feature for stage in (*smooth_stages, *constraint_stages) for feature in stage.lacks(mj)),
        *readings.lacks(mj, reads),
    ]
    return list(dict.fromkeys(missing))
