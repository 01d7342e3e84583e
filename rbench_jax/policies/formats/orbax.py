"""Orbax folders, and the plain MLPs that `save_checkpoint` writes to them."""

import math
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from rbench_jax.errors import InputError, require_type
from rbench_jax.policies import budget
from rbench_jax.policies.formats.archive import parse_json, read_file
from rbench_jax.policies.formats.npz import SETTINGS, described_perceptron
from rbench_jax.policies.formats.tensors import Tree
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.networks import Dense
from rbench_jax.policies.policy import Policy

FORMAT_VERSION = 1

_SEQUENCE_KEY = 1
#: What TensorStore keeps for each chunk that it reads, at most.
_BYTES_PER_CHUNK = 8192


def save_checkpoint(
    path: str | Path,
    params: Mapping[str, object],
    *,
    activation: str,
    squash: str,
    **arrays: ArrayLike,
) -> None:
    """Save a Flax MLP of numbered dense layers.

    `arrays` may hold any of obs_mean, obs_std, obs_clip and act_scale.
    """
    require_type("path", path, str | PathLike, "a path")
    require_type("params", params, Mapping, "a dict of layers")
    import orbax.checkpoint as ocp  # takes about a second

    tree = jax.tree.map(
        np.asarray,
        {"params": params.get("params", params)} | {k: np.asarray(v) for k, v in arrays.items()},
    )
    described = {"activation": activation, "squash": squash}
    plain_policy(tree | described, Hints()).validated()
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        checkpointer.save(
            Path(path).resolve(),
            tree,
            custom_metadata={"rbench_jax": described | {"format_version": FORMAT_VERSION}},
        )


def _check_tree(metadata: dict[str, Any]) -> None:
    """Orbax opens every entry that is listed, and pads each list up to its largest index."""
    entries = metadata["tree_metadata"].values()
    budget.check_network_size(len(entries) // 2, 0)
    for entry in entries:
        for key in entry["key_metadata"]:
            if key["key_type"] == _SEQUENCE_KEY:
                budget.spend(budget.OBJECT_BYTES * int(key["key"]))


def _reader() -> Any:
    """A checkpointer that reports true shapes. Orbax's own takes a scalar's on trust."""
    import orbax.checkpoint as ocp

    handlers = ocp.type_handlers

    class ScalarAsArray(handlers.NumpyHandler):  # type: ignore[name-defined]
        def typestr(self) -> str:
            return "scalar"

    registry = handlers.create_type_handler_registry(
        (np.ndarray, handlers.NumpyHandler()),
        (jax.Array, handlers.ArrayHandler()),
        (str, handlers.StringHandler()),
        (float, ScalarAsArray()),
    )
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(type_handler_registry=registry))


def _restored_size(array: object) -> int:
    """Chunks that were never written take no room on disk, and each chunk is decoded whole."""
    shape = getattr(array, "shape", None) or ()
    chunk = getattr(getattr(array, "storage", None), "chunk_shape", None) or shape
    counts = [-(-size // max(step, 1)) for size, step in zip(shape, chunk, strict=True)]
    itemsize = max(np.dtype(getattr(array, "dtype", None)).itemsize, 4)
    return math.prod(counts) * (math.prod(chunk) * itemsize + _BYTES_PER_CHUNK)


def read(path: Path) -> Tree:
    """The arrays in an Orbax folder, with what `save_checkpoint` or Brax says of them."""
    if (path / "default" / "_METADATA").is_file():  # a CheckpointManager's layout
        path = path / "default"
    if not (path / "_METADATA").is_file():
        remedy = (
            "Pass it with --run"
            if (path / "config.yaml").is_file()
            else "Name a checkpoint file, or an Orbax folder"
        )
        raise InputError(f"this folder is not an Orbax checkpoint. {remedy}")
    budget.grant(sum(part.stat().st_size for part in path.rglob("*") if part.is_file()))
    _check_tree(parse_json(read_file(path / "_METADATA")))
    import orbax.checkpoint as ocp

    with _reader() as checkpointer:
        try:
            metadata = checkpointer.metadata(path.resolve())
            for array in jax.tree.leaves(metadata.item_metadata.tree):
                budget.spend(_restored_size(array))
            # Restoring to NumPy makes a checkpoint from any device readable on any other.
            as_numpy = jax.tree.map(
                lambda _: ocp.RestoreArgs(restore_type=np.ndarray), metadata.item_metadata.tree
            )
            tree = checkpointer.restore(
                path.resolve(), args=ocp.args.PyTreeRestore(restore_args=as_numpy)
            )
        except InputError:
            raise
        except Exception as error:  # Orbax and TensorStore raise bare exceptions
            raise InputError(
                f"this Orbax checkpoint is damaged or incomplete ({str(error)[:100]}). "
                "Copy or save it again"
            ) from None
    described = dict((metadata.custom_metadata or {}).get("rbench_jax", {}))
    if described.pop("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError("a later release of rbench-jax wrote this checkpoint. Upgrade to read it")
    tree = dict(enumerate(tree)) if isinstance(tree, list | tuple) else dict(tree)
    for config in sorted(path.glob("*_network_config.json"))[:1]:
        tree["config"] = parse_json(read_file(config))
    return tree | described


def _modules(tree: Tree) -> Tree:
    modules = tree.get("params", {})
    return modules.get("params", modules)


def _are_numbered_layers(modules: Tree) -> bool:
    numbered = [re.fullmatch(r"(.*?)(\d+)", str(name)) for name in modules]
    dense = all(
        isinstance(module, dict) and module.keys() == {"kernel", "bias"}
        for module in modules.values()
    )
    return dense and all(numbered) and len({match and match[1] for match in numbered}) == 1


def is_plain(tree: Tree) -> bool:
    """Whether it has the settings of the .npz format beside `params`, or else just an MLP."""
    if tree.keys() & set(SETTINGS):
        return "params" in tree
    return tree.keys() == {"params"} and _are_numbered_layers(_modules(tree))


def plain_policy(tree: Tree, hints: Hints) -> Policy:
    """The MLP of a tree as `save_checkpoint` writes it."""
    modules = _modules(tree)
    if not _are_numbered_layers(modules):
        raise InputError(
            "expected `params` to hold numbered dense layers (Dense_0, Dense_1, ...), "
            f"but found {', '.join(map(str, modules or tree))}. "
            "Pass any other Flax module, with its parameters, to rbench_jax.evaluate"
        )
    layers = [
        Dense(**modules[name]) for name in sorted(modules, key=lambda name: (len(str(name)), name))
    ]
    settings = {str(name): value for name, value in tree.items() if name != "params"}
    return described_perceptron("Orbax checkpoint", layers, settings, hints)
