"""Pick a model's bodies, joints, geoms or actuators by number, by name or all together."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import PlainValidator

from rbench_jax.errors import InputError, unknown

if TYPE_CHECKING:
    from mujoco import MjModel


def _index(value: object) -> int | str:
    if isinstance(value, str):
        return int(value) if value.removeprefix("-").isdecimal() else value
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        return int(value)
    raise ValueError("should be a whole number, a name or 'all'")


#: Stands for the robot's root body, unless a body has this name.
ROOT = "root"

Index = Annotated[int | str, PlainValidator(_index, json_schema_input_type=int | str)]


def _actuator_names(model: MjModel) -> list[str]:
    import mujoco

    names = []
    for actuator in map(model.actuator, range(model.nactuator)):
        on_joint = actuator.trntype[0] == mujoco.mjtTrn.mjTRN_JOINT
        names.append(actuator.name or (model.joint(actuator.trnid[0]).name if on_joint else ""))
    return names


def robot_root(model: MjModel) -> int:
    """The root of the first tree of bodies that a motor drives."""
    import mujoco

    joints = model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT, 0]
    return int(model.body_rootid[model.jnt_bodyid[joints[0]]]) if joints.size else 1


def names_of(model: MjModel, kind: str) -> list[str]:
    """The name of each row of that kind. A dof goes by its joint's, as does an unnamed motor."""
    if kind == "axis":
        return ["x", "y", "z"]
    if kind in ("ground", "world"):
        return [kind]
    if kind == "engine":
        return ["main", "side"]
    if kind == "geom or pair":
        return names_of(model, "geom") + names_of(model, "pair")
    if kind == "dof":
        return [model.joint(joint).name for joint in model.dof_jntid]
    if kind == "actuator":
        return _actuator_names(model)
    return [getattr(model, kind)(number).name for number in range(getattr(model, f"n{kind}"))]


def select(names: list[str], index: int | str, kind: str) -> list[int]:
    """The rows that `index` picks: one by its number, those of a name, or all."""
    if isinstance(index, int):
        if not -len(names) <= index < len(names):
            raise InputError(
                f"'index' is {index}, but {kind} numbers run from 0 to {len(names) - 1}"
            )
        return [index % len(names)]
    rows = [row for row, name in enumerate(names) if index == "all" or (name and name == index)]
    if not rows:
        raise InputError(unknown(kind, index, ["all", *filter(None, names)]))
    return rows


def rows_of(model: MjModel, kind: str, index: int | str) -> list[int]:
    """`select` among a model's parts of one kind."""
    names = names_of(model, kind)
    if kind == "body" and index == ROOT and ROOT not in names:
        return [robot_root(model)]
    return select(names, index, kind)


def number_of(model: MjModel, kind: str, name: str) -> int:
    """The number of the one part of that kind and name."""
    names = names_of(model, kind)
    if name not in names:
        raise InputError(unknown("keyframe" if kind == "key" else kind, name, filter(None, names)))
    return names.index(name)


def body_number(model: MjModel, body: str | int) -> int:
    """The number of one body, given by its name or number."""
    return number_of(model, "body", body) if isinstance(body, str) else model.body(body).id
