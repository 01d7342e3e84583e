"""Network architectures: hashable, and pure functions of their weights and one observation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: jnp.where(x <= 0, 0, x),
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


class Dense(NamedTuple):
    kernel: Any  # [in, out]
    bias: Any


def dense(layer: Dense, x: Array) -> Array:
    product = x @ layer.kernel
    return product + jnp.broadcast_to(layer.bias, product.shape)


def mlp(layers: list[Dense], x: Array, activation: str) -> Array:
    for layer in layers[:-1]:
        x = ACTIVATIONS[activation](dense(layer, x))
    return dense(layers[-1], x)


@dataclass(frozen=True)
class Network:
    """Maps (weights, input, memory, random key) to (output, memory)."""

    memory_size: int = field(default=0, kw_only=True)

    def __call__(self, weights: Any, x: Array, memory: Array, key: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def describe(self, weights: Any) -> str:
        raise NotImplementedError


def _widths(layers: list[Dense]) -> str:
    return "-".join(
        str(width)
        for width in [layers[0].kernel.shape[0], *(layer.kernel.shape[1] for layer in layers)]
    )


@dataclass(frozen=True)
class Perceptron(Network):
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
        return f"{_widths(weights)}, {hidden}{limit}, {'tanh' if self.squash else 'nothing'} on the output"


@dataclass(frozen=True)
class Lstm(Network):
    """A linear embedding, one LSTM cell and a linear head."""

    def __call__(
        self, weights: list[Dense], x: Array, memory: Array, key: Array
    ) -> tuple[Array, Array]:
        (embedding, from_input, from_hidden, head), (hidden, cell) = weights, jnp.split(memory, 2)
        write, keep, candidate, show = jnp.split(
            dense(from_input, dense(embedding, x)) + dense(from_hidden, hidden), 4
        )
        cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
        return dense(head, hidden), jnp.concatenate([hidden, cell])

    def describe(self, weights: list[Dense]) -> str:
        return f"embedding {_widths(weights[:1])}, LSTM of {self.memory_size // 2}, head {_widths(weights[-1:])}"


@dataclass(frozen=True)
class BestOfSamples(Network):
    """Decode sampled latents into actions, perturb them, and take the one that the critic rates highest."""

    samples: int = 100

    def __call__(
        self, weights: dict[str, Any], x: Array, memory: Array, key: Array
    ) -> tuple[Array, Array]:
        latent_size = weights["decoder"][0].kernel.shape[0] - len(x)
        return self.choose(
            weights, x, jax.random.normal(key, (self.samples, latent_size), x.dtype)
        ), memory

    @staticmethod
    def choose(weights: dict[str, Any], x: Array, latents: Array) -> Array:
        def given_state(name: str, rows: Array) -> Array:
            return mlp(weights[name], jnp.hstack([jnp.tile(x, (len(rows), 1)), rows]), "relu")

        limit = weights["max_action"]
        decoded = limit * jnp.tanh(given_state("decoder", jnp.clip(latents, -0.5, 0.5)))
        actions = jnp.clip(
            decoded + weights["phi"] * limit * jnp.tanh(given_state("actor", decoded)),
            -limit,
            limit,
        )
        return actions[jnp.argmax(given_state("critic", actions)[:, 0])]

    def describe(self, weights: dict[str, Any]) -> str:
        parts = ", ".join(
            f"{name} {_widths(weights[name])}" for name in ("decoder", "actor", "critic")
        )
        return f"best of {self.samples} sampled actions; {parts}; relu between layers"


@dataclass(frozen=True)
class Function(Network):
    """Any JAX function. Two are equal if they lower to the same code, constants included."""

    code_digest: str
    summary: str = field(compare=False)
    apply: Callable[[Any, Array], Array] = field(compare=False)

    def __call__(self, weights: Any, x: Array, memory: Array, key: Array) -> tuple[Array, Array]:
        return self.apply(weights, x), memory

    def describe(self, weights: Any) -> str:
        return self.summary
