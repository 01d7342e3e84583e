"""How much the step amplifies rounding, which says where a precision is too weak for a model.

The solver factors H = M + JᵀDJ, summed about one origin. Rounding disturbs the diagonal entry of a
degree of freedom by eps times the gross size of its terms, while that degree of freedom answers to
an inertia of 1 / dof_invweight0. Their ratio is the amplification. It grows with the contacts'
weights D, which go as 1 / friction², with those of stiff equalities, with mass ratios, and with
the distance from the origin.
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
from rbench_jax.physics.fast.equalities import EQUALITIES
from rbench_jax.physics.fast.flags import is_enabled
from rbench_jax.physics.fast.joints import joints_of
from rbench_jax.physics.fast.kinematics import Pose, reference_pose
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.smooth import body_motions, centre_of_mass
from rbench_jax.physics.fast.softness import LEAST_COMPLIANCE, stiffest
from rbench_jax.physics.pairs import GeomPair, checked_pairs
from rbench_jax.symbolic import (
    Scalar,
    Vector,
    absolute,
    as_function,
    less,
    maximum,
    minimum,
    sqrt,
    vector,
    where,
)

#: Below these, a sweep against C finds a control step's velocities right to about three digits.
MAX_AMPLIFICATION = {np.dtype(np.float32): 1e5, np.dtype(np.float64): 1e8}
# The bound overstates what contacts do to long, light limbs, since a closed contact also steadies
# the joints that it bears on. The same sweep finds this share of their weight enough, once they
# count for this many times their weight over their bodies' mass, as they do in a compact robot.
_CONTACT_SHARE = 0.04
_COMPACT_LEVERAGE = 20.0


def _length(arrow: Vector) -> Scalar:
    return sqrt(arrow @ arrow)


def _worse(a: Scalar, b: Scalar) -> Scalar:
    """The larger, or infinity if `b` is NaN."""
    return where(less(b, math.inf), maximum(a, b), math.inf)


def _stiffest_contacts(model: SymbolicModel) -> Iterable[tuple[GeomPair, Scalar, Scalar]]:
    """(geoms, weight, inverse mass) of each pair."""
    for pair in checked_pairs(model.mj):
        parameters = parameters_of(model, pair)
        weight = stiffest_contact(model, material_of(model.mj, pair), parameters)
        yield pair.geoms, weight, parameters.inverse_mass


def _point_masses(pose: Pose, contact_share: float) -> Iterable[tuple[int, Scalar, Scalar]]:
    """(body, mass, distance from the origin) of each body, and of each geom's stiffest contact."""
    model = pose.model
    for body in range(1, model.mj.nbody):
        yield body, model["body_mass"][body], _length(centre_of_mass(pose, body))
    weights = zeros(model.mj.ngeom)
    for geoms, weight, _ in _stiffest_contacts(model):
        for geom in geoms:
            weights[geom] = maximum(weights[geom], weight * contact_share)
    for geom, body in enumerate(model.mj.geom_bodyid):
        centre = pose.place(body, model["geom_pos"][geom])
        yield body, weights[geom], _length(centre) + model["geom_size"][geom].sum()


def amplification(pose: Pose, dofs: Iterable[int], contact_share: float = 1.0) -> Scalar:
    """The largest over `dofs` of dof_invweight0 x Σ mass x (|angular| x distance + |linear|)²."""
    model = pose.model
    masses = list(_point_masses(pose, contact_share))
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


def _of_equalities(pose: Pose) -> Vector:
    """For each dof, dof_invweight0 x Σ D J² over the equalities' rows at their stiffest."""
    model = pose.model
    mj = model.mj
    gross = zeros(mj.nv)
    at_rest = body_motions(pose, zeros(mj.nv))
    is_active = mj.eq_active0.astype(bool) & is_enabled(mj, "constraint", "equality")
    for equality in np.flatnonzero(is_active & np.isin(mj.eq_type, list(EQUALITIES))).tolist():
        for row in EQUALITIES[mj.eq_type[equality]](pose, at_rest, equality):
            weight = stiffest(mj.eq_solimp[equality]) / maximum(row.inverse_mass, LEAST_COMPLIANCE)
            gross = gross + row.jacobian * row.jacobian * weight
    return gross * model["dof_invweight0"]


def _in_reference_pose(model: SymbolicModel) -> Scalar:
    pose = reference_pose(model)
    dofs = range(model.mj.nv)
    ratios = (weight * inverse_mass for _, weight, inverse_mass in _stiffest_contacts(model))
    if_compact = _COMPACT_LEVERAGE * functools.reduce(maximum, vector([0.0, *ratios]))
    bound = amplification(pose, dofs)
    of_bodies = _worse(minimum(if_compact, bound), amplification(pose, dofs, _CONTACT_SHARE))
    of_limits = map(stiffest, model["jnt_solimp"][model.mj.jnt_limited.astype(bool)])
    return functools.reduce(_worse, [*of_limits, *_of_equalities(pose)], of_bodies)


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
