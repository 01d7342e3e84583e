"""Files that appear whole or not at all, and the clearing of what a killed writer left."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

LOCK_FILE = ".lock"
#: How much scratch data may stay in memory.
IN_MEMORY_BYTES = 4 << 20
_BUFFER = 1 << 20
_DRAFTS = f".{'[0-9a-f]' * 32}.partial"
_CLAIMS = ".claim.*.partial"
_TRACE_FOLDERS = ".steps.*.partial"


def scratch_file() -> tempfile.SpooledTemporaryFile[bytes]:
    """A file without a name, which takes no descriptor while it is small."""
    return tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)


def trace_staging(folder: Path | None) -> tempfile.TemporaryDirectory[str]:
    """Where step traces gather: in a `claimed` folder, or else among the temporary files."""
    return tempfile.TemporaryDirectory(prefix=".steps.", suffix=".partial", dir=folder)


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A temporary neighbour of `path`, which is deleted unless it has been moved by the end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def synced(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    """Open a file for writing, and see its content onto the disk before closing it."""
    with path.open("wb") if binary else path.open("w", _BUFFER, "utf-8", newline="") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path, binary: bool = False) -> Iterator[Any]:
    """Write to a temporary neighbour, and move it over `path` once it is complete."""
    with draft_of(path) as draft:
        with synced(draft, binary) as file:
            yield file
        draft.replace(path)


@contextmanager
def locked(folder: Path, *subfolders: Path) -> Iterator[None]:
    """Be the only writer of a folder and of these subfolders, and clear what dead ones left.

    Drafts are written only under the lock, so any that its holder finds are abandoned.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / LOCK_FILE):
        for place in (folder, *subfolders):
            for draft in place.glob(_DRAFTS):
                draft.unlink(missing_ok=True)
        for claim in folder.glob(_CLAIMS):
            if not _is_held(claim):
                claim.unlink(missing_ok=True)
        if not any(folder.glob(_CLAIMS)):
            for traces in folder.glob(_TRACE_FOLDERS):
                shutil.rmtree(traces, ignore_errors=True)
        yield


def clear_abandoned(folder: Path, *subfolders: Path) -> None:
    """Remove what killed writers left. A folder without any such thing is not touched."""
    if any(any(place.glob(".*.partial")) for place in (folder, *subfolders)):
        with locked(folder, *subfolders):
            pass


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other processes from clearing the step traces that this one gathers in `folder`.

    The claim is a lock, so the system ends it however the process ends.
    """
    claim = FileLock(folder / f".claim.{uuid.uuid4().hex}.partial", thread_local=False)
    with locked(folder):
        claim.acquire()
    try:
        yield
    finally:
        claim.release()
        clear_abandoned(folder)


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout, PermissionError:  # another user's lock cannot be tried
        return True
