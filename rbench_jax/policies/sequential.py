"""A network as a list of steps, for files that record more than a plain MLP's layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Unpack

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rbench_jax.errors import InputError, unknown
from rbench_jax.policies.budget import check_network_size
from rbench_jax.policies.networks import ACTIVATIONS, Dense, Network, dense
from rbench_jax.policies.policy import Extras, Policy, check_chain, perceptron

_OPERATIONS: dict[str, Callable[..., Array]] = {
    **ACTIVATIONS,
    "linear": lambda x, kernel, bias: dense(Dense(kernel, bias), x),
    "add": jnp.add,
    "subtract": jnp.subtract,
    "multiply": jnp.multiply,
    "divide": jnp.divide,
    "at_least": jnp.maximum,
    "at_most": jnp.minimum,
    "prelu": lambda x, slope: jnp.where(x < 0, slope * x, x),
    "layer_norm": lambda x, epsilon: (x - x.mean()) / jnp.sqrt(x.var() + epsilon),
}


class Step(NamedTuple):
    """An operation on a vector, and the arrays that it takes after the vector."""

    operation: str
    arrays: tuple[ArrayLike, ...] = ()

    @property
    def is_activation(self) -> bool:
        """Whether it is one of the nonlinear functions that go between layers."""
        return self.operation in ACTIVATIONS or self.operation == "prelu"


class Program(NamedTuple):
    """The steps to a network's first output."""

    steps: list[Step]
    #: If not, the first may be a mean that the caller goes on to squash.
    is_only_output: bool


def elementwise(**operands: ArrayLike | None) -> list[Step]:
    """A step for each operand that is not None, in the order given."""
    return [Step(name, (value,)) for name, value in operands.items() if value is not None]


def torch_linear(weight: np.ndarray, bias: np.ndarray | None = None) -> Step:
    """A linear layer from PyTorch's [out, in] weight."""
    return Step("linear", (weight.T, np.broadcast_to(0.0, len(weight)) if bias is None else bias))


def leaky_relu(slope: float) -> list[Step]:
    """The activation of that name if the slope is its usual one."""
    return [Step("leaky_relu")] if slope == 0.01 else elementwise(prelu=slope)


def batch_norm(
    mean: ArrayLike,
    variance: ArrayLike,
    epsilon: float,
    scale: ArrayLike | None,
    bias: ArrayLike | None,
) -> list[Step]:
    """Batch normalisation as it acts after training."""
    std = np.sqrt(np.maximum(np.asarray(variance, float) + epsilon, 0))
    return elementwise(subtract=mean, divide=std, multiply=scale, add=bias)


def after_last_layer(steps: Sequence[Step]) -> list[Step]:
    """The steps that follow the last linear layer."""
    layers = [index for index, step in enumerate(steps) if step.operation == "linear"]
    return list(steps[layers[-1] + 1 :] if layers else steps)


def width_after(steps: Sequence[Step]) -> int | None:
    """How many values the steps give, if a linear layer shows it."""
    layers = [step for step in steps if step.operation == "linear"]
    return np.size(layers[-1].arrays[1]) if layers else None


@dataclass(frozen=True)
class Sequential(Network[list[tuple[np.ndarray, ...]]]):
    """Operations in turn, each with its own arrays."""

    operations: tuple[str, ...]

    def __call__(
        self, weights: list[tuple[np.ndarray, ...]], x: Array, memory: Array, key: Array
    ) -> tuple[Array, Array]:
        for operation, arrays in zip(self.operations, weights, strict=True):
            x = _OPERATIONS[operation](x, *arrays)
        return x, memory

    def describe(self, weights: list[tuple[np.ndarray, ...]]) -> str:
        return ", ".join(
            "linear {}-{}".format(*arrays[0].shape) if operation == "linear" else operation
            for operation, arrays in zip(self.operations, weights, strict=True)
        )


def sequential(kind: str, steps: Sequence[Step], **extras: Unpack[Extras]) -> Policy:
    """The policy of these steps. A plain MLP gives the same one as from any other format."""
    steps = [step for step in steps if step.operation != "identity"]
    if strange := [step.operation for step in steps if step.operation not in _OPERATIONS]:
        raise InputError(unknown("activation", strange[0], ACTIVATIONS))
    linear = [step.arrays for step in steps if step.operation == "linear"]
    layers = check_chain([Dense(*map(np.asarray, arrays)) for arrays in linear])
    operations = [step.operation for step in steps]
    activation = operations[1] if len(layers) > 1 else "identity"
    plain = ["linear", activation] * (len(layers) - 1) + ["linear"]
    if activation in ACTIVATIONS and operations in (plain, [*plain, "tanh"]):
        return perceptron(kind, layers, activation, operations != plain, **extras)
    return Policy(
        kind,
        Sequential(tuple(operations)),
        _weights(steps, layers),
        input_size=len(layers[0].kernel),
        output_size=len(layers[-1].bias),
        **extras,
    )


def _weights(steps: Sequence[Step], layers: list[Dense]) -> list[tuple[np.ndarray, ...]]:
    """Each step's arrays in float32, once they are seen to fit the vector that reaches it."""
    remaining = iter(layers)
    width = len(layers[0].kernel)
    computed = 0
    weights: list[tuple[np.ndarray, ...]] = []
    for step in steps:
        if step.operation == "linear":
            layer = next(remaining)
            width = len(layer.bias)
            weights.append(tuple(layer))
        else:
            weights.append(tuple(_operand(step.operation, array, width) for array in step.arrays))
        computed += width
        check_network_size(len(weights), computed)
    return weights


def _operand(operation: str, array: ArrayLike, width: int) -> np.ndarray:
    shape = np.shape(array)
    if np.size(array) != 1 and not (np.size(array) == width == shape[-1]):
        raise InputError(
            f"its step {operation!r} has the shape {shape}, but acts on {width} values. "
            "Export the actor to ONNX"
        )
    with np.errstate(over="ignore"):
        values = np.asarray(array, np.float32).ravel()
    if operation in ("at_least", "at_most"):  # an infinite bound is no sign of divergence
        return np.clip(values, np.finfo(np.float32).min, np.finfo(np.float32).max)
    return values
