"""Policies that stay in Python. The compiled program calls one once for each block and step."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.callbacks import Callee, call
from rbench_jax.errors import InputError
from rbench_jax.policies.networks import Network
from rbench_jax.policies.policy import HOST, Policy, Weights
from rbench_jax.spec import Box, Discrete, Spec

if TYPE_CHECKING:
    from gymnasium import Space


@dataclass(frozen=True)
class HostPolicy:
    """What `host_policy` gives."""

    function: Callable[[Any], object]
    name: str
    batched: bool = False
    reset: Callable[[], object] | None = None
    #: The observations that it was trained on, if it says.
    space: Space | None = None
    #: And the continuous actions.
    box: Box | None = None
    #: Whether, for discrete actions, it may give a logit for each.
    gives_logits: bool = False


def host_policy(
    function: Callable[[Any], object],
    *,
    batched: bool = False,
    reset: Callable[[], object] | None = None,
) -> HostPolicy:
    """Wrap a Python function from one observation to its action, for `evaluate`.

    If `batched`, it takes a batch of observations and gives a batch of actions. A function that
    remembers earlier steps needs `reset`, which is called before each episode. Episodes are then
    played one at a time. If the function is an object with a `reset`, or such an object's method,
    that is the default.
    """
    if not callable(function) or not (reset is None or callable(reset)):
        raise InputError("host_policy takes a function, and `reset` is a function too")
    name = getattr(function, "__name__", type(function).__name__)
    return HostPolicy(function, name, batched, reset or own_reset(function))


def own_reset(function: object) -> Callable[[], object] | None:
    """An object that can be reset has a memory, which episodes must not share."""
    reset = getattr(getattr(function, "__self__", function), "reset", None)
    return reset if callable(reset) else None


class _Actor(Callee):
    """Gives the function observations as Gymnasium would, and from one thread at a time."""

    def __init__(self, policy: HostPolicy, space: Space, actions: Box | Discrete) -> None:
        super().__init__()
        self._policy = policy
        self._space = space
        self._actions = actions
        self._lock = threading.Lock()
        # The caller's setting, for a function that uses JAX. The program has its own.
        self._x64 = jax.config.values["jax_enable_x64"]

    def act(
        self, outputs: np.ndarray, flat: np.ndarray, t: np.ndarray, running: np.ndarray
    ) -> None:
        policy = self._policy
        lanes = np.flatnonzero(running)
        outputs.fill(0)
        with self._lock, jax.enable_x64(self._x64):
            if policy.reset and t[0] == 0:
                policy.reset()
            if policy.batched:
                # The whole block, since a matrix product can round differently at another size.
                filled = flat[np.where(running, np.arange(len(flat)), lanes[0])]
                outputs[:] = self._as_outputs(policy.function(self._batch(filled)), len(flat))
            else:
                # Copied, in case it gives the same array each time.
                actions = [copy(policy.function(seen)) for seen in self._each(flat[lanes])]
                outputs[lanes] = self._as_outputs(actions, len(lanes))

    def _each(self, flat: np.ndarray) -> Any:
        from gymnasium import spaces

        if isinstance(self._space, spaces.Box):
            return self._batch(flat)
        return [spaces.unflatten(self._space, row) for row in flat]

    def _batch(self, flat: np.ndarray) -> Any:
        from gymnasium import spaces
        from gymnasium.vector.utils import concatenate, create_empty_array

        space = self._space
        if isinstance(space, spaces.Box):
            return flat.astype(space.dtype, copy=False).reshape(len(flat), *space.shape)
        return concatenate(space, self._each(flat), create_empty_array(space, len(flat)))

    def _as_outputs(self, given: object, count: int) -> np.ndarray:
        """As a network would give them: the actions, or a logit for each choice."""
        actions = self._actions
        try:
            values = np.asarray(given)
        except ValueError:
            values = np.array(None)
        if values.dtype.kind not in "biuf" or values.shape[:1] != (count,):
            raise self._wrong(given, count)
        values = values.reshape(count, -1)
        is_logits = isinstance(actions, Discrete) and values.shape[1] == actions.choices
        if is_logits and self._policy.gives_logits:
            return values
        if values.shape[1] != actions.size:
            raise self._wrong(given, count)
        if isinstance(actions, Box):
            return values
        chosen = values == actions.start + np.arange(actions.choices)
        if not (chosen.any(axis=1) | np.isnan(values[:, 0])).all():
            raise self._wrong(values[~chosen.any(axis=1), 0].tolist(), count)
        return np.where(np.isnan(values), np.nan, chosen)

    def _wrong(self, given: Any, count: int) -> InputError:
        actions = self._actions
        if isinstance(actions, Box):
            wanted = f"an array of size {actions.size}"
        else:
            wanted = f"a whole number from {actions.start} to {actions.start + actions.choices - 1}"
        if self._policy.batched:
            wanted += f", for each of the {count} observations"
        else:
            given = given[0]
        shown = f"the shape {given.shape}" if getattr(given, "ndim", 0) else f"{given!s:.80}"
        return InputError(f"it gives {shown}, but an action is {wanted}", self._policy.name)


@dataclass(frozen=True)
class HostNetwork(Network[np.ndarray]):
    """Its weights are only the number of its actor, so all host policies can share a program."""

    #: Whether it remembers earlier steps, and so must play one episode at a time.
    is_sequential: bool
    actor: _Actor = field(compare=False)
    #: Python code cannot be shown to be unchanged, so this equals no other.
    code_digest: str = field(compare=False, default_factory=lambda: uuid.uuid4().hex)

    @staticmethod
    def on_lanes(weights: Weights, observations: Array, t: Array, running: Array) -> Array:
        """The output for each lane that is running."""
        like = jnp.zeros((len(t), len(weights.low)), t.dtype)
        outputs = call(_Actor.act, weights.network, like, observations, t, running)
        return outputs * weights.scale[None] + weights.offset[None]

    def describe(self, weights: np.ndarray) -> str:
        return "Python code"


def policy_of_host(policy: HostPolicy, spec: Spec, space: Space) -> Policy:
    """For an environment whose policies take observations of `space`."""
    from gymnasium.spaces import flatdim

    actions = spec.action_space
    actor = _Actor(policy, space, actions)
    if policy.space is not None and flatdim(policy.space) != flatdim(space):
        raise InputError(
            f"it takes {flatdim(policy.space)} observations, but {spec.env_id} has "
            f"{flatdim(space)}. If it was trained on a stack of frames, save it, and give the "
            "zip's path with `frame_stack`. Or else check `task`",
            policy.name,
        )
    return Policy(
        format=HOST,
        network=HostNetwork(is_sequential=policy.reset is not None, actor=actor),
        parameters=np.int32(actor.number),
        input_size=int(np.prod(spec.input_shape)),
        output_size=actions.choices if isinstance(actions, Discrete) else actions.size,
        input_shape=spec.input_shape,
        discrete=isinstance(actions, Discrete),
        trained_box=policy.box,
    )
