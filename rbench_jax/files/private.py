"""A secret and folders that other users of the machine cannot change."""

import contextlib
import os
import secrets
import stat
import tempfile
from pathlib import Path

_SECRET_BYTES = 32


def _is_private(status: os.stat_result) -> bool:
    if os.name != "posix":  # Windows guards a user's folders by access lists, and reports no owner
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _others_can_replace_entries(folder: Path) -> bool:
    if os.name != "posix":
        return False
    status = folder.stat()
    if status.st_uid not in (0, os.geteuid()):
        return True
    # Many systems give each user a group of the same number, and make new folders writable by it.
    writers = stat.S_IWOTH if status.st_gid == os.geteuid() else stat.S_IWOTH | stat.S_IWGRP
    return bool(status.st_mode & writers) and not status.st_mode & stat.S_ISVTX


def private_folder(path: Path) -> Path | None:
    """The folder, made if need be, unless another user could write to it or replace it."""
    try:
        path = path.resolve()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(path.stat()) and not any(map(_others_can_replace_entries, path.parents)):
            return path
    except OSError:
        pass
    return None


def secret(path: Path) -> bytes:
    """The random bytes kept at `path`. They are made anew if missing, damaged or open to others."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        kept = file.read(_SECRET_BYTES + 1)
        if _is_private(os.fstat(file.fileno())) and len(kept) == _SECRET_BYTES:
            return kept
    fresh = secrets.token_bytes(_SECRET_BYTES)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent)  # readable only by its owner
    with open(descriptor, "wb") as file:
        file.write(fresh)
    os.replace(temporary, path)
    return fresh
