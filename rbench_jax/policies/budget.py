"""A limit on all the memory that reading one file may take, whatever the file declares.

Readers call `spend` before they allocate. The limit grows with the bytes that really lie on disk,
so a small file cannot ask for much.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from rbench_jax.errors import InputError

MAX_BYTES = 2 << 30
FREE_BYTES = 128 << 20
BYTES_PER_STORED_BYTE = 32
#: What a small Python object takes, with its place in a container.
OBJECT_BYTES = 128

#: A network's steps are compiled one by one, and the values that it computes are held per lane.
MAX_OPERATIONS = 2000
MAX_ACTIVATIONS = 1_000_000


@dataclass
class _Budget:
    stored: int = 0
    spent: int = 0


_current: ContextVar[_Budget] = ContextVar("budget")


@contextmanager
def budgeted() -> Iterator[None]:
    """Start a budget, which everything read inside shares."""
    token = _current.set(_Budget())
    try:
        yield
    finally:
        _current.reset(token)


def grant(stored: int) -> None:
    """Raise the limit for this many bytes on disk."""
    _current.get().stored += stored


def limit() -> int:
    """How many bytes reading may take in all."""
    return min(MAX_BYTES, FREE_BYTES + BYTES_PER_STORED_BYTE * _current.get().stored)


def require(size: int) -> None:
    """Refuse anything that alone is larger than the limit."""
    allowed = limit()
    if size > allowed:
        passed = f"{MAX_BYTES >> 30} GB" if size > MAX_BYTES else f"{allowed >> 20} MB for its size"
        raise InputError(f"unpacks past the limit of {passed}. Save the actor alone")


def spend(size: int) -> None:
    """Count `size` bytes that are about to be allocated."""
    budget = _current.get()
    budget.spent += max(size, 0)
    require(budget.spent)


def require_unshared(content: object) -> None:
    """Refuse a tree that would pass the limit once its shared parts are copied or printed."""
    sizes: dict[int, int] = {}

    def size_of(value: object) -> int:
        if isinstance(value, np.ndarray):
            return OBJECT_BYTES + value.size * max(value.itemsize, 4)
        if isinstance(value, str | bytes | bytearray):
            return OBJECT_BYTES + len(value)
        if not isinstance(value, dict | list | tuple | set):
            return OBJECT_BYTES
        if id(value) not in sizes:
            parts = [*value, *value.values()] if isinstance(value, dict) else value
            sizes[id(value)] = OBJECT_BYTES + sum(map(size_of, parts))
            require(sizes[id(value)])
        return sizes[id(value)]

    require(size_of(content))


def check_network_size(operations: int, activations: int) -> None:
    """Refuse a network that would exhaust memory when it is compiled or run."""
    if operations > MAX_OPERATIONS or activations > MAX_ACTIVATIONS:
        raise InputError(
            f"the network is past the limit of {MAX_OPERATIONS:,} layers or operators, or of "
            f"{MAX_ACTIVATIONS:,} values computed for one action. Pass it as a function"
        )
