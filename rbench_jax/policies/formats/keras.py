"""Keras models: `.keras`, the older `.h5`, and weights alone."""

import importlib.util
import re
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.formats.archive import parse_json, read_member
from rbench_jax.policies.formats.pickles import read_pickle
from rbench_jax.policies.formats.tensors import Tree, under
from rbench_jax.policies.networks import ACTIVATIONS
from rbench_jax.policies.sequential import Program, Step, batch_norm, elementwise, leaky_relu

#: Where the model's description lies in the tree.
CONFIG = "model_config"
HDF5_SECONDS = 10

_Json = dict[str, Any]
_Weights = dict[str, np.ndarray]

_HDF5_SCRIPT = Path(__file__).with_name("hdf5_process.py")
_REMEDY = "Pass the model to rbench_jax.host_policy"
#: Keras 3 numbers a layer's variables, in this order, and leaves out those that are switched off.
_VARIABLES: dict[str, dict[str, str | None]] = {
    "Dense": {"kernel": None, "bias": "use_bias"},
    "LayerNormalization": {"gamma": "scale", "beta": "center"},
    "BatchNormalization": {
        "gamma": "scale",
        "beta": "center",
        "moving_mean": None,
        "moving_variance": None,
    },
}


def read_zip(path: Path) -> Tree:
    """The weights and the description in a `.keras`."""
    with zipfile.ZipFile(path) as archive:
        config = parse_json(read_member(archive, "config.json"))
        return read_hdf5(read_member(archive, "model.weights.h5")) | {CONFIG: config}


