"""Functions of scalars. On floats alone they give floats, so constants never enter the graph."""

import math
import operator
from collections.abc import Callable, Iterable

import jax
import numpy as np

from rbench_jax.symbolic.ir import Op, Scalar, Term, Vector


def vector(scalars: Iterable[Scalar]) -> Vector:
    """An object array of these scalars."""
    return np.fromiter(scalars, object)


def flattened(tree: object) -> Vector:
    """All the scalars in nested tuples of scalars and arrays."""
    return vector(x for leaf in jax.tree.leaves(tree) for x in np.asarray(leaf, object).flat)


def unflattened[Tree](like: Tree, scalars: Vector) -> Tree:
    """The inverse of `flattened`, for a tree that is shaped as `like` is."""
    leaves, structure = jax.tree.flatten(like)
    parts = np.split(scalars, np.cumsum([np.size(leaf) for leaf in leaves])[:-1])
    # Indexing with nothing takes a lone scalar out of its array.
    shaped = (part.reshape(np.shape(leaf))[()] for part, leaf in zip(parts, leaves, strict=True))
    return jax.tree.unflatten(structure, shaped)


def _apply(op: Op, on_floats: Callable[..., float], *args: Scalar) -> Scalar:
    for arg in args:
        if isinstance(arg, Term):
            return arg.graph.apply(op, *args)
    return on_floats(*args)


def less(a: Scalar, b: Scalar) -> Scalar:
    """a < b, as a condition for `where`, `skippable` or `loop`. It is false for NaN."""
    return _apply(Op.LESS, operator.lt, a, b)


def absolute(x: Scalar) -> Scalar:
    """|x|."""
    return _apply(Op.ABS, abs, x)


def floor(x: Scalar) -> Scalar:
    """The largest whole number that is not above x."""
    return _apply(Op.FLOOR, math.floor, x)


def sqrt(x: Scalar) -> Scalar:
    """The square root."""
    return _apply(Op.SQRT, math.sqrt, x)


def where(condition: Scalar, yes: Scalar, no: Scalar) -> Scalar:
    """`yes` in the lanes where the condition holds, and `no` in the others. Both are computed."""
    if not isinstance(condition, Term):
        return yes if condition else no
    return yes if yes == no else condition.graph.term(Op.WHERE, condition, yes, no)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    """The smaller, or `b` if either is NaN. That is one instruction, unlike IEEE's minimum."""
    return where(less(a, b), a, b)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    """The larger, or `b` if either is NaN."""
    return where(less(b, a), a, b)


def clip(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    """The nearest number to x from `low` to `high`."""
    return minimum(maximum(x, low), high)
