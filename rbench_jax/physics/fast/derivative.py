"""Forward and reverse differentiation of symbolic scalars. Loops and comparisons count as constants."""

from collections.abc import Callable, Iterator, Sequence

from rbench_jax.physics.fast.graph import Scalar, Term, is_zero, less, needed_for, where

Linear = Callable[[Scalar], Scalar]


def _times(factor: Scalar) -> Linear:
    return lambda change: change * factor


# For each argument, the map from its change to the result's. On scalars, each is its own transpose.
# A selection selects, and does not multiply by zero, so that the branch not taken cannot leak a NaN.
_RULES: dict[str, Callable[..., Sequence[Linear | None]]] = {
    "add": lambda *_: (_times(1.0), _times(1.0)),
    "sub": lambda *_: (_times(1.0), _times(-1.0)),
    "neg": lambda *_: (_times(-1.0),),
    "mul": lambda _, a, b: (_times(b), _times(a)),
    "div": lambda result, _, b: (_times(1 / b), _times(-result * (1 / b))),
    "sqrt": lambda result, _: (_times(0.5 / result),),
    "abs": lambda _, a: (lambda change: where(less(a, 0.0), -change, change),),
    "where": lambda _, test, *__: (
        None,
        lambda change: where(test, change, 0.0),
        lambda change: where(test, 0.0, change),
    ),
}


def _smooth_terms(outputs: Sequence[Scalar]) -> list[Term]:
    return needed_for(outputs, lambda term: term.op not in _RULES)


def _edges(term: Term) -> Iterator[tuple[Term, Linear]]:
    for arg, linear in zip(term.args, _RULES[term.op](term, *term.args), strict=True):
        if linear and isinstance(arg, Term):
            yield arg, linear


def tangents(outputs: Sequence[Scalar], inputs: Sequence[Term], changes: Sequence[Term]) -> list[Scalar]:
    known: dict[Scalar, Scalar] = dict(zip(inputs, changes, strict=True))
    for term in _smooth_terms(outputs):
        known[term] = sum((linear(known.get(arg, 0.0)) for arg, linear in _edges(term)), 0.0)
    return [known.get(output, 0.0) for output in outputs]


def cotangents(outputs: Sequence[Scalar], inputs: Sequence[Term], weights: Sequence[Term]) -> list[Scalar]:
    known: dict[Scalar, Scalar] = {}
    for output, weight in zip(outputs, weights, strict=True):
        known[output] = known.get(output, 0.0) + weight
    for term in reversed(_smooth_terms(outputs)):
        if not is_zero(known.get(term, 0.0)):
            for arg, linear in _edges(term):
                known[arg] = known.get(arg, 0.0) + linear(known[term])
    return [known.get(term, 0.0) for term in inputs]
