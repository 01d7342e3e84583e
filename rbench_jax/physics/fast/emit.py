"""Turn a graph of symbolic scalars into JAX operations."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from rbench_jax.physics.fast import xla_cpu
from rbench_jax.physics.fast.graph import Loop, Scalar, Term, needed_for

# Negation and comparison fuse for free, and XLA stores divisions and roots by itself.
_NEVER_FENCED = {"neg", "lt", "div", "sqrt"}
_STORED = {"div", "sqrt"}


def as_function(outputs: Sequence[Scalar], platform: str) -> Callable[[Mapping[str, Array]], Array]:
    """A function from named arrays (lanes first) to `outputs`, as an array of lanes by outputs.

    Each free variable's source is a pair: the name of an array and an index into one lane of it.
    """
    variables = [term for term in needed_for(outputs, lambda _: False) if term.op == "variable"]

    def evaluate(rows: Array) -> Array:
        values = {term: lax.index_in_dim(rows, row, keepdims=False) for row, term in enumerate(variables)}
        like = values[variables[0]]
        emitter = _Emitter(like, xla_cpu.fence(like) if platform == "cpu" else None)
        return jnp.stack(emitter.emit(outputs, values))

    kernel = xla_cpu.one_kernel(evaluate) if platform == "cpu" else evaluate
    return lambda arrays: kernel(jnp.stack([arrays[term.detail[0]][:, *term.detail[1]] for term in variables])).T


class _Emitter:
    def __init__(self, like: Array, fence: Callable[[Array], Array] | None) -> None:
        self.like, self.fence = like, fence

    def emit(self, outputs: Sequence[Scalar], values: dict[Term, Any]) -> list[Array]:
        terms = needed_for(outputs, values.__contains__)
        readers = Counter([*outputs, *(arg for term in terms for arg in term.args)])
        cost: dict[Scalar, int] = {}
        for term in terms:
            if term.op == "loop":
                values[term] = self._loop(
                    term.detail, self._arrays(term.args[: len(term.detail.variables)], values), values
                )
            elif term.op == "result":
                values[term] = values[term.args[0]][term.detail]
            else:
                values[term] = self._operate(term, values)
                cost[term] = 0 if term.op in _STORED else 1 + sum(cost.get(arg, 0) for arg in term.args)
                if (
                    self.fence
                    and readers[term] > 1
                    and cost[term] >= xla_cpu.FENCE_COST
                    and term.op not in _NEVER_FENCED
                ):
                    values[term], cost[term] = self.fence(values[term]), 0
        return self._arrays(outputs, values)

    def _arrays(self, scalars: Sequence[Scalar], values: dict[Term, Any]) -> list[Array]:
        return [values[x] if isinstance(x, Term) else lax.full_like(self.like, x) for x in scalars]

    def _operate(self, term: Term, values: dict[Term, Any]) -> Array:
        if term.op == "where":
            return lax.select(*self._arrays(term.args, values))
        number = self.like.dtype.type
        return getattr(lax, term.op)(*(values[x] if isinstance(x, Term) else number(x) for x in term.args))

    def _loop(self, loop: Loop, initial: list[Array], outer: dict[Term, Any]) -> list[Array]:
        def inside(outputs: Sequence[Scalar], count: Array, carried: list[Array]) -> list[Array]:
            own = {
                loop.counter: lax.broadcast(count, self.like.shape),
                **dict(zip(loop.variables, carried, strict=True)),
            }
            return self.emit(outputs, outer | own)

        return lax.while_loop(
            lambda carry: jnp.any(inside([loop.unfinished], *carry)[0]),
            lambda carry: (carry[0] + 1, inside(loop.updates, *carry)),
            (jnp.zeros((), self.like.dtype), initial),
        )[1]
