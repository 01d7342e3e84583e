"""Physically consistent parameters: edited like a model field, then worked into the real fields.

The functions take NumPy or JAX arrays, for one lane.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rbench_jax.shifts import actuators
from rbench_jax.spec import NumpyOrJax

if TYPE_CHECKING:
    from mujoco import MjModel

#: A model's fields by name, all in NumPy or all in JAX.
Fields = dict[str, Any]


class Derived(NamedTuple):
    """A parameter that is no field of the model, and the fields that it is worked into."""

    nominal: Callable[[MjModel], np.ndarray]
    writes: tuple[str, ...]
    #: (model, the parameter's values, the real fields) to the fields that it writes.
    apply: Callable[..., Fields]


def _axes(quaternions: np.ndarray) -> np.ndarray:
    import mujoco

    matrices = np.zeros((len(quaternions), 9))
    for matrix, quaternion in zip(matrices, quaternions, strict=True):
        mujoco.mju_quat2Mat(matrix, quaternion)
    return np.round(matrices, 14).reshape(-1, 3, 3)


def limbs(model: MjModel) -> np.ndarray:
    """Which bodies are a single capsule."""
    import mujoco

    capsule = model.geom_type[model.body_geomadr] == mujoco.mjtGeom.mjGEOM_CAPSULE
    return (model.body_geomnum == 1) & capsule & (np.arange(model.nbody) > 0)


def _capsule_moments(radius: np.ndarray, half_length: np.ndarray) -> tuple[np.ndarray, ...]:
    """A capsule's mass, and its moments about and across its axis, at a density of 1 / pi."""
    tube = 2 * half_length * radius**2
    caps = 4 / 3 * radius**3
    about = (tube / 2 + 0.4 * caps) * radius**2
    tube_across = tube * (radius**2 / 4 + half_length**2 / 3)
    caps_across = caps * (0.4 * radius**2 + half_length**2 + 0.75 * half_length * radius)
    across = tube_across + caps_across
    return tube + caps, about, across


def stretch(model: MjModel, factor: NumpyOrJax, fields: Fields) -> Fields:
    """Stretch each limb along its capsule, away from its joint, at the same radius and density.

    The root is raised or lowered so that the robot starts as far above the floor as before.
    """
    xp = factor.__array_namespace__()
    is_limb = limbs(model)
    geom = model.body_geomadr
    axis = _axes(model.geom_quat[geom])[:, :, 2] * is_limb[:, None]
    last_joint = model.body_jntadr + model.body_jntnum - 1
    anchor = model.jnt_pos[last_joint] * (model.body_jntnum > 0)[:, None]
    growth = factor - 1

    def moved(owners: np.ndarray, points: np.ndarray) -> NumpyOrJax:
        reach = np.sum((points - anchor[owners]) * axis[owners], axis=1, keepdims=True)
        return growth[owners][:, None] * (reach * axis[owners])

    # A child hangs from its joint, so that is the point which follows the parent.
    joints = model.body_pos + np.einsum("bij,bj->bi", _axes(model.body_quat), anchor)
    body_move = moved(model.body_parentid, joints)
    geom_move = moved(model.geom_bodyid, model.geom_pos)
    lengthening = growth[model.geom_bodyid] * model.geom_size[:, 1] * is_limb[model.geom_bodyid]
    lift = _lift(model, body_move, geom_move, lengthening)

    radius, half_length = np.where(is_limb[:, None], model.geom_size[geom, :2], 1).T
    before = _capsule_moments(radius, half_length)
    after = _capsule_moments(radius, half_length * factor)
    mass, about, across = (
        xp.where(is_limb, new / old, 1) for new, old in zip(after, before, strict=True)
    )
    is_long_axis = np.abs(np.einsum("bij,bi->bj", _axes(model.body_iquat), axis)) > 0.9
    inertia = xp.where(is_long_axis, about[:, None], across[:, None])
    root_height = np.outer(np.arange(model.nbody) == 1, [0, 0, 1])
    return {
        "body_pos": fields["body_pos"] + body_move + lift * root_height,
        "body_ipos": fields["body_ipos"] + moved(np.arange(model.nbody), model.body_ipos),
        "geom_pos": fields["geom_pos"] + geom_move,
        "geom_size": fields["geom_size"] + xp.outer(lengthening, np.array([0.0, 1.0, 0.0])),
        "body_mass": fields["body_mass"] * mass,
        "body_inertia": fields["body_inertia"] * inertia,
    }


