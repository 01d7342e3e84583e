"""Read files, zip members and JSON within the budget, and report a damaged file as damaged."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rbench_jax.errors import InputError, located
from rbench_jax.policies import budget

# What zip, pickle and array readers raise on bytes that are not what they claim to be.
_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    StopIteration,
    SyntaxError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    RuntimeError,
    MemoryError,
    ArithmeticError,
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Read one file or folder under one budget. Any failure is an InputError that names it."""
    with located(path), budget.budgeted():
        budget.grant(path.stat().st_size)
        try:
            yield
        except InputError:
            raise
        except _SIGNS_OF_DAMAGE as error:
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            raise InputError(
                f"truncated, damaged or not laid out as expected ({cause}). Copy or save it again"
            ) from None


def read_file(path: Path) -> bytes:
    """The whole of a file."""
    size = path.stat().st_size
    budget.require(size)
    with path.open("rb") as file:
        return file.read(size)


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """A member of a zip, inflated no further than its declared size."""
    member = archive.getinfo(name)
    # zipfile inflates bzip2 and LZMA without a bound, and deflate too unless it is given a size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{name!r} is compressed with bzip2 or LZMA. Zip it again with deflate")
    budget.spend(member.file_size + budget.OBJECT_BYTES)
    with archive.open(member) as file:
        return file.read(member.file_size)


def parse_json(text: bytes) -> Any:
    """JSON, once there is room for the objects in it and for taking its texts apart."""
    objects = sum(text.count(mark) for mark in (b",", b"[", b"{"))
    budget.spend(budget.OBJECT_BYTES * objects + 8 * len(text))
    return json.loads(text)
