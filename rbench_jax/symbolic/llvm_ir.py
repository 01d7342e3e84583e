"""A routine as the text of an LLVM function body, for a vector of lanes or for a single one.

Each operation is rounded by itself, as IEEE 754 says, and LLVM may neither reorder nor fuse any. So
a lane's result is the same at every width and on every processor. Fused multiply-adds would save
about a tenth of a kernel's time, but which products they took would depend on which zeros had
folded, and so on what other lanes shift.
"""

import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rbench_jax.symbolic.ir import (
    Branch,
    Constant,
    Loop,
    Map,
    Op,
    Part,
    Routine,
    Scalar,
    Term,
    needed_for,
)

_INSTRUCTIONS = {
    Op.ADD: "fadd",
    Op.SUB: "fsub",
    Op.MUL: "fmul",
    Op.DIV: "fdiv",
    Op.NEG: "fneg",
    Op.LESS: "fcmp olt",
}
_INTRINSICS = {Op.ABS: "fabs", Op.SQRT: "sqrt", Op.FLOOR: "floor"}

#: The LLVM values of a term: one for each row of a table, and otherwise just one.
Values = list[str]
Scope = dict[Term, Values]


class Body(NamedTuple):
    """It reads and writes through the pointers that `array_names` names."""

    text: str
    #: How many values it computes, which bounds how many it can spill to the stack.
    size: int


def element_type(dtype: np.dtype) -> str:
    """LLVM's name for the type."""
    return {4: "float", 8: "double"}[dtype.itemsize]


def array_names(routine: Routine) -> list[str]:
    """The pointers to the operands, and then to the results."""
    return [f"%array{number}" for number in range(len(routine.operands) + len(routine.results))]


def one_lane(routine: Routine) -> Body:
    """Works in place on lane `%lane` of the arrays, which have `%lanes`. A GPU thread runs this."""
    emitter = _Emitter(routine.dtype, 1)

    def index(entry: int, size: int) -> str:
        if routine.lane_axis == 0:
            return emitter.value(f"add i64 {emitter.value(f'mul i64 %lane, {size}')}, {entry}")
        return emitter.value(f"add i64 {emitter.value(f'mul i64 %lanes, {entry}')}, %lane")

    return emitter.body(routine, index)


def one_vector(routine: Routine, width: int) -> Body:
    """Works on arrays of entries by `width` lanes."""
    return _Emitter(routine.dtype, width).body(routine, lambda entry, _: str(entry))


def _always_reads(term: Term) -> Sequence[Scalar]:
    return [term.condition] if isinstance(term, Branch) else term.args


