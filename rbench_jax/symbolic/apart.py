"""Run a JAX computation while another is being lowered."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


def run_apart[Returned](function: Callable[[], Returned]) -> Returned:
    """Call it on a new thread, which has none of the caller's traces, meshes or settings."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()
