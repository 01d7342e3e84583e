"""Forward and reverse differentiation.

Floors and comparisons count as constants, and so do loops, maps and the tables that they work on.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

from rbench_jax.symbolic.functions import less, vector, where
from rbench_jax.symbolic.ir import (
    Graph,
    Op,
    Part,
    Routine,
    Scalar,
    Search,
    Term,
    Variable,
    Vector,
    is_zero,
    needed_for,
)

Linear = Callable[[Scalar], Scalar]


def _times(factor: Scalar) -> Linear:
    return lambda change: change * factor


# A selection selects. Multiplying by zero would let the side not taken leak a NaN.
def _if(condition: Scalar) -> Linear:
    return lambda change: where(condition, change, 0.0)


def _unless(condition: Scalar) -> Linear:
    return lambda change: where(condition, 0.0, change)


#: From the result and the arguments to, for each argument, the map from its change to the
#: result's. On scalars, each map is its own transpose, so both modes share the table.
_RULES: dict[Op, Callable[..., Sequence[Linear | None]]] = {
    Op.ADD: lambda *_: (_times(1.0), _times(1.0)),
    Op.SUB: lambda *_: (_times(1.0), _times(-1.0)),
    Op.NEG: lambda *_: (_times(-1.0),),
    Op.MUL: lambda _, a, b: (_times(b), _times(a)),
    Op.DIV: lambda result, _, b: (_times(1 / b), _times(-result * (1 / b))),
    Op.SQRT: lambda result, _: (_times(0.5 / result),),
    Op.ABS: lambda _, a: (lambda change: where(less(a, 0.0), -change, change),),
    Op.WHERE: lambda _, condition, *__: (None, _if(condition), _unless(condition)),
    Op.BRANCH: lambda _, condition, __: (None, _if(condition)),
}


def _unrolled(term: Term) -> Scalar | None:
    """For a part of a search, an equal scalar that has a derivative."""
    if isinstance(term, Part) and isinstance(term.whole, Search):
        return term.whole.unrolled()[term.index]
    return None


def _smooth_terms(outputs: Sequence[Scalar]) -> list[Term]:
    """Each after those that it changes with."""
    ordered: dict[Term, None] = {}

    def is_given(term: Term) -> bool:
        return term in ordered or (term.op not in _RULES and _unrolled(term) is None)

    def add(roots: Sequence[Scalar]) -> None:
        for term in needed_for(roots, is_given):
            if (equal := _unrolled(term)) is not None:
                add([equal])
            ordered[term] = None

    add(outputs)
    return list(ordered)


def _edges(term: Term) -> Iterator[tuple[Term, Linear]]:
    equal = _unrolled(term)
    args = term.args if equal is None else [equal]
    linears = _RULES[term.op](term, *args) if equal is None else [_times(1.0)]
    for arg, linear in zip(args, linears, strict=True):
        if linear and isinstance(arg, Term):
            yield arg, linear


def _seeds(graph: Graph, like: Vector) -> Vector:
    return vector(Variable(graph) for _ in like)


def tangent(routine: Routine, moving: Sequence[bool]) -> Routine:
    """Forward mode: the Jacobian times further operands, the changes in the `moving` ones."""
    inputs = list(itertools.compress(routine.operands, moving))
    changes = [_seeds(routine.graph, operand) for operand in inputs]
    pairs = zip(itertools.chain(*inputs), itertools.chain(*changes), strict=True)
    known: dict[Scalar, Scalar] = {x: change for x, change in pairs if isinstance(x, Term)}
    for term in _smooth_terms(routine.outputs):
        total: Scalar = 0.0
        for arg, linear in _edges(term):
            total = total + linear(known.get(arg, 0.0))
        known[term] = total
    results = [vector(known.get(x, 0.0) for x in result) for result in routine.results]
    return Routine([*routine.operands, *changes], results, routine.lane_axis)


def adjoint(routine: Routine, moving: Sequence[bool]) -> Routine:
    """Reverse mode: further operands, the results' weights, times the Jacobian by the `moving`."""
    weights = [_seeds(routine.graph, result) for result in routine.results]
    known: dict[Scalar, Scalar] = {}
    for output, weight in zip(routine.outputs, itertools.chain(*weights), strict=True):
        if isinstance(output, Term):
            known[output] = known.get(output, 0.0) + weight
    for term in reversed(_smooth_terms(routine.outputs)):
        if not is_zero(known.get(term, 0.0)):
            for arg, linear in _edges(term):
                known[arg] = known.get(arg, 0.0) + linear(known[term])
    inputs = itertools.compress(routine.operands, moving)
    gradients = [vector(known.get(x, 0.0) for x in operand) for operand in inputs]
    return Routine([*routine.operands, *weights], gradients, routine.lane_axis)
