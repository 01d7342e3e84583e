"""Network architectures: hashable, and pure functions of their weights and one observation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "elu": jax.nn.elu,
    "selu": jax.nn.selu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
    "mish": jax.nn.mish,
    "leaky_relu": jax.nn.leaky_relu,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "identity": lambda x: x,
}


def is_one_of(activation: str, names: Iterable[str]) -> bool:
    """By the function that each names, since some have two names."""
    return ACTIVATIONS.get(activation.lower()) in map(ACTIVATIONS.get, names)


class Dense(NamedTuple):
    """A linear layer."""

    kernel: np.ndarray  # [in, out]
    bias: np.ndarray


def dense(layer: Dense, x: Array) -> Array:
    """x @ kernel + bias."""
    product = x @ layer.kernel
    return product + jnp.broadcast_to(layer.bias, product.shape)


def mlp(layers: list[Dense], x: Array, activation: str) -> Array:
    """The layers in turn, with the activation after each but the last."""
    for layer in layers[:-1]:
        x = ACTIVATIONS[activation](dense(layer, x))
    return dense(layers[-1], x)


@dataclass(frozen=True)
class Network[Parameters]:
    """Maps (weights, input, memory, random key) to (output, memory)."""

    memory_size: int = field(default=0, kw_only=True)

    def __call__(
        self, weights: Parameters, x: Array, memory: Array, key: Array
    ) -> tuple[Array, Array]:
        raise NotImplementedError

    def describe(self, weights: Parameters) -> str:
        """The architecture in words. They go into the policy's digest, so they must not change."""
        raise NotImplementedError


def _widths(layers: list[Dense]) -> str:
    widths = [layers[0].kernel.shape[0], *(layer.kernel.shape[1] for layer in layers)]
    return "-".join(map(str, widths))


@dataclass(frozen=True)
class Perceptron(Network[list[Dense]]):
    """An MLP, with a tanh on its output if `squash`."""

    activation: str
    squash: bool
    #: State-dependent exploration clips the mean before the tanh.
    mean_limit: float | None = None

    def __call__(
        self, weights: list[Dense], x: Array, memory: Array, key: Array
    ) -> tuple[Array, Array]:
        mean = mlp(weights, x, self.activation)
        if self.mean_limit:
            mean = jnp.clip(mean, -self.mean_limit, self.mean_limit)
        return jnp.tanh(mean) if self.squash else mean, memory

    def describe(self, weights: list[Dense]) -> str:
        hidden = f"{self.activation} between layers" if len(weights) > 1 else "linear"
        limit = f", mean clipped to ±{self.mean_limit:g}" if self.mean_limit else ""
        output = "tanh" if self.squash else "nothing"
        return f"{_widths(weights)}, {hidden}{limit}, {output} on the output"


class ImageWeights(TypedDict):
    """The layers of `Convolutional`."""

    #: Each convolution's kernel, as [out, in, height, width], and its bias.
    filters: list[tuple[np.ndarray, ...]]
    features: Dense
    head: list[Dense] | LstmWeights


@dataclass(frozen=True)
class Convolutional(Network[ImageWeights]):
    """Unpadded convolutions and a linear layer, each with a ReLU, and then an MLP or an LSTM."""

    #: Of the image, channels first.
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    divisor: float
    head: Network

    def __call__(
        self, weights: ImageWeights, x: Array, memory: Array, key: Array
    ) -> tuple[Array, Array]:
        return self.head(weights["head"], self.features(weights, x), memory, key)

    def features(self, weights: ImageWeights, x: Array) -> Array:
        """What the head takes, from a flattened image."""
        relu = ACTIVATIONS["relu"]
        maps = x.reshape(1, *self.shape) / self.divisor
        for (kernel, bias), stride in zip(weights["filters"], self.strides, strict=True):
            filtered = lax.conv(maps, jnp.asarray(kernel, x.dtype), (stride, stride), "VALID")
            maps = relu(filtered + bias[None, :, None, None])
        return relu(dense(weights["features"], maps.ravel()))

    def describe(self, weights: ImageWeights) -> str:
        filters = "-".join(str(len(bias)) for _, bias in weights["filters"])
        head = self.head.describe(weights["head"])
        return f"pixels / {self.divisor:g}, CNN of {filters} filters; then {head}"


