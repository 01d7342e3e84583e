"""The model parameters that `dynamics` shifts can name, and the entries that each selects."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from jax import Array

from rbench_jax.errors import InputError, unknown
from rbench_jax.shifts import actuators, consistent
from rbench_jax.shifts.selection import names_of, rows_of
from rbench_jax.spec import NumpyOrJax

if TYPE_CHECKING:
    from mujoco import MjModel


class Parameter(NamedTuple):
    """What a `param` edits: some columns of one field, in the rows that `index` picks."""

    field: str
    rows: str  # what `index` counts or names
    about: str
    columns: int | slice | None = None
    default_index: int | str = 0
    sign: Literal["any", "not negative", "positive"] = "any"
    eligible: Callable[[MjModel], np.ndarray] | None = None
    needs: str = ""  # what an eligible row is, in words


def free_bodies(model: MjModel) -> np.ndarray:
    """Which bodies have a free joint."""
    import mujoco

    is_free = model.jnt_type == mujoco.mjtJoint.mjJNT_FREE
    return np.isin(np.arange(model.nbody), model.jnt_bodyid[is_free])


#: Not a field of the model: it edits an episode's first qpos.
START = "freejoint_pos"
_ALL = slice(None)
PARAMETERS = {
    "gravity": Parameter("opt.gravity", "axis", "a component of gravity", default_index="z"),
    "wind": Parameter(
        "opt.wind",
        "axis",
        "a component of the wind; it acts only through a fluid",
        default_index="x",
    ),
    "body_mass": Parameter("body_mass", "body", "mass alone; inertia stays", sign="positive"),
    "body_inertia": Parameter(
        "body_inertia", "body", "the first principal moment", columns=0, sign="positive"
    ),
    "body_pos": Parameter(
        "body_pos", "body", "z offset from the parent; anchors, geoms and masses stay", columns=2
    ),
    "body_pos_xyz": Parameter("body_pos", "body", "the whole offset from the parent", columns=_ALL),
    "dof_damping": Parameter("dof_damping", "dof", "viscous joint friction", sign="not negative"),
    "dof_frictionloss": Parameter(
        "dof_frictionloss", "dof", "dry joint friction", sign="not negative"
    ),
    "geom_friction": Parameter(
        "geom_friction",
        "geom",
        "sliding friction; a contact takes the larger",
        columns=0,
        sign="not negative",
    ),
    "geom_size": Parameter(
        "geom_size", "geom", "radius; mass and inertia stay", columns=0, sign="positive"
    ),
    "geom_size_xyz": Parameter(
        "geom_size", "geom", "the whole size; mass and inertia stay", columns=_ALL, sign="positive"
    ),
    "actuator_gear": Parameter("actuator_gear", "actuator", "the gear; not for servos", columns=0),
    "actuator_kp": Parameter(
        "actuator_kp",
        "actuator",
        "a servo's stiffness; its set point stays",
        sign="not negative",
        eligible=actuators.position_servos,
        needs="a position servo",
    ),
    "actuator_kd": Parameter(
        "actuator_kd",
        "actuator",
        "a servo's damping",
        sign="not negative",
        eligible=actuators.affine_biases,
        needs="a servo",
    ),
    "motor_strength": Parameter(
        "motor_strength",
        "actuator",
        "the whole force and its limits (nominal 1)",
        sign="not negative",
        eligible=actuators.scalable,
        needs="an actuator with a fixed, affine or muscle gain",
    ),
    "force_limit": Parameter(
        "force_limit",
        "actuator",
        "the limits on an actuator's force, and on its joint's",
        sign="not negative",
        eligible=lambda model: actuators.force_limits(model) > 0,
        needs="an actuator with a forcerange, or on a joint with an actuatorfrcrange",
    ),
    "dof_armature": Parameter("dof_armature", "dof", "rotor inertia", sign="not negative"),
    "contact_friction": Parameter(
        "contact_friction",
        "geom or pair",
        "sliding friction of geoms and of listed pairs",
        default_index="all",
        sign="not negative",
    ),
    "body_com": Parameter(
        "body_ipos", "body", "the centre of mass; mode translate only", columns=_ALL
    ),
    START: Parameter(
        START,
        "body",
        "the start position of a body with a free joint",
        columns=_ALL,
        eligible=free_bodies,
        needs="a body with a free joint",
    ),
    "limb_length": Parameter(
        "limb_length",
        "body",
        "length (nominal 1), with geoms, joints, mass and inertia",
        default_index="all",
        sign="positive",
        eligible=consistent.limbs,
        needs="a body made of one capsule",
    ),
    "body_density": Parameter(
        "body_density",
        "body",
        "density (nominal 1): mass and inertia together",
        default_index="all",
        sign="positive",
    ),
    "ground_slope": Parameter("ground_slope", "ground", "degrees uphill along x (nominal 0)"),
}
#: Of a Box2D world. The first two are any world's, and the others a LunarLander's.
BOX2D = {
    "gravity": Parameter("gravity", "world", "vertical gravity"),
    "friction": Parameter("friction", "world", "of every fixture", sign="not negative"),
    "main_engine_power": Parameter("engine_power", "engine", "its impulse", default_index="main"),
    "side_engine_power": Parameter("engine_power", "engine", "their impulse", default_index="side"),
    "engine_power": Parameter("engine_power", "engine", "both, by one factor", default_index="all"),
    "enable_wind": Parameter("enable_wind", "world", "the wind is on unless this is 0"),
    "wind_power": Parameter("wind_power", "world", "the wind's force"),
    "turbulence_power": Parameter("turbulence_power", "world", "the wind's torque"),
}


def is_world(model: MjModel) -> bool:
    """Whether the model only stands in for a Box2D world."""
    return model.nbody == 1 and model.nnumeric > 0


def of_model(model: MjModel) -> dict[str, Parameter]:
    """The parameters that shifts can name here."""
    if not is_world(model):
        return PARAMETERS
    fields = names_of(model, "numeric")
    return {name: parameter for name, parameter in BOX2D.items() if parameter.field in fields}


def nominal(model: MjModel, field: str) -> np.ndarray:
    """A copy of a field's values before any shift."""
    if is_world(model):
        return model.numeric(field).data.copy()
    if field == START:
        return model.body_pos * free_bodies(model)[:, None]
    if field in consistent.DERIVED:
        return consistent.DERIVED[field].nominal(model)
    return np.array(operator.attrgetter(field)(model), float)


