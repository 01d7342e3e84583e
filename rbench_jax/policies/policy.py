"""What every importer yields: a pure map from raw observation to action, normaliser included."""

import itertools
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from rbench_jax.errors import InputError, unknown
from rbench_jax.files.digest import digest
from rbench_jax.files.names import family
from rbench_jax.policies.budget import check_network_size
from rbench_jax.policies.frames import Stack
from rbench_jax.policies.networks import ACTIVATIONS, Dense, Network, Perceptron
from rbench_jax.spec import CONTINUOUS_ACTIONS, VECTOR_OBSERVATIONS, Box, Discrete, Spec

_SIZE_HINTS = {
    "Ant": (
        "Ant observes 111 numbers in v2 and v3, 27 in v4, 105 in v5, and 112 with a time feature. "
        "Name the version, as in --task Ant-v3"
    ),
    "Humanoid": (
        "Humanoid observes 376 numbers before v5 and 348 in v5. "
        "Name the version, as in --task Humanoid-v4"
    ),
}
# Gymnasium's action boxes are ±1, but for Humanoid's, Pusher's and InvertedPendulum's.
_LIMIT_BY_ACTIONS = {17: 0.4, 7: 2.0}
_LIMIT_BY_SIZES = {(4, 1): 3.0}

HOST = "Python function"

#: One number for all entries, or one for each.
Numbers = float | np.ndarray


class Normalizer(NamedTuple):
    """clip((observation - mean) / std, ±clip)."""

    mean: Numbers
    std: Numbers
    clip: Numbers = np.inf
    source: str = "stored in the checkpoint"

    @property
    def numbers(self) -> tuple[Numbers, Numbers, Numbers]:
        """The mean, std and clip."""
        return self.mean, self.std, self.clip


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

    env_kwargs: dict[str, object] | None = None
    time_limit: int | None = None
    #: The entries of a dict observation, in the order that the network takes them.
    observation_keys: tuple[str, ...] = ()
    #: Of the images that it takes, channels first.
    image_shape: tuple[int, ...] | None = None
    #: Whether a config names RescaleAction.
    rescaled: bool = False
    source: Path | None = None


class Weights(NamedTuple):
    """A policy as data. Changing any of it needs no new program."""

    network: Any
    mean: np.ndarray
    std: np.ndarray
    clip: np.ndarray
    scale: np.ndarray
    offset: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def normalized(self, features: Array) -> Array:
        """clip((features - mean) / std, ±clip)."""
        return jnp.clip((features - self.mean) / self.std, -self.clip, self.clip)


@dataclass(frozen=True)
class Architecture:
    """A policy's structure, which a compiled program depends on."""

    network: Network
    time_feature: bool
    #: Scoring runs a network in float32, as it was trained. Checking a gradient needs more.
    dtype: DTypeLike = np.float32
    discrete: bool = False
    stack: Stack = field(default_factory=Stack)
    #: Of the stack's memory and then the network's. It is all zeros when an episode begins.
    memory_size: int = 0

    def actor(
        self, weights: Weights, observation: Array, memory: Array, time_left: Array, key: Array
    ) -> tuple[Array, Array]:
        """The action before any clip to the action box, and the new memory."""
        frame = jnp.append(observation, time_left) if self.time_feature else observation
        earlier, state = jnp.split(memory, [self.stack.memory_size(len(frame))])
        # The normaliser's size shows whether it saw single frames or whole stacks.
        if len(weights.mean) == len(frame):
            features, earlier = self.stack.push(weights.normalized(frame), earlier)
        else:
            stacked, earlier = self.stack.push(frame, earlier)
            features = weights.normalized(stacked)
        with jax.default_matmul_precision("highest"):  # the TF32 of recent GPUs breaks policies
            output, state = self.network(weights.network, features.astype(self.dtype), state, key)
        # A head of twice the action size has the mean first.
        action = output[: len(weights.low)] * weights.scale + weights.offset
        return action, jnp.concatenate([earlier, state])

    def bounded(self, weights: Weights, action: Array) -> Array:
        """Clip an action to the box, or choose by the largest logit. NaN stays NaN."""
        if self.discrete:
            choice = weights.low[:1] + jnp.argmax(action)
            return jnp.where(jnp.isfinite(action.max()), choice, jnp.nan)
        # An infinite action must not pass for a bound.
        return jnp.where(jnp.isfinite(action), jnp.clip(action, weights.low, weights.high), jnp.nan)


