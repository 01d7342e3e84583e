"""The arguments of a Gymnasium environment, as a schema that a card is checked against."""

import inspect
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, create_model

from rbench_jax.files.schema import (
    Bound,
    FrameSkip,
    Integer,
    NonNegative,
    Number,
    Schema,
    require_order,
)

RENDERING = {"render_mode", "width", "height", "camera_id", "camera_name", "default_camera_config"}


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    require_order(*bounds)
    return bounds


_TYPE_BY_NAME = {
    "frame_skip": FrameSkip,
    "reset_noise_scale": NonNegative,
    "main_body": Integer | str,
    "reward_type": Literal["sparse", "dense"],
}
_TYPE_BY_DEFAULT = {
    float: Number,
    int: Number,
    tuple: Annotated[tuple[Bound, Bound], AfterValidator(_ordered)],
}


def schema_of(signature: inspect.Signature) -> type[BaseModel]:
    """Each argument that has a default takes values like it."""
    fields: dict[str, Any] = {
        name: (
            _TYPE_BY_NAME.get(name, _TYPE_BY_DEFAULT.get(type(given.default), type(given.default))),
            given.default,
        )
        for name, given in signature.parameters.items()
        if given.default is not given.empty and name not in RENDERING
    }
    return create_model("Arguments", __base__=Schema, **fields)
