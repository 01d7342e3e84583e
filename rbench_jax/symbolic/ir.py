"""The graph of terms. Zeros, ones and signs fold as it is built, and equal terms are one object."""

import enum
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

#: An object array of scalars.
type Vector = np.ndarray


class Op(enum.Enum):
    """What a term computes from its arguments."""

    ADD = enum.auto()
    SUB = enum.auto()
    MUL = enum.auto()
    DIV = enum.auto()
    NEG = enum.auto()
    ABS = enum.auto()
    SQRT = enum.auto()
    FLOOR = enum.auto()
    LESS = enum.auto()  # gives a flag, which only a condition can take
    WHERE = enum.auto()
    TABLE = enum.auto()  # its arguments, as the rows of a table
    # Each of the rest has a class of its own.
    CONSTANT = enum.auto()
    VARIABLE = enum.auto()
    PART = enum.auto()
    BRANCH = enum.auto()
    LOOP = enum.auto()
    MAP = enum.auto()
    SEARCH = enum.auto()


_ON_NUMBERS: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.NEG: np.negative,
    Op.ABS: np.absolute,
    Op.SQRT: np.sqrt,
    Op.FLOOR: np.floor,
    Op.LESS: np.less,
}


class Term:
    """One operation.

    `depth` counts the loops, maps and searches whose variables it depends on, and `order` its place
    among all terms. A table has `rows`, each a value per lane, and operations act on every row.
    """

    __slots__ = ("args", "depth", "graph", "op", "order", "rows")

    def __init__(self, graph: Graph, op: Op, args: tuple[Scalar, ...], depth: int) -> None:
        self.graph = graph
        self.op = op
        self.args = args
        self.depth = depth
        self.rows: int = len(args) if op is Op.TABLE else max(map(rows_of, args), default=0)
        self.order = graph.size
        graph.size += 1

    def __bool__(self) -> bool:
        raise TypeError("a term's value is not known while the graph is built. Choose with `where`")

    # With an array on the other side, NumPy takes over and calls these for each entry.
    def __add__(self, other: Scalar) -> Scalar:
        return NotImplemented if isinstance(other, np.ndarray) else _sum(self, other)

    def __mul__(self, other: Scalar) -> Scalar:
        return NotImplemented if isinstance(other, np.ndarray) else _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Scalar:
        return self.args[0] if self.op is Op.NEG else self.graph.apply(Op.NEG, self)

    def __sub__(self, other: Scalar) -> Scalar:
        return self + -other

    def __rsub__(self, other: Scalar) -> Scalar:
        return -self + other

    def __truediv__(self, other: Scalar) -> Scalar:
        if isinstance(other, Term):
            return self.graph.apply(Op.DIV, self, other)
        return self * (1 / other)

    def __rtruediv__(self, other: float) -> Scalar:
        return 0.0 if other == 0 else self.graph.apply(Op.DIV, float(other), self)


type Scalar = Term | float


class Constant(Term):
    """A number that is rounded at every operation, just as a variable of that value would be.

    Plain floats are combined in double precision, and a division by one is a multiplication.
    """

    __slots__ = ("value",)

    def __init__(self, graph: Graph, value: float) -> None:
        super().__init__(graph, Op.CONSTANT, (), 0)
        self.value = value


class Typical(NamedTuple):
    """A normal distribution of an input's values, from which a back end can be tested."""

    mean: float = 0.0
    spread: float = 1.0


class Variable(Term):
    """An input of the computation, or the value that a loop, a map or a search is working on."""

    __slots__ = ("typical",)

    def __init__(self, graph: Graph, rows: int = 0, typical: Typical | None = None) -> None:
        super().__init__(graph, Op.VARIABLE, (), graph.depth)
        self.rows = rows
        self.typical = typical or Typical()


class Part(Term):
    """A row of a table, or one result of a loop, a map or a search."""

    __slots__ = ("index", "whole")

    def __init__(self, whole: Term, index: int, rows: int = 0) -> None:
        super().__init__(whole.graph, Op.PART, (whole,), whole.depth)
        self.whole = whole
        self.index = index
        self.rows = rows


class Branch(Term):
    """`value` where `condition` holds, and zero elsewhere.

    The `siblings` share the condition. A back end computes them together, and may skip the work
    that serves only them if the condition holds in no lane.
    """

    __slots__ = ("condition", "siblings", "value")

    def __init__(self, condition: Term, value: Term, siblings: list[Branch]) -> None:
        depth = max(condition.depth, value.depth)
        super().__init__(value.graph, Op.BRANCH, (condition, value), depth)
        self.condition = condition
        self.value = value
        self.siblings = siblings


@dataclass(frozen=True)
class LoopBody:
    """While `unfinished` holds in a lane, its `variables` take the values of the `updates`."""

    counter: Variable
    variables: list[Variable]
    initial: list[Scalar]
    unfinished: Scalar
    updates: list[Scalar]


