"""Carry out a pickle's opcodes on inert records.

`pickle.Unpickler` cannot be held to a budget: it sizes its memo by the largest index that it is
given, and hashes keys of any depth. So `pickletools` parses, and the objects are put together here.
"""

import pickletools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from rbench_jax.policies import budget

_LONGEST_KEY = 500
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_SHORT_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BYTEARRAY8"),
}


@dataclass(eq=False, slots=True, repr=False)
class Record:
    """Stands for a class or function that a pickle names, or for the result of calling one."""

    name: str
    args: Sequence[object] = ()
    module: str = ""
    state: object = None
    items: dict[str | int, object] = field(default_factory=dict)

    def call(self, args: Sequence[object]) -> Record:
        """What calling it would give."""
        return Record(self.name, args, self.module)


def _global(module: object, name: object) -> Record:
    if not (isinstance(module, str) and isinstance(name, str)):
        return Record("")
    return Record(name[:_LONGEST_KEY], module=module[:_LONGEST_KEY])


def set_items(target: dict[str | int, object], pairs: Iterable[Sequence[object]]) -> None:
    """Add pairs to a dict. A key that could be slow to hash is no name, and gets a stand-in."""
    for key, value in pairs:
        if isinstance(key, str | int) and _is_short(key):
            target[key] = value
        else:
            target[f"<key {len(target)}>"] = value


def _is_short(key: str | int) -> bool:
    return len(key) <= _LONGEST_KEY if isinstance(key, str) else key.bit_length() < 60


class _Machine:
    def __init__(self, persistent_load: Callable[..., object]) -> None:
        self.persistent_load = persistent_load
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[str, object] = {}

    def pop(self, count: int) -> list[Any]:
        if not 0 <= count <= len(self.stack):
            raise ValueError("the pickle's stack is empty")
        start = len(self.stack) - count
        values = self.stack[start:]
        del self.stack[start:]
        return values

    def pop_to_mark(self) -> list[Any]:
        return self.pop(len(self.stack) - self.marks.pop())

    def append(self, values: list[object]) -> None:
        if not isinstance(self.stack[-1], Record):
            self.stack[-1].extend(values)

    def assign(self, values: list[object]) -> None:
        target = self.stack[-1].items if isinstance(self.stack[-1], Record) else self.stack[-1]
        set_items(target, zip(values[::2], values[1::2], strict=True))

    def step(self, opcode: str, argument: Any) -> None:
        push = self.stack.append
        match opcode:
            case _ if opcode in _LITERALS:
                push(argument)
            case _ if opcode in _CONSTANTS:
                push(_CONSTANTS[opcode])
            case _ if opcode in _SHORT_TUPLES:
                push(self.pop(_SHORT_TUPLES[opcode]))
            case "MEMOIZE":
                self.memo[str(len(self.memo))] = self.stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self.memo[str(argument)] = self.stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                push(self.memo[str(argument)])
            case "MARK":
                self.marks.append(len(self.stack))
            case "POP":
                self.pop(1)
            case "POP_MARK":
                self.pop_to_mark()
            case "DUP":
                push(self.stack[-1])
            case "EMPTY_LIST" | "EMPTY_SET":
                push([])
            case "LIST" | "TUPLE" | "FROZENSET":
                push(self.pop_to_mark())
            case "APPEND":
                self.append(self.pop(1))
            case "APPENDS" | "ADDITEMS":
                self.append(self.pop_to_mark())
            case "EMPTY_DICT":
                push({})
            case "DICT":
                values = self.pop_to_mark()
                push({})
                self.assign(values)
            case "SETITEM":
                self.assign(self.pop(2))
            case "SETITEMS":
                self.assign(self.pop_to_mark())
            case "GLOBAL":
                push(_global(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                push(_global(*self.pop(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                called, args, *_keywords = self.pop(3 if opcode == "NEWOBJ_EX" else 2)
                push(called.call(args))
            case "INST":
                push(_global(*argument.split(" ", 1)).call(self.pop_to_mark()))
            case "OBJ":
                called, *args = self.pop_to_mark()
                push(called.call(args))
            case "BUILD":
                (state,) = self.pop(1)
                self.stack[-1].state = state
            case "BINPERSID":
                push(self.persistent_load(*self.pop(1)))
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case _:
                raise ValueError(f"the pickle opcode {opcode} is not supported")


def unpickle(stream: IO[bytes], persistent_load: Callable[..., object]) -> Any:
    """The next pickle in `stream`, as records, dicts, scalars, and lists for any sequence."""
    machine = _Machine(persistent_load)
    for opcode, argument, _ in pickletools.genops(stream):
        budget.spend(budget.OBJECT_BYTES)
        machine.step(opcode.name, argument)
    return machine.stack.pop()
