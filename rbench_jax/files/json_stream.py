"""Parts of a JSON file that may be too large to load, in whatever layout and encoding it has."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import ijson

from rbench_jax.errors import InputError, located


class _AsUtf8:
    """ijson reads UTF-8 without a byte order mark, and editors save in other ways too."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        return self._file.read(size).encode()


def stream_json(path: Path, prefix: str) -> Iterator[Any]:
    """The value of the top-level key `prefix` or, for "item", each entry of a top-level list."""
    with located(path):
        with path.open("rb") as start:
            encoding = json.detect_encoding(start.read(4))
        with path.open(encoding=encoding) as file:
            try:
                yield from ijson.items(_AsUtf8(file), prefix, use_float=True)
            except (ijson.JSONError, UnicodeError) as error:
                cause = str(error).partition("\n")[0]
                raise InputError(f"not valid JSON ({cause}). Score the run again") from None