def read_hdf5(raw: bytes) -> Tree:
    """The arrays by their dotted paths, and the model's description if the file has it."""
    if not importlib.util.find_spec("h5py"):
        raise InputError("reading Keras files needs h5py. Install rbench-jax[keras]")
    command = [sys.executable, "-P", str(_HDF5_SCRIPT), str(budget.limit())]
    try:
        run = subprocess.run(command, input=raw, capture_output=True, timeout=HDF5_SECONDS)
    except subprocess.TimeoutExpired:
        raise ValueError(f"HDF5 was not read in {HDF5_SECONDS} s") from None
    if run.returncode:
        raise ValueError(run.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    found = read_pickle(run.stdout)
    budget.spend(found["size"])
    if "foreign" in found:
        raise InputError(
            f"{found['foreign']!r} is chunked or lies in another file, which is not how Keras "
            "writes. Save the model again"
        )
    tree: Tree = {_dotted(name): array for name, array in found["arrays"].items()}
    if found["config"]:
        tree[CONFIG] = parse_json(found["config"].encode())
    return tree


def _dotted(path: str) -> str:
    name = path.replace("/", ".").removesuffix(":0")
    dense = re.fullmatch(r"(.*\bdense(_\d+)?)\.vars\.([01])", name)
    return f"{dense[1]}.{'kernel' if dense[3] == '0' else 'bias'}" if dense else name


def _activation(name: object) -> list[Step] | None:
    if name == "leaky_relu":
        return leaky_relu(0.2)
    if name == "linear":
        return []
    return [Step(name)] if isinstance(name, str) and name in ACTIVATIONS else None


def _dense(config: _Json, weights: _Weights) -> list[Step] | None:
    activation = _activation(config["activation"])
    if activation is None or config.get("lora_rank") or weights["kernel"].dtype.kind != "f":
        return None
    bias = weights["bias"] if config["use_bias"] else np.zeros(weights["kernel"].shape[1])
    return [Step("linear", (weights["kernel"], bias)), *activation]


def _relu(config: _Json, _: _Weights) -> list[Step] | None:
    is_plain = config["max_value"] is None and not config["negative_slope"] + config["threshold"]
    return [Step("relu")] if is_plain else None


def _layer_norm(config: _Json, weights: _Weights) -> list[Step] | None:
    if config.get("rms_scaling"):
        return None
    gamma, beta = map(weights.get, ("gamma", "beta"))
    return elementwise(layer_norm=config["epsilon"], multiply=gamma, add=beta)


def _batch_norm(config: _Json, weights: _Weights) -> list[Step]:
    moments = weights["moving_mean"], weights["moving_variance"]
    return batch_norm(*moments, config["epsilon"], weights.get("gamma"), weights.get("beta"))


#: From a layer's config and weights to its steps, or to None if its settings are not supported.
_LAYERS: dict[str, Callable[[_Json, _Weights], list[Step] | None]] = {
    **dict.fromkeys(("InputLayer", "Flatten", "Dropout", "GaussianNoise"), lambda *_: []),
    "Dense": _dense,
    "Activation": lambda config, _: _activation(config["activation"]),
    "ReLU": _relu,
    "LeakyReLU": lambda config, _: leaky_relu(config.get("alpha") or config["negative_slope"]),
    "Rescaling": lambda config, _: elementwise(multiply=config["scale"], add=config["offset"]),
    "LayerNormalization": _layer_norm,
    "BatchNormalization": _batch_norm,
}


def program(tree: Tree) -> Program:
    """The steps from the model's input to its first output."""
    model = tree[CONFIG]
    if model["class_name"] not in ("Sequential", "Functional", "Model"):
        raise InputError(
            f"its Keras model is a {model['class_name']}, and code is never run from a file. "
            + _REMEDY
        )
    layers = model["config"]["layers"]
    budget.check_network_size(len(layers), 0)
    # One output is written as [name, node, index], or as a list of such.
    outputs = re.findall(r"\['([^']+)', \d+, \d+\]", str(model["config"].get("output_layers")))
    path = layers if model["class_name"] == "Sequential" else _path_to(outputs[0], layers)
    steps: list[Step] = []
    for layer in path:
        steps += _steps(layer, _weights_of(layer, layers, tree))
    return Program(steps, is_only_output=len(outputs) <= 1)


def _steps(layer: _Json, weights: _Weights) -> list[Step]:
    kind = layer["class_name"]
    found = None
    if kind in _LAYERS and layer.get("module", "keras").startswith("keras"):
        found = _LAYERS[kind](layer["config"], weights)
    elif kind == "Multiply" and str(layer.get("module")).startswith("keras.src.ops"):
        operands = layer["inbound_nodes"][0]["args"]
        factors = [value for value in operands if isinstance(value, int | float)]
        found = elementwise(multiply=factors[0]) if factors else None
    if found is None:
        raise InputError(
            f"its Keras layer {layer['config']['name']!r}, a {kind}, is not reproduced here. "
            + _REMEDY
        )
    return found


def _path_to(output: str, layers: list[_Json]) -> list[_Json]:
    """The layers of a functional model that lead to an output, each from the one before."""
    unvisited = {layer["config"]["name"]: layer for layer in layers}
    path = [unvisited.pop(output)]
    while sources := list(_sources(path[-1]["inbound_nodes"])):
        if len(sources) > 1:
            raise InputError(
                f"its Keras layer {path[-1]['config']['name']!r} has several inputs. {_REMEDY}"
            )
        path.append(unvisited.pop(sources[0]))
    return path[::-1]


def _sources(nodes: object) -> Iterator[str]:
    """The names in every [layer, node, index] at any depth."""
    match nodes:
        case [str(name), int(), int(), *_]:
            yield name
        case list() | dict():
            for part in nodes.values() if isinstance(nodes, dict) else nodes:
                yield from _sources(part)


def _weights_of(layer: _Json, layers: list[_Json], tree: Tree) -> _Weights:
    kind = layer["class_name"]
    if kind not in _VARIABLES:
        return {}
    arrays = {str(name): value for name, value in tree.items()}
    if by_name := under(arrays, f"model_weights.{layer['config']['name']}."):
        return {name.rpartition(".")[2]: value for name, value in by_name.items()}
    # A `.keras` names a layer by its class, and by how many of that class come before it.
    alike = [other for other in layers if other["class_name"] == kind]
    earlier = next(index for index, other in enumerate(alike) if other is layer)
    stem = re.sub(r"(?<=.)([A-Z])", r"_\1", kind).lower()
    saved = under(arrays, f"layers.{stem}_{earlier}." if earlier else f"layers.{stem}.")
    switches = _VARIABLES[kind].items()
    names = [name for name, switch in switches if layer["config"].get(switch, True)]
    return dict(zip(names, saved.values(), strict=True))
