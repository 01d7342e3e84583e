"""Recognise a container by its first bytes, and read its content as one tree."""

import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rbench_jax.errors import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.formats import flax_msgpack, keras, npz, orbax, safetensors, torchscript
from rbench_jax.policies.formats.archive import parse_json, read_file
from rbench_jax.policies.formats.pickles import read_pickle
from rbench_jax.policies.formats.tensors import Tree
from rbench_jax.policies.sequential import Program

SB3 = "Stable-Baselines3"
ONNX = "ONNX"
NPZ = "plain .npz"
ORBAX = "Orbax"

_START_BYTES = 64
_MAGIC = {
    b"\x89HDF": "Keras HDF5",
    b"\x93NUMPY": "NumPy",
    b"\x80\x02\x8a\x0a": "PyTorch",
    **dict.fromkeys((b"\x80", b"(dp", b"(lp", b"}q", b"ccopy_reg"), "pickle"),
    b"\x08": ONNX,
}
#: Files that are often taken for a checkpoint, by their first bytes.
_MISTAKES = {
    b"version https://git-lfs": "a Git LFS pointer, and not the file itself. Run `git lfs pull`",
    b"<": "a web page or XML. If it was downloaded, fetch the raw file",
    b"{": "JSON, which holds no weights that can be read. Name the checkpoint itself",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"x\x5e": "compressed with zlib, as by joblib. Save the actor as an .npz of w0, b0, ...",
}


class Saved(NamedTuple):
    """The content of a file or a folder."""

    kind: str
    tree: Tree
    #: Whether layers come in the order that they were made, and not sorted by name.
    is_ordered: bool = False
    #: Reads what the network computes, if the file records that.
    program: Callable[[], Program] | None = None


def kind_of(path: Path) -> str:
    """The container's name."""
    if path.is_dir():
        return ORBAX
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    if safetensors.is_safetensors(start):
        return "safetensors"
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            return _kind_of_zip(archive.namelist())
    if kind := next((kind for magic, kind in _MAGIC.items() if start.startswith(magic)), None):
        return kind
    if flax_msgpack.is_msgpack(start):
        return "Flax msgpack"
    mistakes = (text for magic, text in _MISTAKES.items() if start.lstrip().startswith(magic))
    unknown = (
        "none of the formats that can be read: PyTorch, Stable-Baselines3, safetensors, ONNX, "
        "Flax, Orbax, Keras and .npz. Save the actor as an .npz of w0, b0, w1, b1, ..."
    )
    raise InputError(f"this is {next(mistakes, unknown) if start else 'empty. Save it again'}")


def _kind_of_zip(names: list[str]) -> str:
    if "policy.pth" in names:
        return SB3
    if "model.weights.h5" in names:
        return "Keras"
    if any(name.endswith("/constants.pkl") for name in names):
        return "TorchScript"
    if any(name.endswith("data.pkl") for name in names):
        return "PyTorch"
    if names and all(name.endswith(".npy") for name in names):
        return NPZ if {"w0.npy", "b0.npy"} & set(names) else "NumPy .npz"
    if "parameter_list" in names:
        raise InputError(
            "this is a zip of the first Stable Baselines, for TensorFlow. "
            "Save the actor's layers from `model.get_parameters()` as an .npz of w0, b0, ..."
        )
    if any(
        name.endswith(("/archive_format", "serialized_exported_program.json")) for name in names
    ):
        raise InputError("this is a program from torch.export. Export the actor to ONNX")
    raise InputError(
        "this zip holds no Stable-Baselines3 or Keras model, "
        "PyTorch file or NumPy arrays at its top level. Unpack it first"
    )


def _as_tree(content: object) -> Tree:
    budget.require_unshared(content)
    if isinstance(content, dict):
        return content
    return dict(enumerate(content if isinstance(content, list) else [content]))


def _read_pickled(path: Path) -> object:
    """d3rlpy nests a PyTorch file and a JSON text in its pickle."""
    content = read_pickle(read_file(path))
    if isinstance(content, dict) and isinstance(content.get("torch"), bytes):
        config = parse_json(content["config"].encode())
        return content | {"torch": read_pickle(content["torch"]), "config": config}
    return content


_READERS: dict[str, Callable[[Path], object]] = {
    "PyTorch": _read_pickled,
    "pickle": _read_pickled,
    "safetensors": lambda path: safetensors.read(read_file(path)),
    "Flax msgpack": lambda path: flax_msgpack.read(read_file(path)),
    "NumPy": lambda path: npz.parse_array(read_file(path)),
    "NumPy .npz": npz.read_arrays,
    NPZ: npz.read_arrays,
    ORBAX: orbax.read,
    "Keras": keras.read_zip,
    "Keras HDF5": lambda path: keras.read_hdf5(read_file(path)),
    "TorchScript": lambda path: read_pickle(read_file(path)),
}


def read_saved(path: Path) -> Saved:
    """The content of any container but a Stable-Baselines3 zip and an ONNX model."""
    kind = kind_of(path)
    tree = _as_tree(_READERS[kind](path))
    if kind == "TorchScript":
        return Saved(kind, tree, True, partial(torchscript.program, path, tree))
    if kind.startswith("Keras") and keras.CONFIG in tree:
        return Saved(kind, tree, program=partial(keras.program, tree))
    return Saved(kind, tree, is_ordered=kind in ("PyTorch", "pickle"))
