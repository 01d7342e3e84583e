"""What a checkpoint holds, one entry to a line, for when its policy cannot be read."""

import reprlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.files.printable import printable
from rbench_jax.policies.formats import containers
from rbench_jax.policies.formats.archive import reading
from rbench_jax.policies.formats.chains import is_beside_the_mean
from rbench_jax.policies.formats.pickles import CLASS
from rbench_jax.policies.formats.tensors import flatten

_MOST_LINES = 80
_WIDEST_NAME = 60


def outline(path: Path) -> str | None:
    """The names, shapes and classes in a file, or None if it is no tree that can be read."""
    try:
        with reading(path):
            if containers.kind_of(path) in (containers.SB3, containers.ONNX):
                return None
            saved = containers.read_saved(path)
            rows = list(_rows(flatten(saved.tree)))
    except InputError:
        return None
    width = min(max((len(name) for name, _ in rows), default=0), _WIDEST_NAME)
    lines = [f"  {name:{width}}  {what}" for name, what in rows[:_MOST_LINES]]
    if len(rows) > _MOST_LINES:
        lines.append(f"  and {len(rows) - _MOST_LINES} more")
    return "\n".join(map(printable, [f"{path} ({saved.kind}) holds:", *lines]))


def _rows(tensors: dict[str, object]) -> Iterator[tuple[str, str]]:
    """A critic or an optimiser gets one row, and only top-level settings get any."""
    folded = set()
    for name, value in tensors.items():
        top, is_nested, _ = name.partition(".")
        if is_nested and is_beside_the_mean(top):
            if top not in folded:
                folded.add(top)
                yield top, "..."
        elif isinstance(value, np.ndarray):
            yield name, f"{value.dtype.name} {list(value.shape)}"
        elif name.endswith(CLASS):
            yield name.removesuffix(CLASS).removesuffix(".") or ".", str(value)[:200]
        elif not is_nested and isinstance(value, str | float | bool):
            yield name, reprlib.repr(value)
