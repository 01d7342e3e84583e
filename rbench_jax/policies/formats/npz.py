"""Plain arrays: the way in from any framework."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rbench_jax.errors import InputError, unknown
from rbench_jax.policies import budget
from rbench_jax.policies.formats.archive import read_member
from rbench_jax.policies.formats.pickles import read_pickle
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.networks import Dense
from rbench_jax.policies.policy import Normalizer, Policy, perceptron

SETTINGS = ("activation", "squash", "obs_mean", "obs_std", "obs_clip", "act_scale", "env_id")


def parse_array(raw: bytes) -> np.ndarray | str | list[object]:
    """The array, text or objects in an .npy. As a view of `raw`, its header cannot ask for more."""
    stream = io.BytesIO(raw)
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read_header = (
        np.lib.format.read_array_header_1_0
        if is_first_version
        else np.lib.format.read_array_header_2_0
    )
    shape, is_fortran, dtype = read_header(stream)
    if dtype.kind == "O":
        return read_pickle(raw[stream.tell() :])
    if dtype.kind not in "fiubUS":
        raise InputError(
            f"it holds an array of type {dtype.name}. Save plain numbers and text only"
        )
    flat = np.frombuffer(raw, dtype, offset=stream.tell())
    array = flat.reshape(shape, order="F" if is_fortran else "C")
    budget.spend(array.size * max(4 - dtype.itemsize, 0))  # narrow types are widened to float32
    if dtype.kind not in "US":
        return array
    budget.spend(budget.OBJECT_BYTES * array.size)
    return array.astype(str).item() if array.size == 1 else array.astype(str).tolist()


def read_arrays(path: Path) -> dict[str, Any]:
    """The entries of an .npz."""
    with zipfile.ZipFile(path) as archive:
        return {
            name.removesuffix(".npy"): parse_array(read_member(archive, name))
            for name in archive.namelist()
        }


def described_perceptron(
    kind: str, layers: list[Dense], settings: dict[str, Any], hints: Hints
) -> Policy:
    """An MLP with the settings of the .npz format. Any other is refused: it might matter."""
    if strange := sorted(settings.keys() - SETTINGS):
        raise InputError(unknown("entry", strange[0], SETTINGS))
    if ("obs_mean" in settings) != ("obs_std" in settings):
        raise InputError(
            "a normaliser needs both 'obs_mean' and 'obs_std'. "
            "Save the missing one, as zeros or ones if need be"
        )
    normalizer = Normalizer(
        settings.get("obs_mean", 0.0),
        settings.get("obs_std", 1.0),
        settings.get("obs_clip", np.inf),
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
    """The MLP in an .npz of w0, b0, w1, b1 and so on."""
    arrays = read_arrays(path)
    if listed := [name for name, value in arrays.items() if isinstance(value, list)]:
        raise InputError(f"{listed[0]!r} holds objects. Save plain numbers and single texts only")
    layers: list[Dense] = []
    while f"w{len(layers)}" in arrays or not layers:
        names = f"w{len(layers)}", f"b{len(layers)}"
        if absent := [name for name in names if name not in arrays]:
            raise InputError(
                f"the array {absent[0]!r} is missing. Save the layers as w0, b0, w1, b1, ... "
                "with weights [in, out]"
            )
        layers.append(Dense(*map(arrays.pop, names)))
    return described_perceptron("plain .npz", layers, arrays, hints)