class _Emitter:
    def __init__(self, dtype: np.dtype, width: int) -> None:
        self._dtype = dtype
        self._width = width
        self._element = element_type(dtype)
        self._number = f"<{width} x {self._element}>" if width > 1 else self._element
        self._flags = f"<{width} x i1>" if width > 1 else "i1"
        self._suffix = (f"v{width}" if width > 1 else "") + f"f{8 * dtype.itemsize}"
        self._lines: list[str] = []
        self._serial = itertools.count()
        self._block = ""

    def body(self, routine: Routine, index: Callable[[int, int], str]) -> Body:
        """`index` gives the place of an entry in its array, from its number and their count."""

        def pointer(array: str, entry: int, size: int) -> str:
            place = index(entry, size)
            return "ptr " + self.value(f"getelementptr {self._number}, ptr {array}, i64 {place}")

        self._enter("body")
        arrays = iter(array_names(routine))
        scope: Scope = {}
        for operand, entries in zip(routine.operands, routine.entries_read, strict=True):
            array = next(arrays)
            for entry in entries:
                source = pointer(array, entry, len(operand))
                scope[operand[entry]] = [self.value(f"load {self._number}, {source}")]
        self._compute(routine.outputs, scope)
        for array, result in zip(arrays, routine.results, strict=True):
            for entry, scalar in enumerate(result):
                target = pointer(array, entry, len(result))
                self._lines.append(f"store {self._number} {self._read(scalar, scope)}, {target}")
        return Body("\n".join(["br label %body", *self._lines]), len(self._lines))

    def value(self, instruction: str) -> str:
        """Append an instruction, and name its result."""
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return name

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._serial)}"

    def _enter(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block

    def _constant(self, number: float) -> str:
        bits = "0x" + struct.pack(">d", self._dtype.type(number)).hex()
        return f"splat ({self._element} {bits})" if self._width > 1 else bits

    def _read(self, scalar: Scalar, scope: Scope, row: int = 0) -> str:
        if not isinstance(scalar, Term):
            return self._constant(scalar)
        return scope[scalar][row if scalar.rows else 0]

    def _compute(self, outputs: Sequence[Scalar], scope: Scope) -> None:
        """Add the outputs, and all that they need, to the scope."""
        terms = needed_for(outputs, scope.__contains__, _always_reads)
        is_needed = set(terms).__contains__
        for term in terms:
            if term in scope:
                continue
            if isinstance(term, Branch):
                self._branches(list(filter(is_needed, term.siblings)), scope)
            elif isinstance(term, Loop):
                scope.update(zip(term.parts, self._loop(term, scope), strict=True))
            elif isinstance(term, Map):
                scope.update(zip(term.parts, self._map(term, scope), strict=True))
            else:
                scope[term] = self._values(term, scope)

    def _values(self, term: Term, scope: Scope) -> Values:
        if isinstance(term, Constant):
            return [self._constant(term.value)]
        if isinstance(term, Part):
            return [scope[term.whole][term.index]]
        if term.op is Op.TABLE:
            return [self._read(row, scope) for row in term.args]
        return [
            self._operate(term.op, *(self._read(arg, scope, row) for arg in term.args))
            for row in range(term.rows or 1)
        ]

    def _operate(self, op: Op, *args: str) -> str:
        if op is Op.WHERE:
            flags, yes, no = args
            number = self._number
            return self.value(f"select {self._flags} {flags}, {number} {yes}, {number} {no}")
        if op in _INTRINSICS:
            function = f"@llvm.{_INTRINSICS[op]}.{self._suffix}"
            return self.value(f"call {self._number} {function}({self._number} {args[0]})")
        return self.value(f"{_INSTRUCTIONS[op]} {self._number} {', '.join(args)}")

    def _jump_if_any(self, flags: str, then: str, otherwise: str) -> None:
        if self._width > 1:
            bits = self.value(f"bitcast {self._flags} {flags} to i{self._width}")
            flags = self.value(f"icmp ne i{self._width} {bits}, 0")
        self._lines.append(f"br i1 {flags}, label %{then}, label %{otherwise}")

    def _phi(self, *sources: tuple[str, str]) -> str:
        listed = ", ".join(f"[{value}, %{block}]" for value, block in sources)
        return f"phi {self._number} {listed}"

    def _if_any(self, flags: str, compute: Callable[[], Values], otherwise: Values) -> Values:
        """What `compute` emits, or `otherwise` if no lane has its flag set."""
        before = self._block
        taken = self._fresh("taken")
        after = self._fresh("after")
        self._jump_if_any(flags, taken, after)
        self._enter(taken)
        computed = compute()
        last = self._block
        self._lines.append(f"br label %{after}")
        self._enter(after)
        pairs = zip(computed, otherwise, strict=True)
        return [self.value(self._phi((new, last), (old, before))) for new, old in pairs]

    def _evaluate(self, outputs: Sequence[Scalar], scope: Scope) -> Values:
        self._compute(outputs, scope)
        return [self._read(output, scope) for output in outputs]

    def _branches(self, siblings: list[Branch], scope: Scope) -> None:
        flags = self._read(siblings[0].condition, scope)
        zero = self._constant(0.0)

        def compute() -> Values:
            values = self._evaluate([sibling.value for sibling in siblings], dict(scope))
            return [self._operate(Op.WHERE, flags, value, zero) for value in values]

        values = self._if_any(flags, compute, [zero] * len(siblings))
        scope.update((sibling, [value]) for sibling, value in zip(siblings, values, strict=True))

    def _map(self, term: Map, outer: Scope) -> list[Values]:
        """Unrolled, with a branch for each row, so that tables need no place in memory."""
        body = term.body
        rows = []
        for row, wanted in enumerate(outer[body.wanted]):
            at_hand = {variable: [outer[table][row]] for table, variable in body.row_of.items()}
            flags = self._operate(Op.LESS, self._constant(0.0), wanted)
            otherwise = [self._read(scalar, outer, row) for scalar in body.otherwise]
            compute = partial(self._evaluate, body.outputs, outer | at_hand)
            rows.append(self._if_any(flags, compute, otherwise))
        return [list(column) for column in zip(*rows, strict=True)]

    def _loop(self, term: Loop, outer: Scope) -> list[Values]:
        body = term.body
        carried = [[self._fresh("%v") for _ in range(x.rows or 1)] for x in body.variables]
        names = list(itertools.chain(*carried))
        counter = self._fresh("%v")
        scope = outer | dict(zip(body.variables, carried, strict=True)) | {body.counter: [counter]}

        def flattened(scalars: Iterable[Scalar]) -> Values:
            pairs = zip(scalars, carried, strict=True)
            return [self._read(x, scope, row) for x, rows in pairs for row in range(len(rows))]

        before = self._block
        head, again, after = map(self._fresh, ("head", "again", "after"))
        self._lines.append(f"br label %{head}")
        self._enter(head)
        top = len(self._lines)
        (unfinished,) = self._evaluate([body.unfinished], scope)
        self._jump_if_any(unfinished, again, after)
        self._enter(again)
        self._compute(body.updates, scope)
        updates = flattened(body.updates)
        if self._width > 1:  # a lane that has finished holds still
            updates = list(map(partial(self._operate, Op.WHERE, unfinished), updates, names))
        updates.append(self._operate(Op.ADD, counter, self._constant(1.0)))
        self._lines.append(f"br label %{head}")
        starts = [*flattened(body.initial), self._constant(0.0)]
        self._lines[top:top] = [
            f"{name} = {self._phi((start, before), (update, self._block))}"
            for name, start, update in zip([*names, counter], starts, updates, strict=True)
        ]
        self._enter(after)
        return carried
