"""Symbolic scalars. Zeros, ones and signs fold as terms are built, and equal terms are one object.

A scalar is a Python float or a `Term`, which stands for one array with a value per lane. Vectors and
matrices are NumPy object arrays of scalars, so the physics can use `@` and slicing.
"""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

Scalar = Any  # a Term or a float, as held by an object array
Vector = np.ndarray


class Term:
    """One operation. `depth` is that of the innermost loop whose variables it depends on.

    A table is a term with `rows`, each a value per lane. Operations act on every row.
    """

    __slots__ = ("args", "depth", "detail", "graph", "op", "order", "rows")

    def __init__(self, graph: "Graph", op: str, args: tuple[Scalar, ...], depth: int, detail: Any = None) -> None:
        self.graph, self.op, self.args, self.depth, self.detail = graph, op, args, depth, detail
        self.order, self.rows = graph.size, len(args) if op == "table" else max(map(_rows, args), default=0)
        graph.size += 1

    def part(self, number: int, rows: int = 0) -> "Term":
        """A row of a table, or one of a loop's results."""
        part = Term(self.graph, "part", (self,), self.depth, number)
        part.rows = rows
        return part

    def __add__(self, other: Scalar) -> Scalar:
        return NotImplemented if isinstance(other, np.ndarray) else _sum(self, other)

    def __mul__(self, other: Scalar) -> Scalar:
        return NotImplemented if isinstance(other, np.ndarray) else _product(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Scalar:
        return self.args[0] if self.op == "neg" else self.graph.term("neg", self)

    def __sub__(self, other: Scalar) -> Scalar:
        return self + -other

    def __rsub__(self, other: Scalar) -> Scalar:
        return -self + other

    def __truediv__(self, other: Scalar) -> Scalar:
        return self.graph.term("div", self, other) if isinstance(other, Term) else self * (1 / other)

    def __rtruediv__(self, other: float) -> Scalar:
        return 0.0 if other == 0 else self.graph.term("div", float(other), self)


def _rows(x: Scalar) -> int:
    return x.rows if isinstance(x, Term) else 0


@dataclass(frozen=True)
class Loop:
    """The inside of a loop term. Its arguments are the initial values, then the outer terms it reads."""

    counter: Term
    variables: list[Term]
    unfinished: Term
    updates: list[Scalar]


@dataclass(frozen=True)
class Repeat:
    """The inside of a repeat term. Its arguments are the tables and the outer terms that it reads."""

    row_of: dict[Term, Term]  # for each table, the variable that stands for the row at hand
    wanted: Term
    initial: list[Scalar]
    outputs: list[Scalar]


class Graph:
    """Owns the terms of one computation, for one floating-point type."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.size = 0
        self._depth = 0
        self._known: dict[tuple[Any, ...], Term] = {}

    def variable(self, source: Any = None) -> Term:
        return Term(self, "variable", (), self._depth, source)

    def term(self, op: str, *args: Scalar) -> Term:
        key = (op, *args)
        if key not in self._known:
            self._known[key] = Term(self, op, args, max((x.depth for x in args if isinstance(x, Term)), default=0))
        return self._known[key]

    def loop(
        self,
        unfinished: Callable[..., Term],
        update: Callable[..., Iterable[Vector]],
        *initial: Vector,
    ) -> list[Vector]:
        """Apply `update(counter, *vectors)` while `unfinished(counter, *vectors)` holds in any lane.

        Whatever does not depend on the loop's variables is computed once, before the loop.
        """
        cuts = np.cumsum([len(part) for part in initial])[:-1]
        self._depth += 1
        counter, variables = self.variable(), [self.variable() for part in initial for _ in part]
        for variable, start in zip(variables, np.concatenate(initial), strict=True):
            variable.rows = _rows(start)
        parts = np.split(vector(variables), cuts)
        loop = Loop(
            counter, variables, unfinished(counter, *parts), [x for part in update(counter, *parts) for x in part]
        )
        self._depth -= 1
        outer = self._read_from_outside([loop.unfinished, *loop.updates])
        whole = Term(self, "loop", (*np.concatenate(initial), *outer), self._depth, loop)
        return np.split(vector(whole.part(number, own.rows) for number, own in enumerate(variables)), cuts)

    def repeat(self, function: Callable[[Vector], np.ndarray], wanted: Term, inputs: Vector, into: Any) -> np.ndarray:
        """Tables of `function` of each row of `inputs` where the table `wanted` is 1, and of `into` elsewhere.

        It is compiled once for all rows, and skips those that no lane wants. It has no derivative.
        """
        self._depth += 1
        own = {x: self.variable() for x in dict.fromkeys([wanted, *inputs, *np.ravel(into)]) if _rows(x)}
        results = function(vector(own.get(x, x) for x in inputs))
        pairs = list(zip(results.flat, np.broadcast_to(np.asarray(into, object), results.shape).flat, strict=True))
        changed = [(new, old) for new, old in dict.fromkeys(pairs) if new != old]
        outputs = [where(less(0.0, own[wanted]), new, own.get(old, old)) for new, old in changed]
        self._depth -= 1
        body = Repeat(own, wanted, [old for _, old in changed], outputs)
        whole = Term(self, "repeat", (*own, *self._read_from_outside(outputs)), self._depth, body)
        tables = {pair: whole.part(number, wanted.rows) for number, pair in enumerate(changed)}
        return vector(tables.get(pair, pair[1]) for pair in pairs).reshape(results.shape)

    def tables(self, rows: Iterable[Vector]) -> Vector:
        """One for each column."""
        return vector(self.term("table", *column) for column in zip(*rows, strict=True))

    def _read_from_outside(self, roots: list[Scalar]) -> list[Term]:
        inside = needed_for(roots, lambda term: term.depth <= self._depth)
        read = [*roots, *(arg for term in inside for arg in term.args)]
        return list(dict.fromkeys(x for x in read if isinstance(x, Term) and x.depth <= self._depth))


def needed_for(
    roots: Iterable[Scalar],
    is_given: Callable[[Term], bool],
    reads: Callable[[Term], Iterable[Scalar]] = operator.attrgetter("args"),
) -> list[Term]:
    """The terms that `roots` depend on, short of the given ones, in an order that can be evaluated."""
    found: set[Term] = set()
    pending = list(roots)
    while pending:
        term = pending.pop()
        if isinstance(term, Term) and term not in found and not is_given(term):
            found.add(term)
            pending.extend(reads(term))
    return sorted(found, key=operator.attrgetter("order"))


def vector(scalars: Iterable[Scalar]) -> Vector:
    return np.fromiter(scalars, object)


def is_zero(x: Scalar) -> bool:
    """True for a structural zero: one that holds in every lane and state."""
    return not isinstance(x, Term) and x == 0


def _split_sign(x: Scalar) -> tuple[Scalar, bool]:
    if isinstance(x, Term):
        return (x.args[0], True) if x.op == "neg" else (x, False)
    return abs(float(x)), x < 0


def _ordered(a: Term, b: Scalar) -> tuple[Term, Scalar]:
    return (b, a) if isinstance(b, Term) and b.order < a.order else (a, b)


def _product(a: Term, b: Scalar) -> Scalar:
    if is_zero(b):
        return 0.0
    (a, a_negative), (b, b_negative) = _split_sign(a), _split_sign(b)
    product = a if b == 1 else a.graph.term("mul", *_ordered(a, b))
    return -product if a_negative != b_negative else product


def _sum(a: Term, b: Scalar) -> Scalar:
    if is_zero(b):
        return a
    (a, a_negative), (b, b_negative) = _split_sign(a), _split_sign(b)
    first, second = _ordered(a, b)
    if a_negative != b_negative and a is b:
        return 0.0
    total = a.graph.term("add" if a_negative == b_negative else "sub", first, second)
    return -total if (a_negative if first is a else b_negative) else total


def _operation(op: str, on_floats: Callable[..., Any]) -> Callable[..., Scalar]:
    def apply(*args: Scalar) -> Scalar:
        graph = next((arg.graph for arg in args if isinstance(arg, Term)), None)
        return on_floats(*args) if graph is None else graph.term(op, *args)

    return apply


less = _operation("lt", operator.lt)
absolute = _operation("abs", abs)
floor = _operation("floor", math.floor)
sqrt = _operation("sqrt", math.sqrt)


def where(condition: Scalar, yes: Scalar, no: Scalar) -> Scalar:
    if not isinstance(condition, Term):
        return yes if condition else no
    return yes if yes == no else condition.graph.term("where", condition, yes, no)


def seldom(condition: Scalar, values: np.ndarray) -> np.ndarray:
    """`values` where the condition holds, else zero. Work that serves only them is skipped if it holds in no lane."""
    chosen: dict[Scalar, Term] = {}
    group: list[Term] = []
    for value in dict.fromkeys(values.flat):
        if isinstance(condition, Term) and isinstance(value, Term):
            chosen[value] = Term(
                value.graph, "where", (condition, value, 0.0), max(condition.depth, value.depth), group
            )
            group.append(chosen[value])
    return vector(chosen.get(value) or where(condition, value, 0.0) for value in values.flat).reshape(values.shape)


# As selects these are one instruction each; XLA's own min and max add NaN handling.
def minimum(a: Scalar, b: Scalar) -> Scalar:
    return where(less(a, b), a, b)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return where(less(b, a), a, b)


def clip(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return minimum(maximum(x, low), high)
