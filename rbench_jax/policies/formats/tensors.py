"""Find layers among PyTorch's named tensors."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.networks import Dense

Tensors = dict[str, Any]

_MAX_DEPTH = 4


def flatten(content: dict[str, object], prefix: str = "", depth: int = 0) -> Tensors:
    """Nested dicts as one, with dotted names."""
    flat: Tensors = {}
    for key, value in content.items():
        budget.spend(budget.OBJECT_BYTES + len(prefix))
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            flat |= flatten(value, f"{prefix}{key}.", depth + 1)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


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
