"""Policies given as JAX functions or Flax modules."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn, cast

import jax
import jax.numpy as jnp
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.files.digest import digest
from rbench_jax.jax_settings import embedding_constants
from rbench_jax.lowered_code import digest_codes, whole_code
from rbench_jax.policies.memory import MemoryLayout
from rbench_jax.policies.networks import Function
from rbench_jax.policies.policy import Policy
from rbench_jax.spec import Box, Spec

Apply = Callable[[object, Array], Array]

_FUNCTION = "JAX function"


@dataclass(frozen=True)
class TracedFunction(Function[object]):
    """Two are equal only if one's compiled rollout can stand in for the other's."""

    rollout_digest: str
    #: It reaches something that its lowered code does not show, so it equals no other function.
    opaque: bool


def function_policy(
    function: object, params: object, input_size: int, kind: str = _FUNCTION, memory: object = None
) -> Policy:
    """From `function(params, observation)`, a module with `apply`, or `function(observation)`.

    With an initial `memory`, it takes the memory last, and returns the next one after the action.
    """
    call = cast(Callable[..., object], getattr(function, "apply", function))
    layout = None if memory is None else MemoryLayout(memory)
    memory_size = layout.size if layout else 0
    joined_size = input_size + memory_size

    def apply(weights: object, x: Array) -> Array:
        given = () if weights is None else (weights,)
        if layout is None:
            return _action_vector(call(*given, x))
        action, after = _pair(call(*given, x[:input_size], layout.unpack(x[input_size:])))
        return jnp.concatenate([_action_vector(action), layout.pack(after)])

    # Lowered anew at each call, since a function may close over weights that have changed.
    try:
        traced = jax.jit(apply).trace(params, jax.ShapeDtypeStruct((joined_size,), jnp.float32))
        batched = _lower_batched(apply, params, joined_size)
    except InputError:
        raise
    except Exception as error:
        arguments = "observation" if params is None else "params, observation"
        signature = f"policy({arguments}, memory)" if layout else f"policy({arguments})"
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise InputError(
            f"JAX cannot trace {signature} on one observation of size {input_size}: {cause}. "
            "A function with a state needs `memory=`. For Python code, use rbench_jax.host_policy"
        ) from error
    if any(isinstance(constant, jax.Ref) for constant in traced.jaxpr.consts):
        raise InputError("the policy closes over a mutable array. Pass its value in params")
    with embedding_constants():
        lowered = traced.lower()
    gradient = _lower_gradient(apply, params, joined_size)
    codes = [whole_code(part) for part in (batched, gradient) if part]
    opaque = None in codes
    rollout_digest = digest_codes(codes)
    network = TracedFunction(
        # A file has no custom rules, and a replay holds it to the digest in its result.
        code_digest=rollout_digest if kind == _FUNCTION else digest(lowered.as_text()),
        summary=getattr(function, "__name__", type(function).__name__),
        apply=_refusing_derivatives(apply) if opaque and not gradient else apply,
        rollout_digest=rollout_digest,
        opaque=opaque,
        memory_size=memory_size,
    )
    output_size = lowered.out_info.shape[0] - memory_size
    return Policy(kind, network, params, input_size=input_size, output_size=output_size)


def function_policy_on(
    spec: Spec, function: object, params: object, memory: object = None
) -> Policy:
    """It gets an image in its shape. For discrete actions it gives the choice, or logits."""
    actions = spec.action_space
    shape = spec.input_shape
    if len(shape) == 1 and isinstance(actions, Box):
        return function_policy(function, params, shape[0], memory=memory)
    call = cast(Callable[..., Array], getattr(function, "apply", function))

    def as_output(action: object) -> Array:
        output = jnp.ravel(jnp.asarray(action))
        if isinstance(actions, Box) or len(output) > 1:
            return output
        is_chosen = output == actions.start + jnp.arange(actions.choices)
        return jnp.where(is_chosen.any(), is_chosen, jnp.nan)

    def on_flat(*arguments: Array) -> Array | tuple[Array, object]:
        if memory is None:
            *weights, observation = arguments
            return as_output(call(*weights, observation.reshape(shape)))
        *weights, observation, before = arguments
        action, after = _pair(call(*weights, observation.reshape(shape), before))
        return as_output(action), after

    policy = function_policy(on_flat, params, math.prod(shape), memory=memory)
    return replace(policy, input_shape=shape, discrete=not isinstance(actions, Box))


def _action_vector(returned: object) -> Array:
    action = jnp.asarray(returned)
    if action.ndim != 1:
        raise InputError(
            f"the policy returns shape {action.shape} for one observation. "
            "It should return one action vector"
        )
    return action


def _pair(returned: object) -> tuple[object, object]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise InputError("with `memory`, the policy should return (action, memory)")
    return returned[0], returned[1]


def _lower_batched(apply: Apply, params: object, input_size: int) -> jax.stages.Lowered:
    """As a rollout calls it. Unused weights stay, so that the code shows which are used."""
    observations = jax.ShapeDtypeStruct((2, input_size), jnp.float32)
    with jax.default_matmul_precision("highest"), embedding_constants():
        return jax.jit(jax.vmap(apply, (None, 0)), keep_unused=True).lower(params, observations)


def _lower_gradient(apply: Apply, params: object, input_size: int) -> jax.stages.Lowered | None:
    """What the adversarial shift follows. Only this shows custom rules and `stop_gradient`."""

    def gradient(weights: object, observation: Array) -> Array:
        return jax.grad(lambda seen: jnp.sum(apply(weights, seen) ** 2))(observation)

    try:
        return _lower_batched(gradient, params, input_size)
    except Exception:  # whatever it raises, it can still be scored without derivatives
        return None


def _refusing_derivatives(apply: Apply) -> Apply:
    def refuse(*_: object) -> NoReturn:
        raise InputError(
            "the policy calls back into Python, so it has no gradient. Write it in JAX, "
            "or leave out adversarial observation shifts and the probes that follow gradients"
        )

    guarded = jax.custom_jvp(apply)
    guarded.defjvp(refuse)
    return guarded