def hardware_of(model: MjModel) -> list[str]:
    """The parameters of actuators and rotors that this model has values to scale for."""
    names = ["motor_strength"] if actuators.scalable(model).all() else []
    optional = ("actuator_kp", "actuator_kd", "force_limit", "dof_armature")
    return names + [name for name in optional if nominal(model, name).any()]


def find(name: str, model: MjModel) -> Parameter:
    """The parameter of this name."""
    known = of_model(model)
    if name not in known:
        raise InputError(unknown("param", name, known))
    return known[name]


def require_default_index(model: MjModel, name: str) -> None:
    """Refuse to go without an index where that would pick the first of several entries."""
    parameter = find(name, model)
    names = names_of(model, parameter.rows)
    if parameter.default_index == 0 and len(names) > 1:
        raise InputError(
            f"'index' is missing, and {name} has {len(names)} entries. Give 'index: all', or "
            f"the name or number of one {parameter.rows}, such as {names[-1] or len(names) - 1!r}"
        )


def selected(model: MjModel, name: str, index: int | str | None) -> np.ndarray:
    """A mask of the parameter's field. On Box2D, `index` is ignored as in the benchmark."""
    parameter = find(name, model)
    names = names_of(model, parameter.rows)
    index = parameter.default_index if index is None or is_world(model) else index
    rows = np.array(rows_of(model, parameter.rows, index))
    if parameter.eligible:
        eligible = parameter.eligible(model)
        if name == "motor_strength" and not eligible[rows].all():
            # Leaving some out would pass for a weaker robot.
            other = rows[~eligible[rows]][0]
            raise InputError(
                f"{name!r} needs {parameter.needs}, which {names[other] or int(other)!r} is not. "
                "Select the others one by one, or use 'force_limit'"
            )
        rows = rows[eligible[rows]]
        if index == "all" and name == "limb_length":
            # `all` means the limbs, so it leaves out the trunk.
            rows = rows[model.body_parentid[rows] > 0]
        if not rows.size:
            listed = ", ".join(np.compress(eligible, names)) or "none here"
            raise InputError(f"{name!r} needs {parameter.needs}: {listed}")
    mask = np.zeros(nominal(model, parameter.field).shape, bool)
    mask[rows if parameter.columns is None else (rows, parameter.columns)] = True
    return mask


def is_physical(model: MjModel, field: str, values: NumpyOrJax) -> np.bool_ | Array:
    """Whether masses and sizes are positive, and damping is not negative."""
    known = of_model(model).values()
    sign = next((parameter.sign for parameter in known if parameter.field == field), "any")
    if sign == "positive":
        return ((values > 0) | ((values == 0) & (nominal(model, field) == 0))).all()
    return ((values >= 0) | (sign == "any")).all()
