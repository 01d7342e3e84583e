"""Pick a model's bodies, joints, geoms or actuators by number, by name or all together."""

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


Index = Annotated[int | str, PlainValidator(_index, json_schema_input_type=int | str)]


def _actuator_names(model: "MjModel") -> list[str]:
    import mujoco

    names = []
    for actuator in map(model.actuator, range(model.nu)):
        on_joint = actuator.trntype[0] == mujoco.mjtTrn.mjTRN_JOINT
        names.append(actuator.name or (model.joint(actuator.trnid[0]).name if on_joint else ""))
    return names


def names_of(model: "MjModel", kind: str) -> list[str]:
    """The name of each row of that kind. A dof goes by its joint's, as does an unnamed motor."""
    if kind == "axis":
        return ["x", "y", "z"]
    if kind == "ground":
        return [kind]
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


def body_number(model: "MjModel", body: str | int) -> int:
    """The number of one body, given by its name or number."""
    names = names_of(model, "body")
    if isinstance(body, str) and body not in names:
        raise InputError(unknown("body", body, filter(None, names)))
    return model.body(body).id
