"""`mj_makeImpedance`: how heavy a constraint row is, and what acceleration it aims for."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.symbolic import Scalar, Vector, absolute, less, maximum, minimum, sqrt, where

# MuJoCo's mjMINIMP and mjMAXIMP, and mjMINVAL.
_IMPEDANCE_RANGE = (1e-4, 0.9999)
LEAST_COMPLIANCE = 1e-15
# What C puts in place of a solref whose two numbers differ in sign.
_DEFAULT_SOLREF = (0.02, 1.0)
# How many binary digits of a power's fraction count. A root of zero would have no derivative.
_EXPONENT_DIGITS = 36
_LEAST_BASE = 1e-20

#: A solref or a solimp, which no lane shifts.
Numbers = Sequence[float] | Vector


class Softness(NamedTuple):
    """`weight` is `efc_D`."""

    weight: Scalar
    spring: Scalar
    damping: Scalar

    def target(self, velocity: Scalar) -> Scalar:
        """`efc_aref` = -k d r - b v."""
        return -self.spring - velocity * self.damping


def _power(base: Scalar, exponent: float) -> Scalar:
    """For a base from 0 to 1. Each binary digit of the exponent is a square or a square root."""
    whole, fraction = divmod(exponent, 1)
    result: Scalar = 1.0
    square = base
    for digit in reversed(f"{int(whole):b}"):
        if digit == "1":
            result = result * square
        square = square * square
    root = maximum(base, _LEAST_BASE)
    for digit in f"{int(fraction * 2**_EXPONENT_DIGITS):0{_EXPONENT_DIGITS}b}".rstrip("0"):
        root = sqrt(root)
        if digit == "1":
            result = result * root
    return result


def _impedance(solimp: Numbers, gap: Scalar) -> Scalar:
    """It goes from dmin to dmax with the gap, along two power curves that meet at the midpoint."""
    least, most, midpoint = np.clip([solimp[0], solimp[1], solimp[3]], *_IMPEDANCE_RANGE).tolist()
    width = solimp[2]
    power = max(solimp[4], 1.0)
    if width <= LEAST_COMPLIANCE:
        return (least + most) / 2
    depth = minimum(absolute(gap) / width, 1.0)
    is_shallow = less(depth, midpoint)
    share = where(is_shallow, depth / midpoint, (1 - depth) / (1 - midpoint))
    curve = _power(share, power)
    ramp = where(is_shallow, curve * midpoint, 1 - curve * (1 - midpoint))
    return least + ramp * (most - least)


def _stiffness_and_damping(mj: mujoco.MjModel, solref: Numbers, most: float) -> tuple[float, float]:
    """k = 1 / (dmax τ ζ)² and b = 2 / (dmax τ), unless solref gives -k dmax² and -b dmax."""
    if (solref[0] > 0) != (solref[1] > 0):
        solref = _DEFAULT_SOLREF
    if solref[0] <= 0:
        return -solref[0] / most**2, -solref[1] / most
    time_constant, damping_ratio = solref
    if not mj.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_REFSAFE):
        time_constant = max(time_constant, 2 * mj.opt.timestep)
    return 1 / (most * time_constant * damping_ratio) ** 2, 2 / (most * time_constant)


def softness(
    model: SymbolicModel, solref: Numbers, solimp: Numbers, gap: Scalar, inverse_mass: Scalar
) -> Softness:
    """D = d / ((1 - d) inverse_mass), for the impedance d at this gap."""
    impedance = _impedance(solimp, gap)
    most = float(np.clip(solimp[1], *_IMPEDANCE_RANGE))
    stiffness, damping = _stiffness_and_damping(model.mj, solref, most)
    return Softness(
        weight=impedance / ((1 - impedance) * maximum(inverse_mass, LEAST_COMPLIANCE)),
        spring=impedance * gap * stiffness,
        damping=damping,
    )


def one_sided(
    model: SymbolicModel, solref: Numbers, solimp: Numbers, gap: Scalar, inverse_mass: Scalar
) -> Softness:
    """The same, but of no weight while the gap is open."""
    soft = softness(model, solref, solimp, gap, inverse_mass)
    return soft._replace(weight=where(less(gap, 0.0), soft.weight, 0.0))


def stiffest(solimp: Numbers) -> float:
    """The most that a row can weigh, over the mass that it acts on: d / (1 - d)."""
    impedance = np.clip(max(solimp[:2]), *_IMPEDANCE_RANGE)
    return impedance / (1 - impedance)


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """Impedances that do not stay finite."""
    for solimp in (mj.geom_solimp, mj.pair_solimp, mj.jnt_solimp, mj.dof_solimp):
        if not np.isfinite(solimp).all():
            yield "solimp that is not finite"
