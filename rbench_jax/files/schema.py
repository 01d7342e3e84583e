"""Pydantic models for users' files, and their errors in the product's words."""

import math
import reprlib
from typing import Annotated, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rbench_jax.errors import InputError, unknown
from rbench_jax.limits import MAX_FRAME_SKIP, MAX_HORIZON

_LARGEST = 1e30  # well inside float32


def _not_a_flag(value: object) -> object:
    # NumPy's is told by its dtype, so that `--help` need not import NumPy.
    if isinstance(value, bool) or getattr(value, "dtype", None) == "bool":
        raise ValueError("should be a number")
    return value


def _not_nan(value: float) -> float:
    if math.isnan(value):
        raise ValueError("should be a number")
    return value


def _representable(value: float) -> float:
    if abs(value) > _LARGEST:
        raise ValueError(f"should be at most {_LARGEST:g} in size")
    return value


Number = Annotated[
    float, BeforeValidator(_not_a_flag), Field(allow_inf_nan=False), AfterValidator(_representable)
]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
#: The end of a range, which may be infinite.
Bound = Annotated[float, BeforeValidator(_not_a_flag), AfterValidator(_not_nan)]
Integer = Annotated[int, BeforeValidator(_not_a_flag)]
Horizon = Annotated[Integer, Field(ge=1, le=MAX_HORIZON)]
FrameSkip = Annotated[Integer, Field(ge=1, le=MAX_FRAME_SKIP)]
Text = Annotated[str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True)]


def or_empty(empty: type) -> BeforeValidator:
    """A key with nothing after it reads as null, and means an empty list or mapping."""
    return BeforeValidator(lambda value: empty() if value is None else value)


def is_blank(value: object) -> bool:
    """Whether a key says nothing: it is null, or an empty text, list or mapping."""
    return value is None or (isinstance(value, str | list | dict) and not value)


class Schema(BaseModel):
    """A mapping that a user writes. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def require_order(low: float, high: float, names: str = "low is above high") -> None:
    """Refuse a range whose ends are the wrong way round."""
    if low > high:
        raise InputError(f"{names} ({low:g} > {high:g})")


def validate[Model: BaseModel](schema: type[Model], data: object) -> Model:
    """`data` as the model. Its first fault is raised as an `InputError` that names the key."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    if first["type"] == "extra_forbidden":
        path = _keys_along(first["loc"][:-1])
        raise InputError(unknown("key", first["loc"][-1], _keys(schema, path)), *map(str, path))
    path = _keys_along(first["loc"])
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in path)
    if first["type"] == "missing":
        raise InputError(f"the key {key!r} is missing")
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        raise InputError(cause.problem, *filter(None, [key]), *cause.places)
    if first["type"] in ("model_type", "dict_type"):
        problem = "should be a mapping of keys to values"
    else:
        problem = first["msg"].removeprefix("Input ").removeprefix("Value error, ")
    what = repr(key) if key else "this"
    found = reprlib.repr(first["input"])
    raise InputError(f"{what} {problem[0].lower()}{problem[1:]}, but is {found}")


def _keys_along(location: tuple[int | str, ...]) -> list[int | str]:
    """Pydantic also names the member of a union that it tried, as in `list[float]`."""
    return [part for part in location if isinstance(part, int) or "[" not in part]


def _keys(schema: type[BaseModel], path: list[int | str]) -> list[str]:
    fields = {field.alias or name: field for name, field in schema.model_fields.items()}
    if not path:
        return list(fields)
    annotation = fields[str(path[0])].annotation
    inner = next(
        kind for kind in (annotation, *get_args(annotation)) if hasattr(kind, "model_fields")
    )
    return _keys(inner, path[1:])  # type: ignore[arg-type]
