"""Turn a graph of symbolic scalars into JAX operations.

Only on a CPU is unneeded work skipped. On an accelerator, each branch would be a round trip to the host.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbench_jax.symbolic import xla_cpu
from rbench_jax.symbolic.ir import (
    Branch,
    Loop,
    Map,
    Op,
    Part,
    Scalar,
    Term,
    needed_for,
    unconditional_args,
)

# Negation and comparison fuse for free, and XLA stores divisions and roots by itself.
_NEVER_FENCED = {Op.NEG, Op.LESS, Op.DIV, Op.SQRT}
_STORED = {Op.DIV, Op.SQRT}
_OPERATIONS: dict[Op, Callable[..., Array]] = {
    Op.ADD: lax.add,
    Op.SUB: lax.sub,
    Op.MUL: lax.mul,
    Op.DIV: lax.div,
    Op.NEG: lax.neg,
    Op.ABS: lax.abs,
    Op.SQRT: lax.sqrt,
    Op.FLOOR: lax.floor,
    Op.LESS: lax.lt,
    Op.WHERE: lax.select,
    Op.BRANCH: lambda condition, value: lax.select(condition, value, lax.full_like(value, 0)),
}

_row = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_with_row = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)

Values = dict[Term, Any]


def evaluate(inputs: Sequence[Term], outputs: Sequence[Scalar], on_cpu: bool, rows: Array) -> Array:
    """`rows` holds one input per row, and the result one output per row."""
    values = {term: lax.index_in_dim(rows, row, keepdims=False) for row, term in enumerate(inputs)}
    return jnp.stack(_Emitter(values[inputs[0]], on_cpu).emit(outputs, values))


class _Emitter:
    def __init__(self, like: Array, on_cpu: bool) -> None:
        self.like, self.on_cpu = like, on_cpu
        self.fence = xla_cpu.fence if on_cpu else lambda value: value

    def emit(self, outputs: Sequence[Scalar], values: Values) -> list[Array]:
        terms = needed_for(outputs, values.__contains__, self._always_reads)
        readers = Counter([*outputs, *(arg for term in terms for arg in self._always_reads(term))])
        cost: dict[Scalar, int] = {}
        for term in terms:
            if self.on_cpu and isinstance(term, Branch):
                if term not in values:
                    group = [
                        member
                        for member in term.siblings
                        if member in readers and member not in values
                    ]
                    values |= zip(group, self._unless_unneeded(group, values), strict=True)
            elif isinstance(term, Loop):
                values[term] = self._loop(term, values)
            elif isinstance(term, Map):
                values[term] = self._map(term, values)
            elif isinstance(term, Part):
                values[term] = self._part(term, values)
            elif term.op is Op.TABLE:
                values[term] = self._table(term, values)
            else:
                values[term] = self._operate(term, values)
                cost[term] = (
                    0 if term.op in _STORED else 1 + sum(cost.get(arg, 0) for arg in term.args)
                )
                worth_storing = readers[term] > 1 and cost[term] >= xla_cpu.FENCE_COST
                if worth_storing and term.op not in _NEVER_FENCED and not term.rows:
                    values[term], cost[term] = self.fence(values[term]), 0
        return self._arrays(outputs, values)

    def _arrays(self, scalars: Sequence[Scalar], values: Values) -> list[Array]:
        return [values[x] if isinstance(x, Term) else lax.full_like(self.like, x) for x in scalars]

    def _operate(self, term: Term, values: Values) -> Array:
        operation = _OPERATIONS[term.op]
        number = self.like.dtype.type
        if term.rows:
            return operation(*jnp.broadcast_arrays(*self._arrays(term.args, values)))
        if term.op is Op.WHERE:
            return operation(*self._arrays(term.args, values))
        return operation(*(values[x] if isinstance(x, Term) else number(x) for x in term.args))

    def _always_reads(self, term: Term) -> Sequence[Scalar]:
        return unconditional_args(term) if self.on_cpu else term.args

    def _unless_unneeded(self, group: list[Branch], values: Values) -> list[Array]:
        condition, zero = values[group[0].condition], lax.full_like(self.like, 0)

        def chosen() -> list[Array]:
            own = self.emit([term.value for term in group], dict(values))
            return [lax.select(condition, value, zero) for value in own]

        return lax.cond(xla_cpu.any_lane(condition), chosen, lambda: [zero] * len(group))

    def _table(self, term: Term, values: Values) -> Array:
        return (xla_cpu.stack if self.on_cpu else jnp.stack)(self._arrays(term.args, values))

    def _part(self, term: Part, values: Values) -> Array:
        whole = values[term.whole]
        return (
            whole[term.index]
            if isinstance(whole, list)
            else lax.index_in_dim(whole, term.index, keepdims=False)
        )

    def _map(self, term: Map, outer: Values) -> list[Array]:
        body = term.body
        size, tables = body.wanted.rows, [outer[table] for table in body.row_of]

        def outputs(rows: Iterable[Array]) -> list[Array]:
            return self.emit(
                body.outputs, outer | dict(zip(body.row_of.values(), rows, strict=True))
            )

        if not self.on_cpu:
            return jax.vmap(outputs)(tables)
        wanted = jnp.where(xla_cpu.any_lane(outer[body.wanted] > 0), jnp.arange(size), size)

        def next_row(carry: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            row, results = carry
            # Read from the result itself and stored first, a table can be updated in place.
            updated = dict(zip(body.otherwise, results, strict=True))
            rows = (
                self.fence(_row(updated[table], row))
                if table in updated
                else _row(outer[table], row)
                for table in body.row_of
            )
            pairs = zip(results, outputs(rows), strict=True)
            return jnp.where(wanted > row, wanted, size).min(), [
                _with_row(*pair, row) for pair in pairs
            ]

        initial = [
            jnp.broadcast_to(array, (size, len(self.like)))
            for array in self._arrays(body.otherwise, outer)
        ]
        return lax.while_loop(lambda carry: carry[0] < size, next_row, (wanted.min(), initial))[1]

    def _loop(self, term: Loop, outer: Values) -> list[Array]:
        loop = term.body
        any_lane = xla_cpu.any_lane if self.on_cpu else jnp.any

        def inside(outputs: Sequence[Scalar], count: Array, carried: list[Array]) -> list[Array]:
            own = dict(zip(loop.variables, carried, strict=True))
            return self.emit(
                outputs, outer | own | {loop.counter: lax.broadcast(count, self.like.shape)}
            )

        return lax.while_loop(
            lambda carry: any_lane(inside([loop.unfinished], *carry)[0]),
            lambda carry: (carry[0] + 1, inside(loop.updates, *carry)),
            (jnp.zeros((), self.like.dtype), self._arrays(loop.initial, outer)),
        )[1]
