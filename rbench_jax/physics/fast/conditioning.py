"""How much the step amplifies rounding, which says where a precision is too weak for a model.

The solver factors H = M + JᵀDJ, summed about one origin. Rounding disturbs the diagonal entry of a
degree of freedom by eps times the gross size of its terms, while that degree of freedom answers to
an inertia of 1 / dof_invweight0. Their ratio is the amplification. It grows with the contacts'
weights D, which go as 1 / friction², with mass ratios, and with the distance from the origin.
"""

import functools
import math
from collections.abc import Iterable

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array, lax

from rbench_jax.physics.engine import Params, Pattern
from rbench_jax.physics.fast.algebra import zeros
from rbench_jax.physics.fast.cones import stiffest_contact
from rbench_jax.physics.fast.contact_parameters import material_of, parameters_of
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.kinematics import Pose, kinematics
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.smooth import centre_of_mass
from rbench_jax.physics.fast.softness import stiffest
from rbench_jax.physics.pairs import checked_pairs
from rbench_jax.symbolic import Scalar, Vector, absolute, as_function, less, maximum, sqrt, where

#: Below these, a sweep against C finds a control step's velocities right to about three digits.
MAX_AMPLIFICATION = {np.dtype(np.float32): 1e5, np.dtype(np.float64): 1e8}


def _length(arrow: Vector) -> Scalar:
    return sqrt(arrow @ arrow)


def _worse(a: Scalar, b: Scalar) -> Scalar:
    """The larger, or infinity if `b` is NaN."""
    return where(less(b, math.inf), maximum(a, b), math.inf)


def _point_masses(pose: Pose) -> Iterable[tuple[int, Scalar, Scalar]]:
    """(body, mass, distance from the origin) of each body, and of each geom's stiffest contact."""
    model = pose.model
    for body in range(1, model.mj.nbody):
        yield body, model["body_mass"][body], _length(centre_of_mass(pose, body))
    weights = zeros(model.mj.ngeom)
    for pair in checked_pairs(model.mj):
        weight = stiffest_contact(model, material_of(model.mj, pair), parameters_of(model, pair))
        for geom in pair.geoms:
            weights[geom] = maximum(weights[geom], weight)
    for geom, body in enumerate(model.mj.geom_bodyid):
        centre = pose.place(body, model["geom_pos"][geom])
        yield body, weights[geom], _length(centre) + model["geom_size"][geom].sum()


def amplification(pose: Pose, dofs: Iterable[int]) -> Scalar:
    """The largest over `dofs` of dof_invweight0 x Σ mass x (|angular| x distance + |linear|)²."""
    model = pose.model
    masses = list(_point_masses(pose))
    largest: Scalar = 0.0
    for dof in dofs:
        angular = _length(pose.cdof[dof, :3])
        linear = _length(pose.cdof[dof, 3:])
        gross = sum(
            model["body_inertia"][body].sum() * angular
            for body, chain in enumerate(model.chains)
            if dof in chain
        )
        for body, mass, distance in masses:
            if dof in model.chains[body]:
                speed = angular * distance + linear
                gross += mass * speed * speed
        # Rounding that swamps an inertia can make its inverse negative.
        largest = _worse(largest, gross * absolute(model["dof_invweight0"][dof]))
    return largest


def drifting_dofs(model: SymbolicModel) -> list[int]:
    """The rotations that can move arbitrarily far from the origin, which travels with body 1."""
    mj = model.mj
    is_rotation = np.ones(mj.nv, bool)
    travels = np.zeros(mj.nv, bool)
    for joint in joints_of(mj):
        is_rotation[joint.translation_dofs] = False
        travels[joint.translation_dofs] = not mj.jnt_limited[joint.number]
    # The origin follows body 1's translations, up to its first rotation.
    carried = (mj.dof_bodyid == 1) & (np.cumsum(is_rotation) == 0)
    drifting = []
    for dof in np.flatnonzero(is_rotation).tolist():
        chain = model.chains[mj.dof_bodyid[dof]]
        left_behind = travels[carried].any() and mj.body_rootid[mj.dof_bodyid[dof]] != 1
        if left_behind or (travels & ~carried)[chain].any():
            drifting.append(dof)
    return drifting


def _in_reference_pose(model: SymbolicModel) -> Scalar:
    of_bodies = amplification(kinematics(model, model["qpos0"]), range(model.mj.nv))
    of_limits = map(stiffest, model["jnt_solimp"][model.mj.jnt_limited.astype(bool)])
    return functools.reduce(maximum, of_limits, of_bodies)


def is_ill_conditioned(mj: mujoco.MjModel, dtype: np.dtype) -> bool:
    """For one model, on the host."""
    return not less(_in_reference_pose(SymbolicModel(mj, {}, dtype)), MAX_AMPLIFICATION[dtype])


class Conditioning:
    """Judges each lane's shifted model in its reference pose."""

    def __init__(self, mj: mujoco.MjModel, pattern: Pattern, dtype: np.dtype) -> None:
        model = SymbolicModel(mj, pattern, dtype)
        self._amplification = as_function(model.graph, np.array(_in_reference_pose(model), object))
        self._dtype = dtype

    def is_ill(self, params: Params, lanes: int) -> Array:
        """`params` includes the inverse weights."""
        arrays = lax.stop_gradient(params) or {"lanes": jnp.zeros(lanes, self._dtype)}
        (found,) = self._amplification(arrays)
        return ~(found < MAX_AMPLIFICATION[self._dtype])
