"""Turn a graph of symbolic scalars into JAX operations."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from rbench_jax.physics.fast import xla_cpu
from rbench_jax.physics.fast.graph import Loop, Scalar, Term, needed_for

# Negation and comparison fuse for free, and XLA stores divisions and roots by itself.
_NEVER_FENCED = {"neg", "lt", "div", "sqrt"}
_STORED = {"div", "sqrt"}


Fence = Callable[[Array], Array]


def evaluate(
    inputs: Sequence[Term], outputs: Sequence[Scalar], make_fence: Callable[[Array], Fence] | None, rows: Array
) -> Array:
    """`rows` holds one input per row, and the result one output per row."""
    values = {term: lax.index_in_dim(rows, row, keepdims=False) for row, term in enumerate(inputs)}
    like = values[inputs[0]]
    return jnp.stack(_Emitter(like, make_fence(like) if make_fence else None).emit(outputs, values))


class _Emitter:
    def __init__(self, like: Array, fence: Fence | None) -> None:
        self.like, self.fence = like, fence

    def emit(self, outputs: Sequence[Scalar], values: dict[Term, Any]) -> list[Array]:
        terms = needed_for(outputs, values.__contains__, self._always_reads)
        wanted = set(terms)
        readers = Counter([*outputs, *(arg for term in terms for arg in term.args)])
        cost: dict[Scalar, int] = {}
        for term in terms:
            if term.op == "loop":
                values[term] = self._loop(
                    term.detail, self._arrays(term.args[: len(term.detail.variables)], values), values
                )
            elif term.op == "result":
                values[term] = values[term.args[0]][term.detail]
            elif self._is_skippable(term):
                if term not in values:
                    group = [member for member in term.detail if member in wanted]
                    values |= zip(group, self._unless_unneeded(group, values), strict=True)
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

    def _is_skippable(self, term: Term) -> bool:
        return bool(self.fence and term.op == "where" and term.detail)

    def _always_reads(self, term: Term) -> Sequence[Scalar]:
        return term.args[::2] if self._is_skippable(term) else term.args

    def _unless_unneeded(self, group: list[Term], values: dict[Term, Any]) -> list[Array]:
        conditions, yes, no = zip(*(term.args for term in group), strict=True)
        condition = values[conditions[0]]

        def chosen() -> list[Array]:
            pairs = zip(self.emit(yes, dict(values)), self._arrays(no, values), strict=True)
            return [lax.select(condition, *pair) for pair in pairs]

        return lax.cond(jnp.any(condition), chosen, lambda: self._arrays(no, values))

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
