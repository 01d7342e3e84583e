"""The policies that observe nothing: `zero` and `random`."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.errors import InputError
from rbench_jax.policies.networks import Network
from rbench_jax.policies.policy import Policy
from rbench_jax.spec import Box, Spec

BASELINE = "baseline"


@dataclass(frozen=True)
class _Blind(Network[tuple[()]]):
    """Zeros, or else uniform numbers in ±1."""

    outputs: int
    is_random: bool

    def __call__(
        self, weights: tuple[()], x: Array, memory: Array, key: Array
    ) -> tuple[Array, Array]:
        if self.is_random:
            return jax.random.uniform(key, (self.outputs,), x.dtype, -1, 1), memory
        return jnp.zeros(self.outputs, x.dtype), memory

    def describe(self, weights: tuple[()]) -> str:
        return "uniformly random actions" if self.is_random else "zero actions"


def is_baseline(source: object) -> bool:
    """Whether this names a baseline. A file or a folder of that name comes first."""
    is_named = isinstance(source, str | Path) and str(source) in ("zero", "random")
    return is_named and not Path(str(source)).exists()


def baseline_policy(name: str, spec: Spec) -> Policy:
    """`random` draws from the episode's seed, so that every condition meets the same actions."""
    space = spec.action_space
    is_random = name == "random"
    outputs = space.size if isinstance(space, Box) else space.choices
    policy = Policy(
        BASELINE,
        _Blind(outputs, is_random),
        parameters=(),
        input_size=math.prod(spec.input_shape),
        output_size=outputs,
        input_shape=spec.input_shape,
    )
    if not isinstance(space, Box):
        # Of equal logits the first wins, and that need not be the choice 0.
        is_zero = space.start + np.arange(outputs) == 0
        return replace(policy, discrete=True, offset=0.0 if is_random else is_zero)
    if is_random and not np.isfinite(np.stack(space)).all():
        raise InputError(f"{spec.env_id} has unbounded actions, so none can be drawn uniformly")
    return replace(policy, scale="box" if is_random else 1.0)
