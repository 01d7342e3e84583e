"""Checkpoints and the files around them, made without the frameworks that write them."""

import base64
import json
import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from helpers import FIXTURES
from onnx import TensorProto, helper, numpy_helper, save

from rbench_jax.policies.budget import budgeted
from rbench_jax.policies.formats.pickles import read_pickle
from rbench_jax.policies.hints import Hints

BOX2D = FIXTURES.parent / "box2d"
LAYOUTS = FIXTURES.parent / "layouts"
MEAN = np.linspace(-1, 1, 11)


def on_hopper(**flags):
    """These flags, on a task of Hopper's sizes."""
    spec = SimpleNamespace(input_shape=(11,), action_space=SimpleNamespace(size=3))
    return Hints(**flags, spec=lambda: spec)


def placed(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(name)


def write_pickle(name, content):
    placed(name).write_bytes(pickle.dumps(content))
    return name


def write_vec_normalize(name, mean=MEAN, count=1000.0, **entries):
    moments = {"mean": mean, "var": np.full(len(mean), 4.0), "count": count}
    return write_pickle(
        name, {"norm_obs": True, "obs_rms": moments, "clip_obs": 10.0, "epsilon": 1e-8} | entries
    )


def stored_array(array):
    """As Stable-Baselines3 stores one in `data`."""
    return {
        ":type:": "<class 'numpy.ndarray'>",
        ":serialized:": base64.b64encode(pickle.dumps(array)).decode(),
    }


def write_zip(name, source="sb3_ppo.zip", **changes):
    """A fixture with other entries in its `data`."""
    with (
        zipfile.ZipFile(FIXTURES / source) as original,
        zipfile.ZipFile(placed(name), "w") as archive,
    ):
        archive.writestr("data", json.dumps(json.loads(original.read("data")) | changes))
        archive.writestr("policy.pth", original.read("policy.pth"))
    return name


def write_tensors_zip(name, tensors, **data):
    """A Stable-Baselines3 zip of these tensors."""
    with zipfile.ZipFile(placed(name), "w") as archive:
        archive.writestr("data", json.dumps(data))
        archive.writestr("policy.pth", pickle.dumps(tensors))
    return name


def tensors_in(path):
    """The content of a PyTorch file, or of the one in a zip."""
    raw = zipfile.Path(path, "policy.pth") if path.suffix == ".zip" else path
    with budgeted():
        return read_pickle(raw.read_bytes())


def write_pixel_atla(name):
    """RobustRLlib's layout for images, around the tensors of a PPO zip."""
    return write_pickle(name, {"backend": "pixel", "policy": tensors_in(BOX2D / "ppo_cnn.zip")})


def write_onnx(name, nodes=(), outputs=("y",), first=(), **stored):
    """The `first` nodes make `x` of `observation`. Then `y` is x @ w, and `nodes` follow."""
    steps = [*(first or [("Identity", "observation", "x")]), ("MatMul", "x w", "y"), *nodes]
    stored = {"w": np.full((11, 3), 0.1, np.float32)} | stored
    graph = helper.make_graph(
        [
            helper.make_node(op, inputs.split(), [output], **dict(*rest))
            for op, inputs, output, *rest in steps
        ],
        "actor",
        [helper.make_tensor_value_info("observation", TensorProto.FLOAT, [1, 11])],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None) for output in outputs],
        [numpy_helper.from_array(np.asarray(array), key) for key, array in stored.items()],
    )
    save(helper.make_model(graph), placed(name))
    return name


def write_npz(name):
    np.savez(placed(name), w0=np.ones((11, 3)), b0=np.zeros(3), squash="none")
    return name


def action(policy, limit=1.0, observation=None):
    """One action, in a box of ±limit."""
    size = policy.output_size
    weights = policy.weights(np.full(size, -limit), np.full(size, limit), np.dtype(np.float32))
    seen = np.ones(11, np.float32) if observation is None else observation
    unclipped, _ = policy.architecture.actor(weights, seen, np.zeros(0), 1.0, None)
    return np.asarray(policy.architecture.bounded(weights, unclipped))
