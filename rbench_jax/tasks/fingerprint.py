"""A digest of a user's task code, which decides a score as much as the model does."""

import inspect
import linecache
import re
from collections.abc import Iterator
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from rbench_jax.files.digest import digest
from rbench_jax.physics.engine import Physics
from rbench_jax.tasks.task import Arguments, Task

_SAMPLED_STARTS = 4


def _source_files(kind: type[Task]) -> Iterator[str]:
    """Of the methods that the class defines or inherits from outside this package."""
    for base in kind.__mro__:
        if not base.__module__.startswith("rbench_jax."):
            for member in vars(base).values():
                if inspect.isfunction(member):
                    yield inspect.unwrap(member).__code__.co_filename


def _source(kind: type[Task]) -> list[list[str]]:
    linecache.checkcache()
    return [linecache.getlines(path) for path in dict.fromkeys(_source_files(kind))]


def digest_code(task: Task) -> str:
    """Of its source, of what its methods compute when traced, and of a few of its start states.

    The last two cover what source cannot show: helpers in other modules, data files, and values
    that were changed after the class was defined.
    """
    starts = np.array([task.start(seed) for seed in range(_SAMPLED_STARTS)])
    arguments = cast(Arguments, task.arguments)

    def one_step(start: jax.Array, action: jax.Array) -> object:
        qpos, qvel, readings = jax.tree.map(lambda part: part[0], task.split_starts(start))
        before = task.before_step(Physics(qpos, qvel, qvel, readings))
        result = task.evaluate_step(arguments, before, before, action, jnp.ones(()))
        return task.observe(arguments, before), result, task.after_step(arguments, before)

    with jax.enable_x64(False), jax.default_matmul_precision("highest"):
        traced = jax.make_jaxpr(one_step)(starts[:1], np.zeros(task.action_size))
    computation = re.sub(r" at 0x[0-9a-f]+", "", str(traced))
    settings = [task.frame_skip, task.time_limit, task.reads, task.bystanders, task.end_effector]
    return digest(
        [_source(type(task)), computation, settings], starts, *map(np.asarray, traced.consts)
    )
