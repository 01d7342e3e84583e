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
    function: object, params: object, input_size: int, kind: str = _FUNCTION
) -> Policy:
    """From `function(params, observation)`, a module with `apply`, or `function(observation)`."""
    call = cast(Callable[..., Array], getattr(function, "apply", function))

    def apply(weights: object, observation: Array) -> Array:
        return jnp.asarray(call(observation) if weights is None else call(weights, observation))

    # Lowered anew at each call, since a function may close over weights that have changed.
    try:
        traced = jax.jit(apply).trace(params, jax.ShapeDtypeStruct((input_size,), jnp.float32))
        batched = _lower_batched(apply, params, input_size)
    except Exception as error:
        signature = "policy(observation)" if params is None else "policy(params, observation)"
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise InputError(
            f"JAX cannot trace {signature} on one observation of size {input_size} "
            f"into one array: {cause}. For Python code, use rbench_jax.host_policy"
        ) from error
    if any(isinstance(constant, jax.Ref) for constant in traced.jaxpr.consts):
        raise InputError("the policy closes over a mutable array. Pass its value in params")
    with embedding_constants():
        lowered = traced.lower()
    shape = lowered.out_info.shape
    if len(shape) != 1:
        raise InputError(
            f"the policy returns shape {shape} for one observation. "
            "It should return one action vector"
        )
    gradient = _lower_gradient(apply, params, input_size)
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
    )
    return Policy(kind, network, params, input_size=input_size, output_size=shape[0])


def function_policy_on(spec: Spec, function: object, params: object) -> Policy:
    """It gets an image in its shape. For discrete actions it gives the choice, or logits."""
    actions = spec.action_space
    shape = spec.input_shape
    if len(shape) == 1 and isinstance(actions, Box):
        return function_policy(function, params, shape[0])
    call = cast(Callable[..., Array], getattr(function, "apply", function))

    def on_flat(*arguments: Array) -> Array:
        *weights, observation = arguments
        output = jnp.ravel(jnp.asarray(call(*weights, observation.reshape(shape))))
        if isinstance(actions, Box) or len(output) > 1:
            return output
        is_chosen = output == actions.start + jnp.arange(actions.choices)
        return jnp.where(is_chosen.any(), is_chosen, jnp.nan)

    policy = function_policy(on_flat, params, math.prod(shape))
    return replace(policy, input_shape=shape, discrete=not isinstance(actions, Box))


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