class Loop(Term):
    """Its parts are the variables' last values. Its arguments are what it reads from outside."""

    __slots__ = ("body", "parts")

    def __init__(self, graph: Graph, body: LoopBody) -> None:
        outer = graph.read_from_outside([body.unfinished, *body.updates])
        super().__init__(graph, Op.LOOP, (*body.initial, *outer), graph.depth)
        self.body = body
        self.parts = [Part(self, index, x.rows) for index, x in enumerate(body.variables)]


@dataclass(frozen=True)
class MapBody:
    """For each row, the `outputs`. Where the table `wanted` is 0, they equal `otherwise`."""

    #: For each table that is read, the variable that stands for the row at hand.
    row_of: dict[Term, Variable]
    wanted: Term
    otherwise: list[Scalar]
    outputs: list[Scalar]


class Map(Term):
    """Its parts are tables of the outputs. Its arguments are all that it reads from outside."""

    __slots__ = ("body", "parts")

    def __init__(self, graph: Graph, body: MapBody) -> None:
        outer = graph.read_from_outside(body.outputs)
        super().__init__(graph, Op.MAP, (*body.row_of, *outer), graph.depth)
        self.body = body
        self.parts = [Part(self, index, body.wanted.rows) for index in range(len(body.outputs))]


@dataclass(frozen=True)
class SearchBody:
    """The work on each row of one table. Its flags are numbers, 1 or 0."""

    rows: int
    #: For each variable that stands for an entry of the row at hand, that entry of every row.
    columns: dict[Term, list[Scalar]]
    #: Where this is 0, so is every `kept`.
    wanted: Scalar
    #: For each of a row's candidates, whether it is kept, and its fields.
    kept: list[Scalar]
    fields: list[list[Scalar]]

    @property
    def outputs(self) -> list[Scalar]:
        """All that is computed for a row."""
        return [self.wanted, *self.kept, *itertools.chain(*self.fields)]


class Search(Term):
    """Each lane's first kept candidates, in `capacity` slots that are otherwise zero.

    Its parts are the count of all that were kept, and then each slot's fields.
    """

    __slots__ = ("bodies", "capacity", "fields", "parts", "unrolled")

    def __init__(self, graph: Graph, bodies: list[SearchBody], capacity: int) -> None:
        outer = graph.read_from_outside([output for body in bodies for output in body.outputs])
        entries = [x for body in bodies for column in body.columns.values() for x in column]
        super().__init__(graph, Op.SEARCH, tuple(dict.fromkeys([*entries, *outer])), graph.depth)
        self.bodies = bodies
        self.capacity = capacity
        self.fields = len(bodies[0].fields[0])
        self.parts = [Part(self, index) for index in range(1 + capacity * self.fields)]
        #: Builds the same parts without a loop, and so with a derivative.
        self.unrolled: Callable[[], list[Scalar]]


