"""What every importer yields: a pure map from raw observation to action, with its normaliser inside."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError, unknown
from rbench_jax.files.digest import digest
from rbench_jax.files.names import family
from rbench_jax.policies.budget import check_network_size
from rbench_jax.policies.networks import ACTIVATIONS, Dense, Network, Perceptron

_SIZE_HINTS = {
    "Ant": "Ant observes 27, 105, 111 or 112 numbers, by version and by `include_cfrc_ext_in_observation`",
    "Humanoid": "Humanoid observes 376 numbers before v5 and 348 in v5",
}
# Gymnasium's action boxes are ±1, but for Humanoid's, Pusher's and InvertedPendulum's.
_LIMIT_BY_ACTIONS = {17: 0.4, 7: 2.0}
_LIMIT_BY_SIZES = {(4, 1): 3.0}


class Normalizer(NamedTuple):
    """clip((observation - mean) / std, ±clip)."""

    mean: Any
    std: Any
    clip: Any = np.inf
    source: str = "stored in the checkpoint"


class Box(NamedTuple):
    """The bounds of each action."""

    low: np.ndarray
    high: np.ndarray

    @property
    def centre(self) -> np.ndarray:
        return (self.high + self.low) / 2

    @property
    def radius(self) -> np.ndarray:
        return (self.high - self.low) / 2

    def matches(self, other: "Box") -> bool:
        """Whether the two are equal, up to the digits that a zip prints."""
        return self.low.shape == other.low.shape and np.allclose(self, other, rtol=1e-6, atol=1e-7)

    def __str__(self) -> str:
        return f"[{self.low.min():g}, {self.high.max():g}]"


class Evidence(NamedTuple):
    """What is known of a normaliser that the checkpoint lacks. The texts go into messages."""

    #: Why there must be one, why there is none, and why there is probably none.
    due: str | None = None
    absent: str | None = None
    doubt: str | None = None
    #: Why the network may normalise by itself.
    built_in: str | None = None
    #: Whether the format always stores it, so that no config can say otherwise.
    settled: bool = False
    #: Whether this is a Stable-Baselines3 zip, then its last input and its steps of training.
    in_zip: bool = False
    last_observation: np.ndarray | None = None
    steps: int | None = None


class Setup(NamedTuple):
    """How the task was set up for training, as far as the policy's files record it."""

    env_kwargs: dict[str, Any] | None = None
    time_limit: int | None = None
    #: The entries of a dict observation, in the order that the network takes them.
    observation_keys: tuple[str, ...] = ()
    #: Whether a config names RescaleAction.
    rescaled: bool = False
    source: Path | None = None


class Weights(NamedTuple):
    """A policy as data. Changing any of it needs no new program."""

    network: Any
    mean: Any
    std: Any
    clip: Any
    scale: Any
    offset: Any
    low: Any
    high: Any


@dataclass(frozen=True)
class Architecture:
    network: Network
    time_feature: bool
    #: Scoring runs a network in float32, as it was trained. Checking a gradient needs more.
    dtype: Any = np.float32

    def actor(
        self, weights: Weights, observation: Array, memory: Array, time_left: Array, key: Array
    ) -> tuple[Array, Array]:
        """The action before any clip to the action box, and the new memory."""
        features = jnp.append(observation, time_left) if self.time_feature else observation
        features = jnp.clip((features - weights.mean) / weights.std, -weights.clip, weights.clip)
        with jax.default_matmul_precision("highest"):  # the TF32 of recent GPUs breaks policies
            output, memory = self.network(weights.network, features.astype(self.dtype), memory, key)
        # A head of twice the action size has the mean first.
        return output[: len(weights.low)] * weights.scale + weights.offset, memory

    @staticmethod
    def bounded(weights: Weights, action: Array) -> Array:
        return jnp.where(jnp.isfinite(action), jnp.clip(action, weights.low, weights.high), jnp.nan)