class LstmWeights(NamedTuple):
    """The layers of `Lstm`."""

    #: One linear layer, or none.
    embedding: list[Dense]
    #: Each layer's weights on its input and on its hidden state, with the gates as i, f, g, o.
    cells: list[tuple[Dense, Dense]]
    head: list[Dense]


def lstm_cell(gates: Array, cell: Array) -> tuple[Array, Array]:
    """The next hidden state and cell, from the gates i, f, g and o before their activations."""
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)
    cell = jax.nn.sigmoid(forget_gate) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
    return jax.nn.sigmoid(output_gate) * jnp.tanh(cell), cell


@dataclass(frozen=True)
class Lstm(Network[LstmWeights]):
    """Perhaps a linear embedding, then LSTM layers of one width, and an MLP."""

    head: Perceptron

    def __call__(
        self, weights: LstmWeights, x: Array, memory: Array, key: Array
    ) -> tuple[Array, Array]:
        for layer in weights.embedding:
            x = dense(layer, x)
        states = memory.reshape(len(weights.cells), 2, -1)
        after = []
        for (from_input, from_hidden), (hidden, cell) in zip(weights.cells, states, strict=True):
            x, cell = lstm_cell(dense(from_input, x) + dense(from_hidden, hidden), cell)
            after += [x, cell]
        return self.head(weights.head, x, jnp.concatenate(after), key)

    def describe(self, weights: LstmWeights) -> str:
        cells = "-".join(str(len(from_hidden.kernel)) for _, from_hidden in weights.cells)
        if weights.embedding:
            embedding = _widths(weights.embedding)
            return f"embedding {embedding}, LSTM of {cells}, head {_widths(weights.head)}"
        return f"LSTM of {cells}; then {self.head.describe(weights.head)}"


class SamplerWeights(TypedDict):
    """The networks of `BestOfSamples`, its action bound, and the share of it that may be added."""

    decoder: list[Dense]
    actor: list[Dense]
    critic: list[Dense]
    max_action: np.ndarray
    phi: np.ndarray


@dataclass(frozen=True)
class BestOfSamples(Network[SamplerWeights]):
    """Decode sampled latents into actions, perturb them, and take the critic's favourite."""

    samples: int = 100

    def __call__(
        self, weights: SamplerWeights, x: Array, memory: Array, key: Array
    ) -> tuple[Array, Array]:
        latent_size = weights["decoder"][0].kernel.shape[0] - len(x)
        latents = jax.random.normal(key, (self.samples, latent_size), x.dtype)
        return self.choose(weights, x, latents), memory

    @staticmethod
    def choose(weights: SamplerWeights, x: Array, latents: Array) -> Array:
        """The best of the actions that these latents decode to."""

        def given_state(layers: list[Dense], rows: Array) -> Array:
            return mlp(layers, jnp.hstack([jnp.tile(x, (len(rows), 1)), rows]), "relu")

        limit = weights["max_action"]
        decoded = limit * jnp.tanh(given_state(weights["decoder"], jnp.clip(latents, -0.5, 0.5)))
        perturbation = weights["phi"] * limit * jnp.tanh(given_state(weights["actor"], decoded))
        actions = jnp.clip(decoded + perturbation, -limit, limit)
        values = given_state(weights["critic"], actions)[:, 0]
        return actions[jnp.argmax(values)]

    def describe(self, weights: SamplerWeights) -> str:
        return (
            f"best of {self.samples} sampled actions; decoder {_widths(weights['decoder'])}, "
            f"actor {_widths(weights['actor'])}, critic {_widths(weights['critic'])}; "
            "relu between layers"
        )


@dataclass(frozen=True)
class Function[Parameters](Network[Parameters]):
    """Any JAX function. Two are equal if they lower to the same code, constants included.

    With a memory, `apply` maps the input and the memory, joined, to the output and the next one.
    """

    code_digest: str
    summary: str = field(compare=False)
    apply: Callable[[Parameters, Array], Array] = field(compare=False)

    def __call__(
        self, weights: Parameters, x: Array, memory: Array, key: Array
    ) -> tuple[Array, Array]:
        if not self.memory_size:
            return self.apply(weights, x), memory
        joined = self.apply(weights, jnp.concatenate([x, memory]))
        return joined[: -self.memory_size], joined[-self.memory_size :].astype(memory.dtype)

    def describe(self, weights: Parameters) -> str:
        return self.summary
