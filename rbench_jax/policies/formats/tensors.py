"""A checkpoint's content as arrays with dotted names, and the layers among them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.networks import Dense

#: What a container holds: nested dicts and lists of arrays and scalars. An object is a dict too.
Tree = dict[str | int, Any]
#: The same as one dict, with dotted names.
Tensors = dict[str, Any]

_LONGEST_NAME = 2000
# A module's bookkeeping, torch.compile's wrapper and Flax NNX's box, which state dicts leave out.
_WRAPPERS = re.compile(
    r"(?<![^.])(_modules|_parameters|_buffers|_orig_mod)\.|(?:(?<=kernel)|(?<=bias))\.value$"
)


def flatten(tree: Tree) -> Tensors:
    """Every entry by its dotted name, which is the same for a module as for its state dict."""
    return {_WRAPPERS.sub("", name): value for name, value in _entries(tree.items(), "")}


def _entries(items: Iterable[tuple[object, object]], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in items:
        name = f"{prefix}{key}"
        budget.spend(budget.OBJECT_BYTES + len(name))
        if len(name) > _LONGEST_NAME:
            raise InputError(f"a name is past the limit of {_LONGEST_NAME:,} characters")
        if isinstance(value, dict):
            yield from _entries(value.items(), f"{name}.")
            continue
        yield name, value
        if isinstance(value, list) and any(isinstance(v, dict | list | np.ndarray) for v in value):
            yield from _entries(enumerate(value), f"{name}.")


def under(tensors: Tensors, prefix: str) -> Tensors:
    """The entries whose names begin with `prefix`, by the rest of their names."""
    budget.spend(len(tensors))  # so that a file cannot ask for endless searches
    start = len(prefix)
    return {name[start:]: value for name, value in tensors.items() if name.startswith(prefix)}


def ancestors(name: str) -> list[str]:
    """The prefixes of a dotted name: "", "a." and "a.b." for "a.b.c"."""
    budget.spend(len(name) * name.count("."))
    return ["", *(name[: dot.end()] for dot in re.finditer(r"\.", name))]


def common_prefix(names: list[str]) -> str:
    """The longest prefix, ending in a dot, that all the names have."""
    shared = (p for p in ancestors(names[0]) if all(name.startswith(p) for name in names))
    return max(shared, key=len)


def walk(content: object, name: str = "") -> Iterator[tuple[str, object]]:
    """Every part of nested dicts and lists with its dotted name, containers included."""
    budget.spend(len(name))
    yield name, content
    if isinstance(content, dict | list):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            yield from walk(value, f"{name}.{key}" if name else str(key))


def linear(tensors: Tensors, name: str, suffix: str = "") -> Dense:
    """The `nn.Linear` of this name, with its weight as [in, out]."""
    weight = tensors.get(f"{name}.weight{suffix}")
    if not isinstance(weight, np.ndarray) or weight.ndim != 2 or not weight.size:
        raise InputError(
            f"the linear layer {name!r} is missing, or is another kind of layer. "
            "Export the actor to ONNX"
        )
    return Dense(weight.T, tensors.get(f"{name}.bias{suffix}", np.zeros(len(weight))))


def numbered(tensors: Tensors, stem: str) -> list[Dense]:
    """The layers `<stem>0`, `<stem>2` and so on. Anything else among them is refused."""
    numbers = set()
    for name in tensors:
        if match := re.fullmatch(rf"{re.escape(stem)}(\d+)\.(.+)", name):
            if match[2] not in ("weight", "bias"):
                raise InputError(
                    f"{name!r} is not part of a plain linear layer. Export the actor to ONNX"
                )
            numbers.add(int(match[1]))
    return [linear(tensors, f"{stem}{number}") for number in sorted(numbers)]
