"""A routine as the text of an LLVM function body, for a vector of lanes or for a single one.

Each operation is rounded by itself, as IEEE 754 says, and LLVM may neither reorder nor fuse any. So
a lane's result is the same at every width and on every processor. Fused multiply-adds would save
about a tenth of a kernel's time, but which products they took would depend on which zeros had
folded, and so on what other lanes shift.
"""

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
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
    Search,
    SearchBody,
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

#: The LLVM values of a term: one for each row of a table, and otherwise just one. That of a search
#: is the address of its parts.
Values = list[str]
Scope = dict[Term, Values]


class Body(NamedTuple):
    """It reads and writes through the pointers that `array_names` names."""

    text: str
    #: How many values it computes, which bounds how many it can spill to the stack.
    size: int
    #: The memory that it works in, which must be reserved at the very start of its function.
    frame: str
    #: The tables that it reads, which belong outside any function.
    constants: str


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
        self._frame: list[str] = []
        self._frame_size = 0
        self._constants: list[str] = []
        #: For the variables of a search, which are loaded only in the branch that needs them.
        self._loaders: dict[Term, Callable[[], str]] = {}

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
        return Body(
            text="\n".join(["br label %body", *self._lines]),
            size=len(self._lines) + self._frame_size,
            frame="\n".join(self._frame),
            constants="\n".join(self._constants),
        )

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
        if term in self._loaders:
            return [self._loaders[term]()]
        if isinstance(term, Constant):
            return [self._constant(term.value)]
        if isinstance(term, Search):
            return [self._search(term, scope)]
        if isinstance(term, Part) and isinstance(term.whole, Search):
            return [self._load(self._address(scope[term.whole][0], term.index))]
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

    def _reserve(self, size: int) -> str:
        name = self._fresh("%memory")
        self._frame.append(f"{name} = alloca {self._number}, i32 {size}")
        self._frame_size += size
        return name

    def _address(self, memory: str, place: int | str) -> str:
        return self.value(f"getelementptr {self._number}, ptr {memory}, i32 {place}")

    def _load(self, address: str) -> str:
        return self.value(f"load {self._number}, ptr {address}")

    def _store(self, value: str, address: str) -> None:
        self._lines.append(f"store {self._number} {value}, ptr {address}")

    @contextmanager
    def _repeated(self, times: int) -> Iterator[str]:
        """What is emitted within runs that many times. It gives the integer that counts them."""
        before = self._block
        each, last, after = map(self._fresh, ("each", "last", "after"))
        count, following = map(self._fresh, ("%v", "%v"))
        self._lines.append(f"br label %{each}")
        self._enter(each)
        self._lines.append(f"{count} = phi i32 [0, %{before}], [{following}, %{last}]")
        yield count
        self._lines.append(f"br label %{last}")
        self._enter(last)
        self._lines.append(f"{following} = add i32 {count}, 1")
        is_more = self.value(f"icmp ult i32 {following}, {times}")
        self._lines.append(f"br i1 {is_more}, label %{each}, label %{after}")
        self._enter(after)

    @contextmanager
    def _where_any(self, flags: str) -> Iterator[None]:
        """What is emitted within is skipped if no lane has its flag set."""
        taken, after = map(self._fresh, ("taken", "after"))
        self._jump_if_any(flags, taken, after)
        self._enter(taken)
        yield
        self._lines.append(f"br label %{after}")
        self._enter(after)

    def _is_positive(self, scalar: Scalar, scope: Scope) -> str:
        return self._operate(Op.LESS, self._constant(0.0), *self._evaluate([scalar], scope))

    def _search(self, term: Search, outer: Scope) -> str:
        """The memory that holds its parts.

        The tables' distinct entries go to memory too, where constant tables of places find them.
        """
        columns = [column for body in term.bodies for column in body.columns.values()]
        places = {x: place for place, x in enumerate(dict.fromkeys(itertools.chain(*columns)))}
        entries = self._reserve(len(places))
        for entry, place in places.items():
            self._store(self._read(entry, outer), self._address(entries, place))
        parts = self._cleared(len(term.parts))
        for body in term.bodies:
            with self._repeated(body.rows) as row:
                for variable, column in body.columns.items():
                    table = self._integers([places[entry] for entry in column])
                    self._loaders[variable] = partial(self._load_entry, entries, table, row)
                self._search_row(term, body, parts, dict(outer))
        return parts

    def _cleared(self, size: int) -> str:
        """Zeros for a search's parts. If it last kept nothing, as is usual, they still are."""
        parts = self._reserve(size)
        zero = self._constant(0.0)
        self._frame.append(f"store {self._number} {self._constant(1.0)}, ptr {parts}")
        with self._where_any(self._operate(Op.LESS, zero, self._load(parts))):
            for place in range(size):
                self._store(zero, self._address(parts, place))
        return parts

    def _integers(self, integers: list[int]) -> str:
        name = self._fresh("@table")
        listed = ", ".join(f"i32 {integer}" for integer in integers)
        self._constants.append(f"{name} = internal constant [{len(integers)} x i32] [{listed}]")
        return name

    def _load_entry(self, entries: str, table: str, row: str) -> str:
        address = self.value(f"getelementptr i32, ptr {table}, i32 {row}")
        return self._load(self._address(entries, self.value(f"load i32, ptr {address}")))

    def _search_row(self, term: Search, body: SearchBody, parts: str, scope: Scope) -> None:
        with self._where_any(self._is_positive(body.wanted, scope)):
            # Siblings are computed together, or each candidate would repeat the work they share.
            needed = needed_for(body.outputs, scope.__contains__, _always_reads)
            self._compute([*body.kept, *(x for x in needed if isinstance(x, Branch))], scope)
            for kept, fields in zip(body.kept, body.fields, strict=True):
                is_kept = self._is_positive(kept, scope)
                with self._where_any(is_kept):
                    self._append(term, parts, is_kept, self._evaluate(fields, dict(scope)))

    def _append(self, term: Search, parts: str, is_kept: str, fields: Values) -> None:
        """Put the fields in the first free slot of each lane that keeps them, and count them."""
        count = self._load(parts)
        more = self._operate(Op.ADD, count, self._constant(1.0))
        self._store(self._operate(Op.WHERE, is_kept, more, count), parts)
        free = self._operate(Op.WHERE, is_kept, count, self._constant(-1.0))
        with self._repeated(term.capacity) as slot:
            is_free = self.value(f"fcmp oeq {self._number} {free}, {self._in_every_lane(slot)}")
            with self._where_any(is_free):
                start = self._address(parts, self.value(f"mul i32 {slot}, {term.fields}"))
                for place, field in enumerate(fields, start=1):
                    address = self._address(start, place)
                    old = self._load(address)
                    self._store(self._operate(Op.WHERE, is_free, field, old), address)

    def _in_every_lane(self, integer: str) -> str:
        number = self.value(f"sitofp i32 {integer} to {self._element}")
        if self._width == 1:
            return number
        blank = f"{self._number} poison"
        first = self.value(f"insertelement {blank}, {self._element} {number}, i32 0")
        picks = f"<{self._width} x i32> zeroinitializer"
        return self.value(f"shufflevector {self._number} {first}, {blank}, {picks}")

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
