"""See that a task can be filmed, be it without a screen."""

import ctypes.util
import importlib
import importlib.util
import os
import sys
from contextlib import closing

from mujoco.rendering.classic import gl_context

from rbench_jax.errors import InputError
from rbench_jax.hosted.task import HostedTask
from rbench_jax.tasks.task import Task

_REMEDY = (
    "On Debian or Ubuntu, `apt install libosmesa6`; on a GPU node, set MUJOCO_GL=egl; "
    "or do without the video"
)


def _require_opengl() -> None:
    """Use OSMesa where it is installed."""
    if sys.platform == "linux" and ctypes.util.find_library("OSMesa"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")
    if sys.platform == "linux" and not {"MUJOCO_GL", "DISPLAY"} & os.environ.keys():
        raise InputError(f"there is no screen and no OSMesa library to render with. {_REMEDY}")
    try:
        # MuJoCo reads the variable when this module is imported, which it has been by now.
        importlib.reload(gl_context).GLContext(1, 1).free()
    except Exception as error:  # each OpenGL backend raises its own
        raise InputError(f"MuJoCo cannot render here ({error}). {_REMEDY}") from None


def draws_itself(task: Task) -> bool:
    """Whether it has an environment that renders. That shows all that a reset draws, too."""
    if not isinstance(task, HostedTask):
        return False
    try:
        with closing(task.make(render_mode="rgb_array")) as env:
            return "rgb_array" in env.metadata.get("render_modes", ())
    except TypeError:  # it takes no such argument
        return False


def require_rendering(task: Task) -> None:
    """Stop now if no video could be made."""
    if not importlib.util.find_spec("imageio_ffmpeg"):
        raise InputError("video needs the extra: pip install 'rbench-jax[video]'")
    # Otherwise imageio starts ffmpeg with a bare fork, which is unsafe beside JAX's threads.
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
    if task.spec.model is not None:
        _require_opengl()
    elif not draws_itself(task):
        raise InputError(
            f"video needs an environment that takes render_mode='rgb_array', which {task.env_id} "
            "does not. Add that, or do without the video"
        )
