"""A task's digest as releases up to 0.2.0 took it, so that reports can match their results."""

import functools
import linecache

import mujoco
import numpy as np

from rbench_jax.files.digest import digest
from rbench_jax.tasks.custom import CustomTask
from rbench_jax.tasks.task import Task


@functools.lru_cache(64)
def early_digest(task: Task) -> str:
    """Of the compiled model and, for a custom task, of the file that defines its reward."""
    saved = np.empty(mujoco.mj_sizeModel(task.model), np.uint8)
    mujoco.mj_saveModel(task.model, None, saved)
    of_model = digest(None, saved)
    code = getattr(type(task).reward, "__code__", None) if isinstance(task, CustomTask) else None
    if code is None:
        return of_model
    linecache.checkcache(code.co_filename)
    return digest([of_model, linecache.getlines(code.co_filename)])
