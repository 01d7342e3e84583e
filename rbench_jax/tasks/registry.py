"""Build a task from a Gymnasium id and constructor arguments."""

import functools
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

import gymnasium
from pydantic import BaseModel

from rbench_jax.errors import InputError, located, unknown
from rbench_jax.files.digest import digest
from rbench_jax.files.schema import validate
from rbench_jax.physics.warnings import quiet_mujoco
from rbench_jax.tasks import arms, door, fetch, locomotion, maze, pendulums, walk
from rbench_jax.tasks.arguments import RENDERING
from rbench_jax.tasks.card import REGISTERED, TaskCard
from rbench_jax.tasks.fingerprint import digest_code
from rbench_jax.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "AdroitHandDoor-v1": door.Door,
    "Ant-v5": locomotion.Ant,
    "FetchReach-v4": fetch.FetchReach,
    "FetchReachDense-v3": fetch.FetchReach,
    "FetchReachDense-v4": fetch.FetchReach,
    "HalfCheetah-v5": locomotion.HalfCheetah,
    "Hopper-v5": locomotion.Hopper,
    "Humanoid-v5": locomotion.Humanoid,
    "HumanoidStandup-v5": locomotion.HumanoidStandup,
    "InvertedDoublePendulum-v5": pendulums.InvertedDoublePendulum,
    "InvertedPendulum-v5": pendulums.InvertedPendulum,
    "PointMaze_Open-v3": maze.PointMaze,
    "PointMaze_UMaze-v3": maze.PointMaze,
    "Pusher-v5": arms.Pusher,
    "Pusher-v5s": arms.DensePusher,
    "Reacher-v5": arms.Reacher,
    "Swimmer-v5": locomotion.Swimmer,
    "Walk-v0": walk.Walk,
    "Walker2d-v5": locomotion.Walker2d,
}


@functools.cache
def _argument_schema(env_id: str) -> type[BaseModel]:
    return TASKS[env_id].argument_schema(env_id)


def checked_arguments(env_id: str, env_kwargs: Mapping[str, object]) -> dict[str, object]:
    """The arguments that differ from the environment's defaults, in their proper types."""
    if env_id not in TASKS:
        name = env_id.rpartition("-v")[0]
        has_task = f"{name}-v3" in TASKS or f"{name}-v5" in TASKS
        versions = [spec for spec in gymnasium.registry.values() if spec.name == name]
        if not has_task and any("mujoco" not in str(spec.entry_point) for spec in versions):
            raise InputError(
                f"{env_id} is not a MuJoCo environment, and only those can be simulated here"
            )
        raise InputError(unknown("env_id", env_id, TASKS))
    schema = _argument_schema(env_id)
    with located("env_kwargs"):
        given = {name: value for name, value in env_kwargs.items() if name not in RENDERING}
        return validate(schema, given).model_dump(exclude_defaults=True) if given else {}


def make_task(
    env_id: str,
    env_kwargs: Mapping[str, object],
    keys: tuple[str, ...] | None = None,
    relative_goal: bool = False,
) -> Task:
    """A stock task is built once. A user's model or code may have changed, so it is built anew."""
    arguments = json.dumps(checked_arguments(env_id, env_kwargs), sort_keys=True)
    if env_id.lower() in REGISTERED:
        task = _build(env_id, arguments, keys, relative_goal)
        task.model_digest = digest([task.model_digest, digest_code(task)])
        return task
    return (_build if "xml_file" in env_kwargs else _build_once)(
        env_id, arguments, keys, relative_goal
    )


def _build(env_id: str, arguments: str, keys: tuple[str, ...] | None, relative_goal: bool) -> Task:
    with located("env_kwargs"), quiet_mujoco():
        try:
            env = TASKS[env_id].make_env(env_id, json.loads(arguments))
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"cannot load the model: {error}") from None
    try:
        task = TASKS[env_id](env_id, env, keys)
    except (KeyError, IndexError, AssertionError) as error:
        raise InputError(
            f"the model lacks something that {env_id} needs ({error}). Check xml_file"
        ) from None
    task.spec = replace(task.spec, relative_goal=relative_goal)
    return task


_build_once = functools.lru_cache(64)(_build)

Registered = TypeVar("Registered", bound=type[Task])


def register_task(env_id: str) -> Callable[[Registered], Registered]:
    """A class decorator that makes a task usable as `task=env_id`, and as a card's `env_id`."""

    def register(task: Registered) -> Registered:
        if env_id in TASKS and env_id.lower() not in REGISTERED:
            raise InputError(f"{env_id} is a built-in task. Choose another id")
        TASKS[env_id] = task
        REGISTERED[env_id.lower()] = TaskCard(env_id=env_id, name=env_id)
        _argument_schema.cache_clear()
        return task

    return register


def current_id(env_id: str) -> str:
    """v5 stands in for a task's earlier versions, which MuJoCo no longer reproduces."""
    latest = re.sub(r"-v[234]$", "-v5", env_id)
    return latest if env_id not in TASKS and latest in TASKS else env_id


def task_of(card: TaskCard) -> Task:
    """The task that a card describes."""
    return make_task(
        current_id(card.env_id), card.env_kwargs, card.observation_keys, card.relative_goal
    )