@dataclass(frozen=True, eq=False)
class Policy:
    """A frozen policy, with what its files say of how it was trained."""

    format: str
    network: Network
    parameters: Any
    input_size: int
    output_size: int
    normalizer: Normalizer | None = None
    #: A factor on the output, or "box" to map ±1 onto the task's action box.
    scale: Numbers | Literal["box"] = 1.0
    offset: Numbers = 0.0
    clipped: bool = True
    #: Whether the last input of each frame is 1 - t/T.
    time_feature: bool = False
    #: An importer gives the padding that its library would use, in case frames are stacked.
    stack: Stack = field(default_factory=Stack)
    #: For a policy of images, the shape of one frame.
    input_shape: tuple[int, ...] | None = None
    #: Whether its outputs are the logits of discrete actions.
    discrete: bool = False
    #: The box that it acted in during training. That is mapped onto the nominal task's, once known.
    trained_box: Box | None = None
    task_box: Box | None = None
    evidence: Evidence = field(default_factory=Evidence)
    setup: Setup = field(default_factory=Setup)
    #: The task that the file says it is for, and the one that its path suggests.
    env_id: str | None = None
    path_env_id: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def is_host(self) -> bool:
        """Whether it runs in Python, beside the compiled program."""
        return self.format == HOST

    @property
    def frame_size(self) -> int:
        """How many of its inputs each step gives."""
        return self.input_size // self.stack.frames

    @property
    def memory_size(self) -> int:
        """How many numbers it carries from one step to the next."""
        return self.stack.memory_size(self.frame_size) + self.network.memory_size

    @property
    def architecture(self) -> Architecture:
        """What its compiled program depends on."""
        return Architecture(
            self.network,
            self.time_feature,
            discrete=self.discrete,
            stack=self.stack if self.stack.frames > 1 else Stack(),
            memory_size=self.memory_size,
        )

    def bind(self, spec: Spec, dtype: np.dtype) -> Weights:
        """The policy's data for an environment, which is refused if the policy does not fit it."""
        if self.input_shape is None:
            spec.require([VECTOR_OBSERVATIONS], "this policy", "Check --task")
        elif self.input_shape != spec.input_shape:
            raise InputError(
                f"the policy takes the shape {self.input_shape}, but {spec.env_id} gives "
                f"{spec.input_shape}. Check --task, and 'frames' and 'gray' under the card's "
                f"'observation'. {self._stack_advice(math.prod(spec.input_shape))}".rstrip(". ")
            )
        box = self._output_box(spec)
        self.check_fit(spec.env_id, math.prod(spec.input_shape), box.size)
        return self.weights(box.low, box.high, dtype)

    def _output_box(self, spec: Spec) -> Box:
        """For discrete actions, the first and the last choice, once for each logit."""
        space = spec.action_space
        if not self.discrete:
            spec.require([CONTINUOUS_ACTIONS], "this policy", "Check --task")
            return cast(Box, space)
        if not isinstance(space, Discrete) or space.choices != self.output_size:
            raise InputError(
                f"the policy chooses one of {self.output_size} actions, "
                f"which is not what {spec.env_id} takes. Check --task"
            )
        first = np.full(space.choices, space.start)
        return Box(first, first + space.choices - 1)

    def weights(self, low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> Weights:
        """The policy's data for this action box."""
        normalizer = self.normalizer or Normalizer(0.0, 1.0)
        target = self.task_box or Box(low, high)
        scale, offset = self._scaling(target)
        inputs = max(self.frame_size, *map(np.size, normalizer.numbers))

        def per_input(values: Numbers) -> np.ndarray:
            return np.broadcast_to(values, inputs).astype(dtype)

        def per_action(values: Numbers) -> np.ndarray:
            return np.broadcast_to(values, len(low)).astype(dtype)

        return Weights(
            network=self.parameters,
            mean=per_input(normalizer.mean),
            std=per_input(normalizer.std),
            clip=per_input(normalizer.clip),
            scale=per_action(scale),
            offset=per_action(offset),
            low=per_action(target.low if self.clipped else -np.inf),
            high=per_action(target.high if self.clipped else np.inf),
        )

    def _scaling(self, target: Box) -> tuple[Numbers, Numbers]:
        """The factor and the offset that take the network's output into `target`."""
        if isinstance(self.scale, str):
            return target.radius, target.centre
        if self.trained_box is None or self.trained_box.matches(target):
            return self.scale, self.offset
        stretch = target.radius / self.trained_box.radius
        offset = stretch * (self.offset - self.trained_box.centre) + target.centre
        return stretch * self.scale, offset

    def _digested_scaling(self) -> list[Numbers | Box]:
        """A box that changes nothing on Gymnasium's task of these sizes leaves the digest alone."""
        sizes = (self.frame_size - self.time_feature, self.output_size)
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
        normalizer = self.normalizer.numbers if self.normalizer else ()
        extras = [np.asarray(part, float) for part in (*normalizer, *self._digested_scaling())]
        kind = getattr(self.network, "code_digest", None) or self.network.describe(self.parameters)
        stack = self.stack if self.stack.frames > 1 else ()
        return digest(
            [kind, self.clipped, self.time_feature, *stack],
            *map(np.asarray, jax.tree.leaves(self.parameters)),
            *extras,
        )

    def validated(self) -> Policy:
        """The policy with a flat normaliser, once all its numbers are seen to be usable."""
        _require_finite({"weights": self.parameters, "action scale": (self.scale, self.offset)})
        if self.trained_box and not (self.trained_box.radius > 0).all():
            raise InputError("its action box is empty in some entry. Export the actor to ONNX")
        if self.normalizer is None:
            return self
        return replace(self, normalizer=_validated_normalizer(self.normalizer, self))

    def check_fit(self, env_id: str, observation_size: int, action_size: int) -> None:
        """Refuse a task whose sizes are not the policy's."""
        inputs = self.frame_size - self.time_feature
        heads = (action_size,) if self.trained_box else (action_size, 2 * action_size)
        if inputs != observation_size or self.output_size not in heads:
            stacked = f" in each of {self.stack.frames} frames" if self.stack.frames > 1 else ""
            raise InputError(
                f"the policy maps {inputs} observations{stacked} to {self.output_size} actions, "
                f"but {env_id} has {observation_size} and {action_size}. "
                + self._likely_cause(env_id, observation_size, self.output_size in heads)
            )
        sizes = {np.size(self.scale), np.size(self.offset)}
        if not isinstance(self.scale, str) and not sizes <= {1, action_size}:
            raise InputError(
                f"the action scale has {np.size(self.scale)} values, "
                f"but {env_id} has {action_size} actions"
            )

    def _likely_cause(self, env_id: str, observation_size: int, fits_actions: bool) -> str:
        if self.frame_size == observation_size + 1 and not self.time_feature:
            return (
                "One extra input is often RL Zoo's time feature (pass --time-feature) "
                "or the x position (see env_kwargs)"
            )
        if fits_actions and (advice := self._stack_advice(observation_size)):
            return advice
        return _SIZE_HINTS.get(
            family(env_id), "Check --task: the policy was trained on another task or version"
        )

    def _stack_advice(self, observation_size: int) -> str:
        """The flags that would make its input a stack of these observations, if any would."""
        padding = "" if self.stack.padding else ", with --frame-padding zero or repeat"
        for extra, flag in ((self.time_feature, ""), (1, " --time-feature")):
            frames, rest = divmod(self.input_size, observation_size + extra)
            if frames > 1 and not rest:
                flags = f"--frame-stack {frames}{flag}{padding}"
                return f"If it takes its last {frames} observations, pass {flags}"
        return ""


def _require_finite(tree: dict[str, object]) -> None:
    for path, values in jax.tree_util.tree_leaves_with_path(tree):
        with np.errstate(over="ignore"):
            is_finite = isinstance(values, str) or np.isfinite(np.asarray(values, np.float32)).all()
        if not is_finite:
            place = jax.tree_util.keystr(path, simple=True, separator=" ")
            raise InputError(
                f"non-finite values (NaN or infinity) in {place}. "
                "Training diverged: use an earlier checkpoint"
            )


def _validated_normalizer(normalizer: Normalizer, policy: Policy) -> Normalizer:
    mean, std, clip = (np.asarray(values, float).ravel() for values in normalizer.numbers)
    name = f"the normaliser ({normalizer.source})"
    size = max(mean.size, std.size, clip.size)
    is_even = {mean.size, std.size, clip.size} <= {1, size}
    if not is_even or size not in (1, policy.frame_size, policy.input_size):
        remedy = "Name the right one with --normalizer"
        if is_even and policy.input_size % size == 0:
            remedy += f", or pass --frame-stack {policy.input_size // size} if it stacks frames"
        raise InputError(
            f"{name} has {max(mean.size, std.size)} features, "
            f"but the network takes {policy.input_size}. {remedy}"
        )
    is_finite = np.isfinite(mean).all() and np.isfinite(std).all()
    if not (is_finite and (std > 0).all() and (clip > 0).all()):
        raise InputError(f"{name} needs a finite mean, and a std and clip above zero")
    return Normalizer(mean, std, clip, normalizer.source)


def check_chain(layers: list[Dense]) -> list[Dense]:
    """The layers in float32, once their shapes are seen to follow on from one another."""
    if not layers:
        raise InputError("there are no layers in it")
    for number, (kernel, bias) in enumerate(layers):
        if np.ndim(kernel) != 2 or np.size(bias) != np.shape(kernel)[1] or not np.size(kernel):
            raise InputError(
                f"layer {number} has weights {np.shape(kernel)} and bias {np.shape(bias)}. "
                "Expected [in, out] and [out]"
            )
    for number, (first, second) in enumerate(itertools.pairwise(layers)):
        if first.kernel.shape[1] != second.kernel.shape[0]:
            raise InputError(
                f"layer {number} gives {first.kernel.shape[1]} values, "
                f"but the next takes {second.kernel.shape[0]}"
            )
    check_network_size(len(layers), sum(np.size(layer.bias) for layer in layers))
    with np.errstate(over="ignore"):
        return [
            Dense(np.ascontiguousarray(kernel, np.float32), np.asarray(bias, np.float32).ravel())
            for kernel, bias in layers
        ]


class Extras(TypedDict, total=False):
    """The fields of a `Policy` that an importer may set beside its network."""

    normalizer: Normalizer | None
    scale: Numbers | Literal["box"]
    offset: Numbers
    clipped: bool
    discrete: bool
    stack: Stack
    evidence: Evidence
    env_id: str | None
    notes: tuple[str, ...]


def perceptron(
    kind: str,
    layers: list[Dense],
    activation: str,
    squash: bool,
    mean_limit: float | None = None,
    **extras: Unpack[Extras],
) -> Policy:
    """An MLP policy. `kind` names the format that it came in."""
    if activation not in ACTIVATIONS:
        raise InputError(unknown("activation", activation, ACTIVATIONS))
    layers = check_chain(layers)
    network = Perceptron(activation if len(layers) > 1 else "identity", squash, mean_limit)
    return Policy(
        format=kind,
        network=network,
        parameters=layers,
        input_size=layers[0].kernel.shape[0],
        output_size=layers[-1].kernel.shape[1],
        **extras,
    )
