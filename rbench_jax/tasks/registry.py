"""Build a task from a Gymnasium id and constructor arguments."""

import functools
import inspect
import json
import re
from pathlib import Path
from typing import Annotated, Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from pydantic import AfterValidator, BaseModel, Field, create_model

from rbench_jax.errors import InputError, located, unknown
from rbench_jax.files.schema import Bound, Integer, NonNegative, Number, Schema, require_order, validate
from rbench_jax.physics.warnings import quiet_mujoco
from rbench_jax.tasks import planar
from rbench_jax.tasks.card import TaskCard
from rbench_jax.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "Hopper-v5": planar.Hopper,
    "Walker2d-v5": planar.Walker2d,
    "HalfCheetah-v5": planar.HalfCheetah,
}

MAX_FRAME_SKIP = 1000
_RENDERING = {"render_mode", "width", "height", "camera_id", "camera_name", "default_camera_config"}


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    require_order(*bounds)
    return bounds


_TYPE_BY_NAME = {"frame_skip": Annotated[Integer, Field(ge=1, le=MAX_FRAME_SKIP)], "reset_noise_scale": NonNegative}
_TYPE_BY_DEFAULT = {float: Number, int: Number, tuple: Annotated[tuple[Bound, Bound], AfterValidator(_ordered)]}


@functools.cache
def _argument_schema(env_id: str) -> type[BaseModel]:
    signature = inspect.signature(load_env_creator(str(gymnasium.spec(env_id).entry_point)))
    fields: dict[str, Any] = {
        name: (_TYPE_BY_NAME.get(name, _TYPE_BY_DEFAULT.get(type(given.default), type(given.default))), given.default)
        for name, given in signature.parameters.items()
        if given.default is not given.empty and name not in _RENDERING
    }
    return create_model("Arguments", __base__=Schema, **fields)


def checked_arguments(env_id: str, env_kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that differ from the environment's defaults, in their proper types."""
    if env_id not in TASKS:
        raise InputError(unknown("env_id", env_id, TASKS))
    with located("env_kwargs"):
        given = {name: value for name, value in env_kwargs.items() if name not in _RENDERING}
        return validate(_argument_schema(env_id), given).model_dump(exclude_defaults=True) if given else {}


def make_task(env_id: str, env_kwargs: dict[str, Any]) -> Task:
    arguments = checked_arguments(env_id, env_kwargs)
    model_file = Path(arguments.get("xml_file", "")).expanduser()
    edited = model_file.stat().st_mtime_ns if model_file.is_file() else None
    return _make_task(env_id, json.dumps(arguments, sort_keys=True), edited)


@functools.lru_cache(64)
def _make_task(env_id: str, arguments: str, _model_edited: int | None) -> Task:
    with located("env_kwargs"), quiet_mujoco():
        try:
            env = gymnasium.make(env_id, disable_env_checker=True, **json.loads(arguments))
        except ValueError as error:
            raise InputError(f"MuJoCo cannot load the model: {error}") from None
    return TASKS[env_id](env_id, env)


def current_id(env_id: str) -> str:
    """Gymnasium's v5 stands in for the earlier versions of a task, which MuJoCo no longer reproduces."""
    latest = re.sub(r"-v[234]$", "-v5", env_id)
    return latest if env_id not in TASKS and latest in TASKS else env_id


def task_of(card: TaskCard) -> Task:
    if card.observation and card.observation.keys:
        raise InputError(
            f"'observation.keys' is for dict observations, and {card.env_id} has a plain vector. Remove it"
        )
    return make_task(current_id(card.env_id), card.env_kwargs)
