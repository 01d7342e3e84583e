"""Open zips within a size limit, and report a damaged file as damaged."""

import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from rbench_jax.errors import InputError

MAX_INFLATED_BYTES = 2 << 30

# What zip, pickle and array readers raise on bytes that are not what they claim to be.
_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    pickle.UnpicklingError,
    EOFError,
    StopIteration,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    NotImplementedError,
    RecursionError,
    MemoryError,
    OverflowError,
)


@contextmanager
def damage_reported() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise InputError(
            f"truncated, damaged or not laid out as expected ({type(error).__name__}: {error}). Copy or save it again"
        ) from None


def refuse_too_large(size: int) -> None:
    if size > MAX_INFLATED_BYTES:
        raise InputError(
            f"unpacks to {size / 2**30:.1f} GB, past the limit of {MAX_INFLATED_BYTES >> 30} GB. Save the actor alone"
        )


def open_zip(source: Path | IO[bytes]) -> zipfile.ZipFile:
    """`zipfile` never inflates a member past its declared size, so the declared sizes are enough."""
    with zipfile.ZipFile(source) as archive:
        refuse_too_large(sum(member.file_size for member in archive.infolist()))
    return zipfile.ZipFile(source)
