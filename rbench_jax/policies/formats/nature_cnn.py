"""Stable-Baselines3's `NatureCNN`, which turns an image into the features that an MLP takes."""

import math
import re
from dataclasses import replace

import jax
import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.budget import check_network_size
from rbench_jax.policies.formats.tensors import Tensors, linear
from rbench_jax.policies.networks import Convolutional, ImageWeights
from rbench_jax.policies.policy import Policy, check_chain

#: The ends of its tensors' names.
PARTS = re.compile(r"(cnn\.[024]|linear\.0)\.(weight|bias)")
_STRIDES = {"cnn.0": 4, "cnn.2": 2, "cnn.4": 1}


def behind_cnn(
    head: Policy, tensors: Tensors, owner: str, shape: tuple[int, ...], divisor: float = 255.0
) -> Policy:
    """The policy `head` behind the CNN at `owner`, for images of this shape, channels first."""
    check_network_size(len(_STRIDES), math.prod(shape))
    (features,) = check_chain([linear(tensors, f"{owner}.linear.0")])
    if len(features.bias) != head.input_size:
        raise InputError(
            f"its CNN gives {len(features.bias)} values, but the next takes {head.input_size}"
        )
    filters = [
        tuple(
            np.asarray(tensors[f"{owner}.{name}.{part}"], np.float32) for part in ("weight", "bias")
        )
        for name in _STRIDES
    ]
    weights = ImageWeights(filters=filters, features=features, head=head.parameters)
    network = Convolutional(
        shape, tuple(_STRIDES.values()), divisor, head.network, memory_size=head.network.memory_size
    )
    try:
        jax.eval_shape(network.features, weights, np.zeros(math.prod(shape), np.float32))
    except TypeError, ValueError:
        raise InputError(
            f"its CNN does not fit images of the shape {shape}. Export the actor to ONNX"
        ) from None
    return replace(
        head, network=network, parameters=weights, input_size=math.prod(shape), input_shape=shape
    )
