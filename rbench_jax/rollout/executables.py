"""Compiled programs kept by their structure, so that a warm run skips tracing as well as compiling.

JAX's own cache is keyed by the traced program, and tracing is a third of a short run.
"""

import contextlib
import functools
import hmac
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

_SIGNATURE_BYTES = 32
_LARGEST_ENTRY = 1 << 29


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


def _signature(key: bytes, path: Path, content: bytes) -> bytes:
    """It covers the name too, so that one program cannot be passed off as another."""
    return hmac.digest(key, path.name.encode() + content, "sha256")


def _load(path: Path, key: bytes, device: jax.Device, arguments: tuple[Any, ...]) -> list[Any] | None:
    """Unpickling and loading an executable both run code, so the signature is checked first."""
    if not path.is_file() or path.stat().st_size > _LARGEST_ENTRY:
        return None
    entry = path.read_bytes()
    content = entry[_SIGNATURE_BYTES:]
    if not hmac.compare_digest(entry[:_SIGNATURE_BYTES], _signature(key, path, content)):
        return None
    in_tree = jax.tree.structure((arguments, {}))
    return [
        serialize_executable.deserialize_and_load(executable, in_tree, out_tree, execution_devices=[device])
        for executable, out_tree in pickle.loads(zlib.decompress(content))
    ]


def _save(path: Path, key: bytes, compiled: list[Any]) -> None:
    # The arguments' structure is left out: a user's weights may lie in classes that do not pickle.
    parts = [(executable, out_tree) for executable, _, out_tree in map(serialize_executable.serialize, compiled)]
    content = zlib.compress(pickle.dumps(parts), 1)
    with replacing(path, binary=True) as file:
        file.write(_signature(key, path, content) + content)


def remembered(
    structure: object, device: jax.Device, arguments: tuple[Any, ...], build: Callable[[str], list[Any]]
) -> list[Any]:
    """What `build` gave for the same `repr(structure)` in an earlier process. A bad entry costs only time.

    `build` takes a prefix for the programs' names, and each program takes `arguments`.
    """
    cache = compile_cache.program_cache()
    if cache is None or device.platform != "cpu" or jax.process_count() > 1:
        return build("")
    path = _path(cache.folder, (structure, device.id))
    with contextlib.suppress(Exception):
        if loaded := _load(path, cache.key, device, arguments):
            return loaded
    # What JAX loads from its own cache cannot be serialised again. So this stays out of it, under a name of its own.
    threshold = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", math.inf)
    try:
        compiled = build("remembered_")
    finally:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", threshold)
    with contextlib.suppress(OSError, NotImplementedError):  # JAX cannot serialise hoisted constants
        _save(path, cache.key, compiled)
    return compiled
