"""Policies given as JAX functions or Flax modules."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.files.digest import digest
from rbench_jax.policies.networks import Function
from rbench_jax.policies.policy import Policy


def function_policy(function: Any, params: Any, input_size: int, kind: str = "JAX function") -> Policy:
    """`function(params, observation)`, a module with `apply`, or without params `function(observation)`."""
    call: Callable[..., Array] = getattr(function, "apply", function)

    def apply(weights: Any, observation: Array) -> Array:
        return jnp.asarray(call(observation) if weights is None else call(weights, observation))

    # Lowered anew at each call, since a function may close over weights that have changed.
    try:
        lowered = jax.jit(apply).lower(params, jax.ShapeDtypeStruct((input_size,), jnp.float32))
    except Exception as error:
        signature = "policy(observation)" if params is None else "policy(params, observation)"
        problem = f"JAX cannot trace {signature} on one observation of size {input_size} into one array"
        raise InputError(f"{problem}: {str(error).splitlines()[0] if str(error) else type(error).__name__}") from error
    shape = lowered.out_info.shape
    if len(shape) != 1:
        raise InputError(f"the policy returns shape {shape} for one observation. It should return one action vector")
    summary = getattr(function, "__name__", type(function).__name__)
    return Policy(kind, Function(digest(lowered.as_text()), summary, apply), params, input_size, shape[0])
