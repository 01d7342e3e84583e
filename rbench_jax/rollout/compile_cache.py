"""JAX's persistent compile cache, set up so that a damaged or unwritable one costs only time."""

import contextlib
import os
import platform
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import jax
import platformdirs
from numpy._core._multiarray_umath import __cpu_features__

from rbench_jax.files.digest import digest

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


def _processor() -> str:
    """Cluster nodes share a home folder, but code built for one processor may not run on another."""
    return digest([platform.machine(), __cpu_features__])[:12]


def own_folder() -> Path | None:
    """The folder that `enable_compile_cache` chose, if it did."""
    folder = Path(jax.config.jax_compilation_cache_dir or "")
    return folder if folder.name == _processor() else None


def enable_compile_cache(folder: str | Path | None = None) -> None:
    """Keep compiled programs between processes. The commands do this; importing the library does not.

    The folder defaults to $RBENCH_JAX_CACHE, then to JAX's own setting, then to the user's cache folder.
    """
    chosen = folder or os.environ.get("RBENCH_JAX_CACHE")
    if chosen or not jax.config.jax_compilation_cache_dir:
        path = Path(chosen or platformdirs.user_cache_dir("rbench-jax")) / _processor()
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError:
            return
        jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@contextlib.contextmanager
def mending_damage() -> Iterator[None]:
    """JAX compiles anew when an entry is damaged, but never replaces it. Remove it, so that the next run does."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    for warning in caught:
        if unreadable := _UNREADABLE.match(str(warning.message)):
            with contextlib.suppress(OSError):
                for entry in Path(jax.config.jax_compilation_cache_dir).glob(f"{unreadable[1]}-*"):
                    entry.unlink()
        elif "persistent compilation cache" not in str(warning.message):
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