def _lift(
    model: MjModel, body_move: NumpyOrJax, geom_move: NumpyOrJax, lengthening: NumpyOrJax
) -> NumpyOrJax:
    """How far the robot's lowest point sinks, in the reference pose."""
    import mujoco

    rest = mujoco.MjData(model)
    mujoco.mj_kinematics(model, rest)
    up = rest.xmat[:, 6:]  # the world's z in each body's frame
    owner = model.geom_bodyid
    carried_by = np.eye(model.nbody)
    for body in range(1, model.nbody):
        carried_by[body] += carried_by[model.body_parentid[body]]
    body_rise = (body_move * up[model.body_parentid]).sum(axis=1)
    upright = np.abs(rest.geom_xmat[:, 8])  # the cosine between each geom's axis and z
    rise = (
        (carried_by[owner] * body_rise[None]).sum(axis=1)
        + (geom_move * up[owner]).sum(axis=1)
        - lengthening * upright
    )
    lowest = rest.geom_xpos[:, 2] - model.geom_size[:, 0] - model.geom_size[:, 1] * upright
    robot = model.body_rootid[owner] == 1
    stands = (model.jnt_type[model.jnt_bodyid == 1] != mujoco.mjtJoint.mjJNT_HINGE).any()
    return (lowest[robot].min() - (lowest + rise)[robot].min()) * float(stands)


def densify(_model: MjModel, factor: NumpyOrJax, fields: Fields) -> Fields:
    """Scale each body's mass and inertia together."""
    return {
        "body_mass": fields["body_mass"] * factor,
        "body_inertia": fields["body_inertia"] * factor[:, None],
    }


def tilt(_model: MjModel, degrees: NumpyOrJax, fields: Fields) -> Fields:
    """Seen from the slope, the ground is level and gravity leans back."""
    xp = degrees.__array_namespace__()
    x, y, z = fields["opt.gravity"]
    radians = degrees[0] * np.pi / 180
    sin = xp.sin(radians)
    cos = xp.cos(radians)
    return {"opt.gravity": xp.stack([x * cos + z * sin, y, z * cos - x * sin])}


def _sliding_frictions(model: MjModel) -> np.ndarray:
    return np.concatenate([model.geom_friction[:, 0], model.pair_friction[:, 0]])


def set_friction(model: MjModel, sliding: NumpyOrJax, fields: Fields) -> Fields:
    """Of each geom, then of each listed pair, whose two tangents stay in proportion.

    A geom whose `geom_friction` is edited as well keeps that edit's proportion too.
    """
    xp = sliding.__array_namespace__()
    first, second = model.pair_friction[:, :2].T
    across = np.divide(second, first, out=np.ones(model.npair), where=first != 0)
    of_pairs = sliding[model.ngeom :, None] * np.column_stack([np.ones(model.npair), across])
    nominal = model.geom_friction[:, 0]
    geoms = fields["geom_friction"]
    of_geoms = xp.where(
        nominal == 0,
        geoms[:, 0] + sliding[: model.ngeom],
        geoms[:, 0] * actuators.ratio(sliding[: model.ngeom], nominal),
    )
    return {
        "geom_friction": xp.concatenate([of_geoms[:, None], geoms[:, 1:]], axis=1),
        "pair_friction": xp.concatenate([of_pairs, fields["pair_friction"][:, 2:]], axis=1),
    }


def _ones(model: MjModel) -> np.ndarray:
    return np.ones(model.nbody)


_GAINS = ("actuator_gainprm", "actuator_biasprm")
#: In the order that they are worked in.
DERIVED = {
    "limb_length": Derived(
        _ones,
        ("body_pos", "body_ipos", "geom_pos", "geom_size", "body_mass", "body_inertia"),
        stretch,
    ),
    "body_density": Derived(_ones, ("body_mass", "body_inertia"), densify),
    "ground_slope": Derived(lambda _: np.zeros(1), ("opt.gravity",), tilt),
    "contact_friction": Derived(
        _sliding_frictions, ("geom_friction", "pair_friction"), set_friction
    ),
    "actuator_kp": Derived(actuators.stiffnesses, _GAINS, actuators.set_stiffness),
    "actuator_kd": Derived(actuators.dampings, ("actuator_biasprm",), actuators.set_damping),
    "force_limit": Derived(actuators.force_limits, actuators.LIMITS, actuators.set_force_limit),
    "motor_strength": Derived(
        lambda model: np.ones(model.nactuator), (*_GAINS, *actuators.LIMITS), actuators.strengthen
    ),
}


def fields_for(edited: set[str]) -> set[str]:
    """The edited fields, with those that they are worked into."""
    return edited.union(*(DERIVED[name].writes for name in edited & DERIVED.keys()))


def real_fields(model: MjModel, fields: Fields) -> Fields:
    """The model's own fields, with each derived parameter among `fields` worked in."""
    real = {name: values for name, values in fields.items() if name not in DERIVED}
    for name, derived in DERIVED.items():
        if name in fields:
            real |= derived.apply(model, fields[name], real)
    # A model without pairs or tendons has nothing in their fields.
    return {name: values for name, values in real.items() if values.size}
