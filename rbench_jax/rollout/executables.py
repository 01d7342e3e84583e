"""Compiled programs kept by their structure, so that a warm run skips tracing as well as compiling.

JAX's own cache is keyed by the traced program, and tracing is a third of a short run.
"""

import contextlib
import functools
import math
import os
import pickle
import re
import zlib
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable

from rbench_jax.files.atomic import replacing
from rbench_jax.files.digest import digest
from rbench_jax.rollout import compile_cache


@functools.cache
def _code() -> list[str]:
    """All the code that goes into a program, but for a user's own."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    versions = map(metadata.version, ("jax", "jaxlib", "mujoco-mjx", "gymnasium", "numpy"))
    return [digest([path.read_text("utf-8") for path in sources]), *versions]


def _path(folder: Path, structure: object) -> Path:
    settings = {name: str(value) for name, value in jax.config.values.items()}
    described = re.sub(r" at 0x[0-9a-f]+", "", repr(structure))
    return folder / f"{digest([_code(), settings, os.environ.get('XLA_FLAGS'), described])}.program"


def remembered(structure: object, device: jax.Device, build: Callable[[str], list[Any]]) -> list[Any]:
    """What `build` gave for the same `repr(structure)` in an earlier process. A bad entry costs only time.

    `build` takes a prefix for the programs' names.
    """
    folder = compile_cache.own_folder()
    if folder is None or device.platform != "cpu" or jax.process_count() > 1:
        return build("")
    path = _path(folder, (structure, device.id))
    with contextlib.suppress(Exception):  # zlib's checksum catches damage before anything is unpickled
        parts = pickle.loads(zlib.decompress(path.read_bytes()))
        return [serialize_executable.deserialize_and_load(*part, execution_devices=[device]) for part in parts]
    # What JAX loads from its own cache cannot be serialised again. So this stays out of it, under a name of its own.
    threshold = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", math.inf)
    try:
        compiled = build("remembered_")
    finally:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", threshold)
    with contextlib.suppress(OSError), replacing(path, binary=True) as file:
        file.write(zlib.compress(pickle.dumps(list(map(serialize_executable.serialize, compiled))), 1))
    return compiled
