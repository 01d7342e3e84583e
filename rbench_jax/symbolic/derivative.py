"""Forward and reverse differentiation. Loops, maps, floors and comparisons count as constants."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from rbench_jax.symbolic.functions import less, vector, where
from rbench_jax.symbolic.ir import (
    Graph,
    Op,
    Routine,
    Scalar,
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


def _smooth_terms(outputs: Sequence[Scalar]) -> list[Term]:
    return needed_for(outputs, lambda term: term.op not in _RULES)


def _edges(term: Term) -> Iterator[tuple[Term, Linear]]:
    for arg, linear in zip(term.args, _RULES[term.op](term, *term.args), strict=True):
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
