"""Gymnasium's spaces, in the terms of a `Spec`."""

import numpy as np
from gymnasium import spaces

from rbench_jax.errors import InputError
from rbench_jax.spec import Box, Discrete, Kind


def actions_of(space: spaces.Space) -> Box | Discrete:
    """A box of any shape is flattened."""
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n), int(space.start))
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        return Box(space.low.ravel(), space.high.ravel())
    raise InputError(
        f"its actions are {space}, but must be Discrete or a Box of floats. "
        "Convert them in a gymnasium.ActionWrapper"
    )


def shape_of(space: spaces.Space) -> tuple[int, ...]:
    """Anything but a box is flattened as Gymnasium does it, with one-hot choices."""
    if isinstance(space, spaces.Box) and space.shape:
        return space.shape
    try:
        return (spaces.flatdim(space),)
    except ValueError, NotImplementedError:
        raise InputError(
            f"its observations are {space}, which is no fixed number of numbers. "
            "Convert them in a gymnasium.ObservationWrapper"
        ) from None


def entries_of(space: spaces.Space) -> dict[str, int]:
    """The size of each entry of a dict."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    return {key: spaces.flatdim(part) for key, part in parts.items()}


def kinds_of(space: spaces.Space) -> np.ndarray:
    """The `Kind` of each number of the flattened observation."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return np.concatenate(list(map(kinds_of, parts)))
    kind = Kind.DISCRETE
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        kind = Kind.PIXEL
    elif isinstance(space, spaces.Box) and space.dtype.kind == "f":
        kind = Kind.REAL
    return np.full(spaces.flatdim(space), kind)


def unbounded(space: spaces.Space) -> spaces.Space:
    """The space that holds its observations once they have been shifted."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, unbounded(part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(unbounded, space))
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return spaces.Box(0, 255, space.shape, np.uint8)
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, space.shape, space.dtype)
    return space
