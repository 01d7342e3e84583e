"""A digest of a user's task code, which decides a score as much as the model does."""

import inspect
import linecache
from collections.abc import Iterator
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from rbench_jax.files.digest import digest
from rbench_jax.jax_settings import embedding_constants
from rbench_jax.lowered_code import digest_codes, whole_code, without_names
from rbench_jax.physics.engine import Physics
from rbench_jax.tasks.task import Arguments, Task

_SAMPLED_STARTS = 64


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
    """Of its source, of its methods' lowered code, and of some of its start states.

    The last two cover what source cannot show: helpers in other modules, data files, and values
    that were changed after the class was defined. A task that calls back into Python gets a new
    digest each time.
    """
    starts = np.array([task.start(seed) for seed in range(_SAMPLED_STARTS)])
    arguments = cast(Arguments, task.arguments)

    def one_step(start: jax.Array, action: jax.Array) -> object:
        qpos, qvel, readings = jax.tree.map(lambda part: part[0], task.split_starts(start))
        before = task.before_step(Physics(qpos, qvel, qvel, readings))
        result = task.evaluate_step(arguments, before, before, action, jnp.ones(()))
        later = task.after_step(arguments, task.record_step(before, before, action, jnp.ones(())))
        ctrl = task.control(before, action)
        return task.observe(arguments, before), result, later, task.towards_goal(before), ctrl

    with jax.enable_x64(False), jax.default_matmul_precision("highest"), embedding_constants():
        traced = jax.jit(one_step, keep_unused=True).trace(starts[:1], np.zeros(task.action_size))
        # For one platform, so that a task has the same digest on any machine.
        lowered = traced.lower(lowering_platforms=("cpu",))
    code = whole_code(lowered)
    computation = digest_codes([code and without_names(code)])
    outputs = [
        jax.tree_util.keystr(path, simple=True, separator=".")
        for path, _ in jax.tree.leaves_with_path(lowered.out_info)
    ]
    settings = [task.frame_skip, task.time_limit, task.reads, task.bystanders, task.end_effector]
    actions = [task.action_low.tolist(), task.action_high.tolist(), task.action_names]
    layout = [list(task.entries.items()), task.travelling]
    return digest([_source(type(task)), computation, outputs, settings, actions, layout], starts)
