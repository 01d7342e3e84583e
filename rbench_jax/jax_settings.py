"""Settings for which JAX has no context manager of its own."""

import contextlib
import threading
from collections.abc import Iterator

import jax

# A setting is the whole process's, so threads take turns.
_turn = threading.RLock()


@contextlib.contextmanager
def jax_setting(name: str, value: object) -> Iterator[None]:
    """Give a setting this value for a while."""
    with _turn:
        before = jax.config.values[name]
        jax.config.update(name, value)
        try:
            yield
        finally:
            jax.config.update(name, before)


def embedding_constants() -> contextlib.AbstractContextManager[None]:
    """Keep every constant in the lowered code. JAX otherwise makes large ones hidden arguments."""
    return jax_setting("jax_embedded_constants_max_bytes", -1)
