"""A routine as plain JAX operations, one for each term: for TPUs, and as the fallback.

It skips no branch and no row, since on an accelerator each test would be a round trip to the host.
"""

import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbench_jax.symbolic.ir import (
    Constant,
    Loop,
    Map,
    Op,
    Part,
    Routine,
    Scalar,
    Search,
    SearchBody,
    Term,
    needed_for,
)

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
    Op.TABLE: lambda *rows: jnp.stack(rows),
    Op.BRANCH: lambda condition, value: lax.select(condition, value, lax.full_like(value, 0)),
}

Scope = dict[Term, Array]


def evaluate(routine: Routine, *operands: Array) -> list[Array]:
    """The routine's results."""
    entry_axis = 1 - routine.lane_axis
    scope = {
        variables[entry]: lax.index_in_dim(operand, entry, entry_axis, keepdims=False)
        for operand, variables, entries in zip(
            operands, routine.operands, routine.entries_read, strict=True
        )
        for entry in entries
    }
    like = lax.index_in_dim(operands[0], 0, entry_axis, keepdims=False)
    outputs = iter(_Evaluator(like).evaluate(routine.outputs, scope))
    results = (list(itertools.islice(outputs, len(result))) for result in routine.results)
    return [jnp.stack(entries, entry_axis) for entries in results]


class _Evaluator:
    """Each scalar is an array with a number for each lane, as `like` is."""

    def __init__(self, like: Array) -> None:
        self._like = like

    def evaluate(self, outputs: Sequence[Scalar], scope: Scope) -> list[Array]:
        for term in needed_for(outputs, scope.__contains__):
            if term in scope:
                continue
            if isinstance(term, Loop):
                scope.update(zip(term.parts, self._loop(term, scope), strict=True))
            elif isinstance(term, Map):
                scope.update(zip(term.parts, self._map(term, scope), strict=True))
            elif isinstance(term, Search):
                scope.update(zip(term.parts, self._search(term, scope), strict=True))
            elif isinstance(term, Constant):
                scope[term] = lax.full_like(self._like, term.value)
            elif isinstance(term, Part):
                scope[term] = lax.index_in_dim(scope[term.whole], term.index, keepdims=False)
            else:
                args = self._arrays(term.args, scope)
                scope[term] = _OPERATIONS[term.op](
                    *(jnp.broadcast_arrays(*args) if term.rows else args)
                )
        return self._arrays(outputs, scope)

    def _arrays(self, scalars: Sequence[Scalar], scope: Scope) -> list[Array]:
        return [scope[x] if isinstance(x, Term) else lax.full_like(self._like, x) for x in scalars]

    def _map(self, term: Map, outer: Scope) -> list[Array]:
        body = term.body

        def on_row(*rows: Array) -> list[Array]:
            at_hand: Scope = dict(zip(body.row_of.values(), rows, strict=True))
            return self.evaluate(body.outputs, outer | at_hand)

        return jax.vmap(on_row)(*(outer[table] for table in body.row_of))

    def _candidates(self, body: SearchBody, outer: Scope) -> Array:
        """Candidates by entries by lanes. The first entry is 1 for those that are kept."""

        def on_row(row: list[Array]) -> Array:
            scope = outer | dict(zip(body.columns, row, strict=True))
            pairs = zip(body.kept, body.fields, strict=True)
            return jnp.array([self.evaluate([kept, *fields], scope) for kept, fields in pairs])

        columns = [jnp.stack(self._arrays(column, outer)) for column in body.columns.values()]
        return lax.collapse(jax.vmap(on_row)(columns), 0, 2)

    def _search(self, term: Search, outer: Scope) -> list[Array]:
        candidates = jnp.concatenate([self._candidates(body, outer) for body in term.bodies])
        kept, fields = jnp.split(candidates, [1], axis=1)
        ranks = kept * jnp.cumsum(kept, axis=0)
        slots = [jnp.where(ranks == slot + 1, fields, 0).sum(0) for slot in range(term.capacity)]
        return list(jnp.concatenate([kept.sum(0), *slots]))

    def _loop(self, term: Loop, outer: Scope) -> list[Array]:
        body = term.body

        def inside(outputs: Sequence[Scalar], carry: list[Array]) -> list[Array]:
            carried: Scope = dict(zip([body.counter, *body.variables], carry, strict=True))
            return self.evaluate(outputs, outer | carried)

        def advance(carry: list[Array]) -> list[Array]:
            unfinished, *updates = inside([body.unfinished, *body.updates], carry)
            return [
                lax.select(jnp.broadcast_to(unfinished, old.shape), new, old)
                for new, old in zip([carry[0] + 1, *updates], carry, strict=True)
            ]

        start = self._arrays([0.0, *body.initial], outer)
        end = lax.while_loop(
            lambda carry: inside([body.unfinished], carry)[0].any(), advance, start
        )
        return end[1:]
