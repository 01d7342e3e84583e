"""Where the back ends keep what is slow to make, once the application has given them a place."""

from collections.abc import Callable
from typing import Protocol

from rbench_jax.files.digest import digest


class Store(Protocol):
    """Bytes by name. They may be machine code, so it must give back only what it was given."""

    def read(self, name: str) -> bytes | None:
        """The entry, if there is a sound one."""

    def write(self, name: str, content: bytes) -> None:
        """Keep the entry, if that can be done."""


_store: Store | None = None


def use_store(store: Store | None) -> None:
    """Keep kernels there from now on."""
    global _store
    _store = store


def stored(description: list[str], make: Callable[[], bytes]) -> bytes:
    """What `make` gives, or gave in an earlier process that had the same description."""
    name = f"{digest(description)}.kernel"
    content = _store.read(name) if _store else None
    if content is None:
        content = make()
        if _store:
            _store.write(name, content)
    return content
