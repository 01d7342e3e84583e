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
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jax
from jax.experimental import serialize_executable
from jax.stages import Compiled

from rbench_jax.files.atomic import replacing
from rbench_jax.files.digest import digest
from rbench_jax.rollout import compile_cache
from rbench_jax.symbolic import xla_cpu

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


class Unit(NamedTuple):
    """A function to compile, for arguments that are shapes with their shardings."""

    function: Callable[..., object]
    arguments: tuple[object, ...]
    #: The positions of arguments whose buffers it may reuse.
    donated: tuple[int, ...] = ()


def _load(
    path: Path, key: bytes, devices: Sequence[jax.Device], units: Sequence[Unit]
) -> list[Compiled] | None:
    """Unpickling and loading an executable both run code, so the signature is checked first."""
    if not path.is_file() or path.stat().st_size > _LARGEST_ENTRY:
        return None
    entry = path.read_bytes()
    content = entry[_SIGNATURE_BYTES:]
    if not hmac.compare_digest(entry[:_SIGNATURE_BYTES], _signature(key, path, content)):
        return None
    parts = pickle.loads(zlib.decompress(content))
    return [
        serialize_executable.deserialize_and_load(
            executable,
            jax.tree.structure((unit.arguments, {})),
            out_tree,
            execution_devices=devices,
        )
        for unit, (executable, out_tree) in zip(units, parts, strict=True)
    ]


def _save(path: Path, key: bytes, compiled: list[Compiled]) -> None:
    # The arguments' structure is left out: a user's weights may lie in classes that do not pickle.
    serialised = map(serialize_executable.serialize, compiled)
    parts = [(executable, out_tree) for executable, _, out_tree in serialised]
    content = zlib.compress(pickle.dumps(parts), 1)
    with replacing(path, binary=True) as file:
        file.write(_signature(key, path, content) + content)


def _compile(units: Sequence[Unit], platform: str, prefix: str = "") -> list[Compiled]:
    """Much of compiling uses one core, so each unit is compiled while the next is traced."""
    options = xla_cpu.COMPILER_OPTIONS if platform == "cpu" else None
    with compile_cache.mending_damage(), ThreadPoolExecutor(len(units)) as threads:
        pending = []
        for unit in units:
            named = functools.partial(unit.function)
            named.__name__ = prefix + unit.function.__name__  # type: ignore[attr-defined]
            lowered = jax.jit(named, donate_argnums=unit.donated).lower(*unit.arguments)
            pending.append(threads.submit(lowered.compile, options))
        return [future.result() for future in pending]


def load_or_compile(
    description: str | None, devices: Sequence[jax.Device], units: Sequence[Unit]
) -> list[Compiled]:
    """The units' executables, from an earlier process if it had the same `description`.

    Without a description, nothing is stored. A bad entry costs only time.
    """
    cache = compile_cache.program_cache()
    platform = devices[0].platform
    if description is None or cache is None or platform != "cpu" or jax.process_count() > 1:
        return _compile(units, platform)
    path = _path(cache.folder, (description, [device.id for device in devices]))
    with contextlib.suppress(Exception):
        if loaded := _load(path, cache.key, devices, units):
            return loaded
    # What JAX loads from its own cache cannot be serialised again. So this stays out of it, under a
    # name of its own.
    threshold = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", math.inf)
    try:
        compiled = _compile(units, platform, prefix="stored_")
    finally:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", threshold)
    with contextlib.suppress(
        OSError, NotImplementedError
    ):  # JAX cannot serialise hoisted constants
        _save(path, cache.key, compiled)
    return compiled
