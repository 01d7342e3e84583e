"""Choose how MuJoCo renders without a screen."""

import ctypes.util
import importlib.util
import os
import sys

from rbench_jax.errors import InputError

REMEDY = (
    "On Debian or Ubuntu, `apt install libosmesa6`; on a GPU node, set MUJOCO_GL=egl; "
    "or pass --no-video"
)


def choose_renderer() -> None:
    """Use OSMesa where it is installed. Call this before MuJoCo is first imported."""
    # Otherwise imageio starts ffmpeg with a bare fork, which is unsafe beside JAX's threads.
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
    if sys.platform == "linux" and ctypes.util.find_library("OSMesa"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")


def require_rendering() -> None:
    """Stop now if no video could be made."""
    if not importlib.util.find_spec("imageio_ffmpeg"):
        raise InputError(
            "video needs the extra: pip install 'rbench-jax[video]'. Or pass --no-video"
        )
    if sys.platform == "linux" and not {"MUJOCO_GL", "DISPLAY"} & os.environ.keys():
        raise InputError(f"there is no screen and no OSMesa library to render with. {REMEDY}")
