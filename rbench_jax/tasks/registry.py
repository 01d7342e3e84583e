"""Build a task from a Gymnasium id and constructor arguments."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import replace

import gymnasium
from pydantic import BaseModel

from rbench_jax.errors import InputError, located, require_type, unknown
from rbench_jax.files.digest import digest
from rbench_jax.files.schema import validate
from rbench_jax.hosted.recipe import BENCHMARK_IDS, Maker, is_users_own, maker_of
from rbench_jax.hosted.task import HostedTask
from rbench_jax.physics.warnings import quiet_mujoco
from rbench_jax.tasks import arms, door, earlier, fetch, locomotion, maze, pendulums, walk
from rbench_jax.tasks.arguments import RENDERING
from rbench_jax.tasks.card import REGISTERED, HostedCard, TaskCard
from rbench_jax.tasks.fingerprint import digest_code
from rbench_jax.tasks.old_models import with_remedy
from rbench_jax.tasks.task import Task
from rbench_jax.tasks.versions import RETIRED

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
    **earlier.TASKS,
}


@functools.cache
def _argument_schema(env_id: str) -> type[BaseModel]:
    return TASKS[env_id].argument_schema(env_id)


def is_compiled(env_id: str) -> bool:
    """An id that the user has registered with Gymnasium anew is no longer the stock task."""
    return env_id in TASKS and (env_id.lower() in REGISTERED or not is_users_own(env_id))


def checked_arguments(env_id: str, env_kwargs: Mapping[str, object]) -> dict[str, object]:
    """The arguments that differ from the environment's defaults, in their proper types."""
    if not is_compiled(env_id):
        return dict(env_kwargs)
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
            raise InputError(f"cannot load the model: {with_remedy(str(error))}") from None
    try:
        task = TASKS[env_id](env_id, env, keys)
    except (KeyError, IndexError, AssertionError) as error:
        raise InputError(
            f"the model lacks something that {env_id} needs ({error}). Check xml_file"
        ) from None
    task.spec = replace(task.spec, relative_goal=relative_goal)
    return task


_build_once = functools.lru_cache(64)(_build)


def register_task[Registered: type[Task]](env_id: str) -> Callable[[Registered], Registered]:
    """A class decorator that makes a task usable as `task=env_id`, and as a card's `env_id`."""
    require_type("env_id", env_id, str, 'an id, as in @register_task("Mine-v0")')

    def register(task: Registered) -> Registered:
        if not (isinstance(task, type) and issubclass(task, Task)):
            raise InputError(f"register_task is for a subclass of CustomTask, and not {task!r}")
        if env_id in TASKS and env_id.lower() not in REGISTERED:
            raise InputError(f"{env_id} is a built-in task. Choose another id")
        TASKS[env_id] = task
        REGISTERED[env_id.lower()] = TaskCard(env_id=env_id, name=env_id)
        _argument_schema.cache_clear()
        return task

    return register


def is_in_gymnasium(env_id: str) -> bool:
    """Whether Gymnasium can play a compiled task in its place."""
    return TASKS[env_id].is_gymnasiums and env_id not in RETIRED


def is_hosted(card: TaskCard) -> bool:
    """Whether the task is played by the Gymnasium runner."""
    return isinstance(card, HostedCard) or not is_compiled(card.env_id)


def _maker(card: TaskCard) -> Maker:
    if isinstance(card, HostedCard) and card.make:
        return functools.partial(card.make, **card.env_kwargs)
    env_id = card.env_id
    if is_compiled(env_id):
        if not is_in_gymnasium(env_id):
            raise InputError(f"{env_id} exists only as a compiled task. Leave the engine on 'auto'")
        checked_arguments(env_id, card.env_kwargs)  # which also imports what registers the id
    elif env_id.endswith("()"):
        raise InputError(
            f"its environment came from the function {env_id}. "
            "Register that with gymnasium.register in a --plugin file, and score the id"
        )
    elif env_id not in (known := {*gymnasium.registry, *BENCHMARK_IDS, *TASKS}):
        problem = unknown("env_id", env_id, known)
        raise InputError(f"{problem} (--plugin runs a file that registers one)")
    return maker_of(env_id, card.env_kwargs, card.max_episode_steps)


def task_of(card: TaskCard) -> Task:
    """The task that a card describes."""
    if card.episode_end == "horizon" and is_hosted(card):
        raise InputError(
            "a Gymnasium environment cannot be stepped once it has terminated. "
            "Leave out episode_end 'horizon'"
        )
    task = _with_own_ending(card)
    return task.ending_at(card.episode_end) if card.episode_end else task


def _with_own_ending(card: TaskCard) -> Task:
    env_id = card.env_id
    if is_hosted(card):
        return HostedTask(card, _maker(card))
    if card.frames:
        raise InputError(f"'frames' and 'gray' are for images, and {env_id} observes none")
    return make_task(env_id, card.env_kwargs, card.observation_keys, card.relative_goal)
