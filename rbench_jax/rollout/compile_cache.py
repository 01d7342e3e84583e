"""Where compiled programs are kept. They are native code, so only this user's own are ever loaded.

A damaged, unwritable or foreign cache costs only time.
"""

import contextlib
import hmac
import itertools
import os
import platform
import re
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import platformdirs

from rbench_jax.errors import require_type
from rbench_jax.files.atomic import replacing
from rbench_jax.files.digest import digest
from rbench_jax.files.private import private_folder, secret
from rbench_jax.symbolic.store import use_store

_SIGNATURE_BYTES = 32
_LARGEST_ENTRY = 1 << 29
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")
_CPUINFO = Path("/proc/cpuinfo")
# The lines that differ between cores, boots or moments, and have no bearing on compiled code.
_VOLATILE = re.compile(r"(?i)processor|.*mhz|clock|bogomips|microcode|bugs|.*(\b|apic)id\s*:")


class ProgramCache(NamedTuple):
    """A folder of programs and kernels, and the key that signs them for this user and processor."""

    folder: Path
    key: bytes

    def read(self, name: str) -> bytes | None:
        """The entry, if it bears this user's signature. Loading one runs code."""
        path = self.folder / name
        try:
            if not path.is_file() or path.stat().st_size > _LARGEST_ENTRY:
                return None
            entry = path.read_bytes()
        except OSError:
            return None
        content = entry[_SIGNATURE_BYTES:]
        is_signed = hmac.compare_digest(entry[:_SIGNATURE_BYTES], self._signature(name, content))
        return zlib.decompress(content) if is_signed else None

    def write(self, name: str, content: bytes) -> None:
        """Sign and keep an entry, if the folder can be written to."""
        packed = zlib.compress(content, 1)
        with contextlib.suppress(OSError), replacing(self.folder / name, binary=True) as file:
            file.write(self._signature(name, packed) + packed)

    def _signature(self, name: str, content: bytes) -> bytes:
        """It covers the name too, so that one entry cannot be passed off as another."""
        return hmac.digest(self.key, name.encode() + content, "sha256")


_programs: ProgramCache | None = None


def _processor() -> str:
    """XLA compiles for the model and all its features, and cluster nodes share a home folder."""
    if not _CPUINFO.exists():
        return digest([platform.machine(), platform.node()])
    with _CPUINFO.open() as file:
        first_core = [
            line for line in itertools.takewhile(str.strip, file) if not _VOLATILE.match(line)
        ]
    return digest([platform.machine(), first_core])


def program_cache() -> ProgramCache | None:
    """What `enable_compile_cache` chose, if it did."""
    return _programs


def enable_compile_cache(folder: str | Path | None = None) -> None:
    """Keep compiled programs between processes. The commands do this; an import does not.

    The folder defaults to $RBENCH_JAX_CACHE, then to JAX's own setting, then to the user's cache
    folder.
    """
    global _programs
    require_type("folder", folder, str | os.PathLike | None, "a path")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    chosen = folder or os.environ.get("RBENCH_JAX_CACHE")
    if not chosen and jax.config.values["jax_compilation_cache_dir"]:
        return
    try:
        # The secret lies outside the cache, so that a copied or shared cache does not carry it.
        user = secret(platformdirs.user_state_path("rbench-jax") / "cache.key")
    except OSError:
        return
    key = hmac.digest(user, _processor().encode(), "sha256")
    name = digest(key.hex())[:16]
    default = platformdirs.user_cache_path("rbench-jax") / name
    path = Path(chosen).expanduser().absolute() / name if chosen else default
    _programs = ProgramCache(path, key)
    use_store(_programs)
    # JAX does not sign the entries of its own cache, so those must lie where nobody else can write.
    private = private_folder(path) or private_folder(default)
    if private:
        jax.config.update("jax_compilation_cache_dir", str(private))


@contextlib.contextmanager
def mending_damage() -> Iterator[None]:
    """Remove a damaged entry, which JAX would pass over in every run and never replace."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    for warning in caught:
        if unreadable := _UNREADABLE.match(str(warning.message)):
            folder = Path(jax.config.values["jax_compilation_cache_dir"])
            with contextlib.suppress(OSError):
                for entry in folder.glob(f"{unreadable[1]}-*"):
                    entry.unlink()
        elif "persistent compilation cache" not in str(warning.message):
            warnings.warn_explicit(
                warning.message, warning.category, warning.filename, warning.lineno
            )