class Graph:
    """Owns the terms of one computation, for one floating-point type."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.size = 0
        self.depth = 0
        self._arrays: dict[str, Vector] = {}
        self._known: dict[tuple[Op | Scalar, ...], Term] = {}

    def term(self, op: Op, *args: Scalar) -> Term:
        """The one term for this operation on these arguments."""
        key = (op, *args)
        if key not in self._known:
            depth = max((arg.depth for arg in args if isinstance(arg, Term)), default=0)
            self._known[key] = Term(self, op, args, depth)
        return self._known[key]

    def constant(self, value: float) -> Scalar:
        """The value as a `Constant`, unless it is zero."""
        rounded = float(self.dtype.type(value))
        key = (Op.CONSTANT, rounded)
        if key not in self._known:
            self._known[key] = Constant(self, rounded)
        return self._known[key] if rounded else 0.0

    def apply(self, op: Op, *args: Scalar) -> Scalar:
        """As `term`, but arithmetic on constants alone is done now."""
        if op not in _ON_NUMBERS or not all(map(is_number, args)):
            return self.term(op, *args)
        with np.errstate(all="ignore"):
            result = _ON_NUMBERS[op](*(self.dtype.type(_number(arg)) for arg in args))
        return bool(result) if op is Op.LESS else self.constant(result)

    def numbers(self, constants: Vector) -> np.ndarray:
        """Floats and constants as an array of the graph's type."""
        return np.array([_number(constant) for constant in constants], self.dtype)

    def inputs(
        self, name: str, pattern: np.ndarray, mean: ArrayLike = 0.0, spread: ArrayLike = 1.0
    ) -> np.ndarray:
        """Variables for the entries of the input array `name`, with zeros outside `pattern`."""
        entries = np.full(pattern.shape, 0.0, object)
        means, spreads, _ = np.broadcast_arrays(mean, spread, pattern)
        for entry in map(tuple, np.argwhere(pattern)):
            entries[entry] = Variable(self, typical=Typical(means[entry], spreads[entry]))
        self._arrays[name] = entries.ravel()
        return entries

    def arrays_read(self, results: Iterable[np.ndarray]) -> dict[str, Vector]:
        """The input arrays that `results` depend on, flattened and by name."""
        needed = _ancestors(scalar for result in results for scalar in result.flat)
        return {name: array for name, array in self._arrays.items() if not needed.isdisjoint(array)}

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Variables made within belong to a loop, a map or a search."""
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1

    def read_from_outside(self, roots: list[Scalar]) -> list[Term]:
        """What the body that has just been built reads, and does not itself change."""
        inside = needed_for(roots, lambda term: term.depth <= self.depth)
        read = dict.fromkeys([*roots, *(arg for term in inside for arg in term.args)])
        return [term for term in read if isinstance(term, Term) and term.depth <= self.depth]


@dataclass(frozen=True, eq=False)
class Routine:
    """A computation from matrices to matrices, which is what a back end compiles.

    Each matrix has the lanes along `lane_axis`, and a vector's entries along its other axis. An
    operand's entries are variables, or zeros where nothing is read.
    """

    operands: Sequence[Vector]
    results: Sequence[Vector]
    lane_axis: int = 0

    @cached_property
    def graph(self) -> Graph:
        """The graph that its terms belong to."""
        return next(x.graph for operand in self.operands for x in operand if isinstance(x, Term))

    @property
    def dtype(self) -> np.dtype:
        """Of every operand and result."""
        return self.graph.dtype

    @property
    def outputs(self) -> list[Scalar]:
        """The entries of all the results."""
        return [scalar for result in self.results for scalar in result]

    @cached_property
    def entries_read(self) -> list[list[int]]:
        """For each operand, the places of the entries that a result depends on."""
        needed = _ancestors(self.outputs)
        return [[at for at, x in enumerate(operand) if x in needed] for operand in self.operands]

    def shapes(self, vectors: Iterable[Vector], like: Sequence[int]) -> list[jax.ShapeDtypeStruct]:
        """The matrices for these vectors, with as many lanes as a matrix of the shape `like`."""
        lanes = like[self.lane_axis]
        shapes = [(len(x), lanes) if self.lane_axis else (lanes, len(x)) for x in vectors]
        return [jax.ShapeDtypeStruct(shape, self.dtype) for shape in shapes]

    def result_shapes(self, like: Sequence[int]) -> list[jax.ShapeDtypeStruct]:
        """From the shape of an operand."""
        return self.shapes(self.results, like)

    def __repr__(self) -> str:
        return f"{list(map(len, self.operands))} to {list(map(len, self.results))}"


def rows_of(scalar: Scalar) -> int:
    """Zero, unless it is a table."""
    return scalar.rows if isinstance(scalar, Term) else 0


def is_zero(scalar: Scalar) -> bool:
    """True for a structural zero: one that holds in every lane and state."""
    return not isinstance(scalar, Term) and scalar == 0


def needed_for(
    roots: Iterable[Scalar],
    is_given: Callable[[Term], bool],
    args_of: Callable[[Term], Iterable[Scalar]] = operator.attrgetter("args"),
) -> list[Term]:
    """The terms that `roots` depend on, short of the given ones, in an order of evaluation."""
    found: set[Term] = set()
    pending = list(roots)
    while pending:
        term = pending.pop()
        if isinstance(term, Term) and term not in found and not is_given(term):
            found.add(term)
            pending.extend(args_of(term))
    return sorted(found, key=operator.attrgetter("order"))


def _ancestors(roots: Iterable[Scalar]) -> set[Term]:
    return set(needed_for(roots, lambda _: False))


def is_number(scalar: Scalar) -> bool:
    """True for a float or a `Constant`."""
    return isinstance(scalar, Constant) or not isinstance(scalar, Term)


def _number(scalar: Scalar) -> Scalar:
    return scalar.value if isinstance(scalar, Constant) else scalar


def _split_sign(scalar: Scalar) -> tuple[Scalar, bool]:
    """The scalar without a leading minus, and whether it had one."""
    if not isinstance(scalar, Term):
        return abs(float(scalar)), scalar < 0
    if isinstance(scalar, Constant) and scalar.value < 0:
        return -scalar, True
    return (scalar.args[0], True) if scalar.op is Op.NEG else (scalar, False)


def _ordered(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """One order for both a + b and b + a, so that they are the same term."""
    if isinstance(a, Term) and isinstance(b, Term) and b.order < a.order:
        return b, a
    return a, b


def _product(term: Term, other: Scalar) -> Scalar:
    if is_zero(other):
        return 0.0
    a, a_negative = _split_sign(term)
    b, b_negative = _split_sign(other)
    if _number(b) == 1 and not is_number(a):
        product = a
    elif _number(a) == 1 and not is_number(b):
        product = b
    else:
        product = term.graph.apply(Op.MUL, *_ordered(a, b))
    return -product if a_negative != b_negative else product


def _sum(term: Term, other: Scalar) -> Scalar:
    if is_zero(other):
        return term
    a, a_negative = _split_sign(term)
    b, b_negative = _split_sign(other)
    if a_negative != b_negative and a is b:
        return 0.0
    first, second = _ordered(a, b)
    total = term.graph.apply(Op.ADD if a_negative == b_negative else Op.SUB, first, second)
    first_negative = a_negative if first is a else b_negative
    return -total if first_negative else total
