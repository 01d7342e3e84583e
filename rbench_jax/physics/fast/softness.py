"""`mj_makeImpedance`: how heavy a constraint row is, and what acceleration it aims for."""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.symbolic import Scalar, Vector, absolute, less, maximum, minimum, where

# MuJoCo's mjMINIMP and mjMAXIMP, and mjMINVAL.
_IMPEDANCE_RANGE = (1e-4, 0.9999)
LEAST_COMPLIANCE = 1e-15


class Softness(NamedTuple):
    """`weight` is `efc_D`."""

    weight: Scalar
    spring: Scalar
    damping: float

    def target(self, velocity: Scalar) -> Scalar:
        """`efc_aref` = -k d r - b v."""
        return -self.spring - velocity * self.damping


def softness(
    model: SymbolicModel, solref: Vector, solimp: Vector, gap: Scalar, inverse_mass: Scalar
) -> Softness:
    """D = d / ((1 - d) inverse_mass), k = 1 / (dmax τ ζ)² and b = 2 / (dmax τ).

    The impedance d rises from dmin to dmax with the gap r, along two parabolas.
    """
    time_constant = max(solref[0], 2 * model.mj.opt.timestep)
    damping_ratio = solref[1]
    least, most = np.clip(solimp[:2], *_IMPEDANCE_RANGE)
    width, midpoint = solimp[2:4]
    depth = minimum(absolute(gap) / width, 1.0)
    ramp = where(
        less(depth, midpoint),
        depth * depth / midpoint,
        1 - (1 - depth) * (1 - depth) / (1 - midpoint),
    )
    impedance = least + ramp * (most - least)
    return Softness(
        weight=impedance / ((1 - impedance) * maximum(inverse_mass, LEAST_COMPLIANCE)),
        spring=impedance * gap / (most * time_constant * damping_ratio) ** 2,
        damping=2 / (most * time_constant),
    )


def one_sided(
    model: SymbolicModel, solref: Vector, solimp: Vector, gap: Scalar, inverse_mass: Scalar
) -> Softness:
    """The same, but of no weight while the gap is open."""
    soft = softness(model, solref, solimp, gap, inverse_mass)
    return soft._replace(weight=where(less(gap, 0.0), soft.weight, 0.0))


def stiffest(solimp: Vector) -> float:
    """The most that a row can weigh, over the mass that it acts on: d / (1 - d)."""
    impedance = np.clip(max(solimp[:2]), *_IMPEDANCE_RANGE)
    return impedance / (1 - impedance)


def lacks(mj: mujoco.MjModel) -> Iterator[str]:
    """The forms of solref and solimp that `softness` does not follow."""
    solref = np.concatenate([mj.geom_solref, mj.jnt_solref, mj.dof_solref])
    solimp = np.concatenate([mj.geom_solimp, mj.jnt_solimp, mj.dof_solimp])
    _, _, width, midpoint, power = solimp.T
    if (solref <= 0).any():
        yield "direct solref"
    if ((power != 2) | (width <= 0) | (midpoint <= 0) | (midpoint >= 1)).any():
        yield "solimp that is not quadratic"
