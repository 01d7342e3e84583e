"""Compiled programs kept by their structure, so that a warm run skips tracing as well as compiling.

JAX's own cache is keyed by the traced program, and tracing is a third of a short run.
"""

import contextlib
import functools
import math
import os
import pickle
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jax
from jax.experimental import serialize_executable
from jax.stages import Compiled

from rbench_jax.files.digest import digest
from rbench_jax.jax_settings import embedding_constants, jax_setting
from rbench_jax.rollout import compile_cache
from rbench_jax.symbolic import cpu
from rbench_jax.symbolic.backends import kernel_choice

_LIBRARIES = ("jax", "jaxlib", "llvmlite", "mujoco-mjx", "gymnasium", "numpy")
_CPU_OPTIONS: dict[str, bool | str] = {
    # On many small fusions, level 1 is faster than the default both to compile and to run.
    "xla_backend_optimization_level": "1",
    # An upper bound. XLA otherwise stops at 256 bits, even on a processor with AVX-512.
    "xla_cpu_prefer_vector_width": "512",
    # The runner has its own threads.
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


@functools.cache
def _code() -> list[str]:
    """All the code that goes into a program, but for a user's own."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    versions = map(metadata.version, _LIBRARIES)
    return [digest([path.read_text("utf-8") for path in sources]), *versions]


def _entry_name(description: str, devices: Sequence[jax.Device]) -> str:
    settings = {name: str(value) for name, value in jax.config.values.items()}
    environment = [os.environ.get("XLA_FLAGS"), kernel_choice()]
    hardware = [(each.id, each.device_kind, each.client.platform_version) for each in devices]
    structure = re.sub(r" at 0x[0-9a-f]+", "", description)
    return f"{digest([_code(), settings, environment, hardware, structure])}.program"


class Unit(NamedTuple):
    """A function to compile, for arguments that are shapes with their shardings."""

    function: Callable[..., object]
    arguments: tuple[object, ...]
    #: The positions of arguments whose buffers it may reuse.
    donated: tuple[int, ...] = ()


def _load(entry: bytes, devices: Sequence[jax.Device], units: Sequence[Unit]) -> list[Compiled]:
    kernels, parts = pickle.loads(entry)
    cpu.load_kernels(kernels)
    return [
        serialize_executable.deserialize_and_load(
            executable,
            jax.tree.structure((unit.arguments, {})),
            out_tree,
            backend=devices[0].client,
            execution_devices=devices,
        )
        for unit, (executable, out_tree) in zip(units, parts, strict=True)
    ]


def _as_entry(compiled: list[Compiled]) -> bytes:
    """An executable holds its GPU kernels, but only names its CPU kernels."""
    kernels = cpu.kernels_called_in("".join(each.as_text() or "" for each in compiled))
    # The arguments' structure is left out: a user's weights may lie in classes that do not pickle.
    serialised = map(serialize_executable.serialize, compiled)
    parts = [(executable, out_tree) for executable, _, out_tree in serialised]
    return pickle.dumps((kernels, parts))


def _compile(units: Sequence[Unit], platform: str, prefix: str = "") -> list[Compiled]:
    """Much of compiling uses one core, so each unit is compiled while the next is traced."""
    options = _CPU_OPTIONS if platform == "cpu" else None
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
    if description is None or cache is None or jax.process_count() > 1:
        return _compile(units, platform)
    name = _entry_name(description, devices)
    if entry := cache.read(name):
        with contextlib.suppress(Exception):
            return _load(entry, devices, units)
    # What JAX loads from its own cache cannot be serialised again. So this stays out of it, under a
    # name of its own. Nor can a program whose constants are arguments.
    with jax_setting("jax_persistent_cache_min_compile_time_secs", math.inf), embedding_constants():
        compiled = _compile(units, platform, prefix="stored_")
    # XLA cannot serialise every operation of every platform.
    with contextlib.suppress(NotImplementedError, jax.errors.JaxRuntimeError):
        cache.write(name, _as_entry(compiled))
    return compiled
