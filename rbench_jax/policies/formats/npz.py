"""Plain arrays: the way in from any framework."""

from pathlib import Path
from typing import Any

import numpy as np

from rbench_jax.errors import InputError, unknown
from rbench_jax.policies.formats.archive import open_zip
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.networks import Dense
from rbench_jax.policies.policy import Normalizer, Policy, perceptron

_SETTINGS = ("activation", "squash", "obs_mean", "obs_std", "obs_clip", "act_scale", "env_id")


def read_arrays(path: Path) -> dict[str, Any]:
    open_zip(path).close()
    with np.load(path, allow_pickle=False) as arrays:
        return {name: array.astype(str).item() if array.dtype.kind in "US" else array for name, array in arrays.items()}


def described_perceptron(kind: str, layers: list[Dense], settings: dict[str, Any], hints: Hints) -> Policy:
    """An MLP with the settings of the .npz format. An unknown one might change the actions, so it is refused."""
    for name in settings.keys() - _SETTINGS:
        raise InputError(unknown("entry", name, _SETTINGS))
    if ("obs_mean" in settings) != ("obs_std" in settings):
        raise InputError(
            "a normaliser needs both 'obs_mean' and 'obs_std'. Save the missing one, as zeros or ones if need be"
        )
    normalizer = Normalizer(
        settings.get("obs_mean", 0.0), settings.get("obs_std", 1.0), settings.get("obs_clip", np.inf)
    )
    return perceptron(
        kind,
        layers,
        *hints.head(settings.get("activation"), settings.get("squash"), len(layers)),
        normalizer=normalizer if {"obs_mean", "obs_clip"} & settings.keys() else None,
        scale=np.ravel(settings.get("act_scale", 1.0)),
        env_id=settings.get("env_id"),
    )


def load(path: Path, hints: Hints) -> Policy:
    arrays, layers = read_arrays(path), list[Dense]()
    while f"w{len(layers)}" in arrays or not layers:
        names = f"w{len(layers)}", f"b{len(layers)}"
        if absent := [name for name in names if name not in arrays]:
            raise InputError(
                f"the array {absent[0]!r} is missing. Save the layers as w0, b0, w1, b1, ... with weights [in, out]"
            )
        layers.append(Dense(*map(arrays.pop, names)))
    return described_perceptron("plain .npz", layers, arrays, hints)
