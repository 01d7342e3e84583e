"""Physically consistent parameters. Each is edited like a model field, then worked into the real fields.

The functions take NumPy or JAX arrays, for one lane.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

Fields = dict[str, Any]


class Derived(NamedTuple):
    nominal: Callable[[mujoco.MjModel], np.ndarray]
    writes: tuple[str, ...]
    apply: Callable[[mujoco.MjModel, Any, Fields], Fields]


def _axes(quaternions: np.ndarray) -> np.ndarray:
    matrices = np.zeros((len(quaternions), 9))
    for matrix, quaternion in zip(matrices, quaternions, strict=True):
        mujoco.mju_quat2Mat(matrix, quaternion)
    return np.round(matrices, 14).reshape(-1, 3, 3)


def limbs(model: mujoco.MjModel) -> np.ndarray:
    """Which bodies are a single capsule."""
    capsule = model.geom_type[model.body_geomadr] == mujoco.mjtGeom.mjGEOM_CAPSULE
    return (model.body_geomnum == 1) & capsule & (np.arange(model.nbody) > 0)


def _capsule_moments(radius: Any, half_length: Any) -> tuple[Any, Any, Any]:
    """A capsule's mass, and its moments about and across its axis, at a density of 1 / pi."""
    tube, caps = 2 * half_length * radius**2, 4 / 3 * radius**3
    about = (tube / 2 + 0.4 * caps) * radius**2
    across = tube * (radius**2 / 4 + half_length**2 / 3) + caps * (
        0.4 * radius**2 + half_length**2 + 0.75 * half_length * radius
    )
    return tube + caps, about, across


def stretch(model: mujoco.MjModel, factor: Any, fields: Fields) -> Fields:
    """Stretch each limb along its capsule, away from its joint, at the same radius and density.

    The root is raised or lowered so that the robot starts as far above the floor as before.
    """
    xp, is_limb, geom, parent = (
        factor.__array_namespace__(),
        limbs(model),
        model.body_geomadr,
        model.body_parentid,
    )
    axis = _axes(model.geom_quat[geom])[:, :, 2] * is_limb[:, None]
    last_joint = model.body_jntadr + model.body_jntnum - 1
    anchor = model.jnt_pos[last_joint] * (model.body_jntnum > 0)[:, None]
    growth = factor - 1

    def moved(owners: np.ndarray, points: np.ndarray) -> Any:
        reach = np.sum((points - anchor[owners]) * axis[owners], axis=1, keepdims=True)
        return growth[owners][:, None] * (reach * axis[owners])

    # A child hangs from its joint, so that is the point which follows the parent.
    joints = model.body_pos + np.einsum("bij,bj->bi", _axes(model.body_quat), anchor)
    body_move, geom_move = moved(parent, joints), moved(model.geom_bodyid, model.geom_pos)
    lengthening = growth[model.geom_bodyid] * model.geom_size[:, 1] * is_limb[model.geom_bodyid]
    lift = _lift(model, body_move, geom_move, lengthening)

    radius, half_length = np.where(is_limb[:, None], model.geom_size[geom, :2], 1).T
    before, after = (
        _capsule_moments(radius, half_length),
        _capsule_moments(radius, half_length * factor),
    )
    mass, about, across = (
        xp.where(is_limb, new / old, 1) for new, old in zip(after, before, strict=True)
    )
    is_long_axis = np.abs(np.einsum("bij,bi->bj", _axes(model.body_iquat), axis)) > 0.9
    return {
        "body_pos": fields["body_pos"]
        + body_move
        + lift * np.outer(np.arange(model.nbody) == 1, [0, 0, 1]),
        "body_ipos": fields["body_ipos"] + moved(np.arange(model.nbody), model.body_ipos),
        "geom_pos": fields["geom_pos"] + geom_move,
        "geom_size": fields["geom_size"] + xp.outer(lengthening, np.array([0.0, 1.0, 0.0])),
        "body_mass": fields["body_mass"] * mass,
        "body_inertia": fields["body_inertia"]
        * xp.where(is_long_axis, about[:, None], across[:, None]),
    }


def _lift(model: mujoco.MjModel, body_move: Any, geom_move: Any, lengthening: Any) -> Any:
    """How far the robot's lowest point sinks, in the reference pose."""
    rest = mujoco.MjData(model)
    mujoco.mj_kinematics(model, rest)
    up, owner = rest.xmat[:, 6:], model.geom_bodyid
    carried_by = np.eye(model.nbody)
    for body in range(1, model.nbody):
        carried_by[body] += carried_by[model.body_parentid[body]]
    body_rise = (body_move * up[model.body_parentid]).sum(axis=1)
    upright = np.abs(rest.geom_xmat[:, 8])
    rise = (
        (carried_by[owner] * body_rise[None]).sum(axis=1)
        + (geom_move * up[owner]).sum(axis=1)
        - lengthening * upright
    )
    lowest = rest.geom_xpos[:, 2] - model.geom_size[:, 0] - model.geom_size[:, 1] * upright
    robot = model.body_rootid[owner] == 1
    stands = (model.jnt_type[model.jnt_bodyid == 1] != mujoco.mjtJoint.mjJNT_HINGE).any()
    return (lowest[robot].min() - (lowest + rise)[robot].min()) * float(stands)


def densify(_model: mujoco.MjModel, factor: Any, fields: Fields) -> Fields:
    return {
        "body_mass": fields["body_mass"] * factor,
        "body_inertia": fields["body_inertia"] * factor[:, None],
    }


def tilt(_model: mujoco.MjModel, degrees: Any, fields: Fields) -> Fields:
    """Seen from the slope, the ground is level and gravity leans back."""
    xp = degrees.__array_namespace__()
    (x, y, z), sin, cos = (
        fields["opt.gravity"],
        xp.sin(degrees[0] * np.pi / 180),
        xp.cos(degrees[0] * np.pi / 180),
    )
    return {"opt.gravity": xp.stack([x * cos + z * sin, y, z * cos - x * sin])}


def _ones(model: mujoco.MjModel) -> np.ndarray:
    return np.ones(model.nbody)


DERIVED = {
    "limb_length": Derived(
        _ones,
        ("body_pos", "body_ipos", "geom_pos", "geom_size", "body_mass", "body_inertia"),
        stretch,
    ),
    "body_density": Derived(_ones, ("body_mass", "body_inertia"), densify),
    "ground_slope": Derived(lambda _: np.zeros(1), ("opt.gravity",), tilt),
}


def fields_for(edited: set[str]) -> set[str]:
    """The edited fields, with those that they are worked into."""
    return edited.union(*(DERIVED[name].writes for name in edited & DERIVED.keys()))


def real_fields(model: mujoco.MjModel, fields: Fields) -> Fields:
    real = {name: values for name, values in fields.items() if name not in DERIVED}
    for name, derived in DERIVED.items():
        if name in fields:
            real |= derived.apply(model, fields[name], real)
    return real
