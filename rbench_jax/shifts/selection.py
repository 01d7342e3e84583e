"""Pick a model's bodies, joints, geoms or actuators by number, by name or all together."""

from typing import Annotated, Any

import mujoco
from pydantic import PlainValidator

from rbench_jax.errors import InputError, unknown


def _index(value: Any) -> int | str:
    if isinstance(value, str):
        return int(value) if value.removeprefix("-").isdecimal() else value
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        return int(value)
    raise ValueError("should be a whole number, a name or 'all'")


Index = Annotated[int | str, PlainValidator(_index, json_schema_input_type=int | str)]


def names_of(model: mujoco.MjModel, kind: str) -> list[str]:
    """The name of each row of that kind of field. A dof goes by its joint's name, as does a motor without its own."""
    if kind == "axis":
        return ["x", "y", "z"]
    if kind == "ground":
        return [kind]
    if kind == "dof":
        return [model.joint(joint).name for joint in model.dof_jntid]
    if kind == "actuator":
        on_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
        joints = [
            model.joint(target).name if ok else ""
            for target, ok in zip(model.actuator_trnid[:, 0], on_joint, strict=True)
        ]
        return [model.actuator(number).name or joint for number, joint in enumerate(joints)]
    return [getattr(model, kind)(number).name for number in range(getattr(model, f"n{kind}"))]


def select(names: list[str], index: int | str, kind: str) -> list[int]:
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