@dataclass(frozen=True, eq=False)
class Policy:
    format: str
    network: Network
    parameters: Any
    input_size: int
    output_size: int
    normalizer: Normalizer | None = None
    #: A factor on the output, or "box" to map ±1 onto the task's action box.
    scale: Any | Literal["box"] = 1.0
    offset: Any = 0.0
    clipped: bool = True
    #: Whether the last input is 1 - t/T.
    time_feature: bool = False
    #: The box that it acted in during training. That is mapped onto the nominal task's, once known.
    trained_box: Box | None = None
    task_box: Box | None = None
    evidence: Evidence = field(default_factory=Evidence)
    setup: Setup = field(default_factory=Setup)
    #: The task that the file says it is for, and the one that its path suggests.
    env_id: str | None = None
    path_env_id: str | None = None
    notes: tuple[str, ...] = field(default=())

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.network, self.time_feature)

    def weights(self, low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> Weights:
        """The policy's data for this action box."""
        mean, std, clip, _ = self.normalizer or Normalizer(0.0, 1.0)
        target = self.task_box or Box(low, high)
        scale, offset = self._scaling(target)
        box = target if self.clipped else (-np.inf, np.inf)
        inputs = (
            np.broadcast_to(values, self.input_size).astype(dtype) for values in (mean, std, clip)
        )
        outputs = (
            np.broadcast_to(values, len(low)).astype(dtype) for values in (scale, offset, *box)
        )
        return Weights(self.parameters, *inputs, *outputs)

    def _scaling(self, target: Box) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the offset that take the network's output into `target`."""
        if isinstance(self.scale, str):
            return target.radius, target.centre
        if self.trained_box is None or self.trained_box.matches(target):
            return self.scale, self.offset
        stretch = target.radius / self.trained_box.radius
        return stretch * self.scale, stretch * (
            self.offset - self.trained_box.centre
        ) + target.centre

    def _digested_scaling(self) -> list[Any]:
        """A box that changes nothing on Gymnasium's task of these sizes leaves the digest alone."""
        sizes = (self.input_size - self.time_feature, self.output_size)
        limit = _LIMIT_BY_SIZES.get(sizes, _LIMIT_BY_ACTIONS.get(self.output_size, 1.0))
        if isinstance(self.scale, str):
            # Stored results hold a graph's digest with a scale of 1, and any other's with 0.
            return [1.0 if self.format == "ONNX" and limit == 1 else 0.0, self.offset]
        high = np.full(self.output_size, limit)
        if self.trained_box is None or self.trained_box.matches(Box(-high, high)):
            return [self.scale, self.offset]
        return [self.scale, self.offset, self.trained_box]

    @cached_property
    def digest(self) -> str:
        """Covers all that decides the actions, and nothing of where the file lies."""
        extras = [
            np.asarray(x, float) for x in (*(self.normalizer or ())[:3], *self._digested_scaling())
        ]
        kind = getattr(self.network, "code_digest", None) or self.network.describe(self.parameters)
        return digest(
            [kind, self.clipped, self.time_feature],
            *map(np.asarray, jax.tree.leaves(self.parameters)),
            *extras,
        )

    def validated(self) -> "Policy":
        with np.errstate(over="ignore"):
            named = jax.tree_util.tree_leaves_with_path(
                {"weights": self.parameters, "action scale": (self.scale, self.offset)}
            )
            for path, values in named:
                if (
                    not isinstance(values, str)
                    and not np.isfinite(np.asarray(values, np.float32)).all()
                ):
                    place = jax.tree_util.keystr(path, simple=True, separator=" ")
                    raise InputError(
                        f"non-finite values (NaN or infinity) in {place}. Training diverged: use an earlier checkpoint"
                    )
        if self.trained_box and not (self.trained_box.radius > 0).all():
            raise InputError("its action box is empty in some entry. Export the actor to ONNX")
        if self.normalizer is None:
            return self
        mean, std, clip = (np.asarray(values, float).ravel() for values in self.normalizer[:3])
        if {mean.size, std.size} - {1, self.input_size} or clip.size not in (1, self.input_size):
            raise InputError(
                f"the normaliser ({self.normalizer.source}) has {max(mean.size, std.size)} features, "
                "but the network takes "
                f"{self.input_size}. Name the right one with --normalizer"
            )
        if not (
            np.isfinite(mean).all()
            and np.isfinite(std).all()
            and (std > 0).all()
            and (clip > 0).all()
        ):
            raise InputError(
                f"the normaliser ({self.normalizer.source}) needs a finite mean, and a std and clip above zero"
            )
        return replace(self, normalizer=Normalizer(mean, std, clip, self.normalizer.source))

    def check_fit(self, env_id: str, observation_size: int, action_size: int) -> None:
        inputs = self.input_size - self.time_feature
        heads = (action_size,) if self.trained_box else (action_size, 2 * action_size)
        if inputs != observation_size or self.output_size not in heads:
            hint = _SIZE_HINTS.get(
                family(env_id), "Check --task: the policy was trained on another task or version"
            )
            if inputs == observation_size + 1 and not self.time_feature:
                hint = (
                    "One extra input is often RL Zoo's time feature (pass --time-feature) or the x position (see "
                    "env_kwargs)"
                )
            raise InputError(
                f"the policy maps {inputs} observations to {self.output_size} actions, "
                f"but {env_id} has {observation_size} and {action_size}. {hint}"
            )
        if not isinstance(self.scale, str) and {np.size(self.scale), np.size(self.offset)} - {
            1,
            action_size,
        }:
            raise InputError(
                f"the action scale has {np.size(self.scale)} values, but {env_id} has {action_size} actions"
            )


def check_chain(layers: list[Dense]) -> list[Dense]:
    """The layers in float32, once their shapes are seen to follow on from one another."""
    if not layers:
        raise InputError("there are no layers in it")
    for number, (kernel, bias) in enumerate(layers):
        if np.ndim(kernel) != 2 or np.size(bias) != np.shape(kernel)[1] or not np.size(kernel):
            raise InputError(
                f"layer {number} has weights {np.shape(kernel)} and bias {np.shape(bias)}. Expected [in, out] and [out]"
            )
    for number, (first, second) in enumerate(itertools.pairwise(layers)):
        if first.kernel.shape[1] != second.kernel.shape[0]:
            raise InputError(
                f"layer {number} gives {first.kernel.shape[1]} values, but the next takes {second.kernel.shape[0]}"
            )
    check_network_size(len(layers), sum(np.size(layer.bias) for layer in layers))
    with np.errstate(over="ignore"):
        return [
            Dense(np.ascontiguousarray(kernel, np.float32), np.asarray(bias, np.float32).ravel())
            for kernel, bias in layers
        ]


def perceptron(
    kind: str,
    layers: list[Dense],
    activation: str,
    squash: bool,
    mean_limit: float | None = None,
    **rest: Any,
) -> Policy:
    if activation not in ACTIVATIONS:
        raise InputError(unknown("activation", activation, ACTIVATIONS))
    layers = check_chain(layers)
    network = Perceptron(activation if len(layers) > 1 else "identity", squash, mean_limit)
    return Policy(
        kind, network, layers, layers[0].kernel.shape[0], layers[-1].kernel.shape[1], **rest
    )
