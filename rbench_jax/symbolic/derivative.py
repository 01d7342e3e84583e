"""Forward and reverse differentiation. Loops, maps, floors and comparisons count as constants."""

from collections.abc import Callable, Iterator, Sequence

from rbench_jax.symbolic.functions import less, where
from rbench_jax.symbolic.ir import Op, Scalar, Term, is_zero, needed_for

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


def tangents(
    outputs: Sequence[Scalar], inputs: Sequence[Term], changes: Sequence[Term]
) -> list[Scalar]:
    """Forward mode: the Jacobian times the inputs' `changes`."""
    known: dict[Scalar, Scalar] = dict(zip(inputs, changes, strict=True))
    for term in _smooth_terms(outputs):
        total: Scalar = 0.0
        for arg, linear in _edges(term):
            total = total + linear(known.get(arg, 0.0))
        known[term] = total
    return [known.get(output, 0.0) for output in outputs]


def cotangents(
    outputs: Sequence[Scalar], inputs: Sequence[Term], weights: Sequence[Term]
) -> list[Scalar]:
    """Reverse mode: the outputs' `weights` times the Jacobian."""
    known: dict[Scalar, Scalar] = {}
    for output, weight in zip(outputs, weights, strict=True):
        known[output] = known.get(output, 0.0) + weight
    for term in reversed(_smooth_terms(outputs)):
        if not is_zero(known.get(term, 0.0)):
            for arg, linear in _edges(term):
                known[arg] = known.get(arg, 0.0) + linear(known[term])
    return [known.get(term, 0.0) for term in inputs]
