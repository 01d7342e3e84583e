"""Read what a TorchScript module computes.

Its code is parsed, and never run. `forward` is followed with a stand-in for the observation, which
collects the steps that are applied to it.
"""

import ast
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies import budget
from rbench_jax.policies.formats.archive import read_file, read_member
from rbench_jax.policies.formats.pickles import CLASS, read_pickle
from rbench_jax.policies.formats.tensors import Tree
from rbench_jax.policies.formats.torchscript_operators import Flow, Unknown, Value, apply
from rbench_jax.policies.sequential import Program

_MOST_EXPRESSIONS = 50 * budget.MAX_OPERATIONS
#: What a syntax tree takes for each byte of its source, at most.
_BYTES_PER_CODE_BYTE = 600
#: Each gives its last argument.
_CASTS = {"annotate", "unchecked_cast", "bool", "float", "ops.prim.NumToTensor"}

_Scope = dict[str, Value]


class _Name(NamedTuple):
    """A dotted name that is no variable, such as `torch.relu`."""

    dotted: str


class _Method(NamedTuple):
    definition: ast.FunctionDef
    owner: Tree


def _unsupported(what: str) -> InputError:
    return InputError(
        f"its TorchScript needs {what}, which is not reproduced here. Export the actor to ONNX"
    )


def program(path: Path, module: Tree) -> Program:
    """The steps from the observation to the first output of `forward`."""
    reader = _Reader(_definitions(path), read_pickle(read_file(path), "/constants.pkl"))
    forward = reader.attribute(module, "forward")
    if not isinstance(forward, _Method):
        raise InputError("its TorchScript module has no `forward`. Trace the actor itself")
    result = reader.call(forward, [Flow()], {})
    outputs = result if isinstance(result, list) else [result]
    if not isinstance(outputs[0], Flow):
        is_unknown = isinstance(outputs[0], Unknown)
        raise _unsupported(outputs[0].cause if is_unknown else "an output that is no tensor")
    return Program(list(outputs[0].steps), is_only_output=len(outputs) == 1)


def _definitions(path: Path) -> dict[str, ast.FunctionDef]:
    """Every function and method by its full name."""
    found = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            _, is_code, file = member.partition("/code/")
            if not (is_code and file.endswith(".py")):
                continue
            source = read_member(archive, member)
            budget.spend(_BYTES_PER_CODE_BYTE * len(source))
            package = file.removesuffix(".py").replace("/", ".")
            for node in ast.parse(source).body:
                is_class = isinstance(node, ast.ClassDef)
                owner = f"{package}.{node.name}" if isinstance(node, ast.ClassDef) else package
                for part in ast.iter_child_nodes(node) if is_class else [node]:
                    if isinstance(part, ast.FunctionDef):
                        budget.spend(len(owner))
                        found[f"{owner}.{part.name}"] = part
    return found


class _Reader:
    def __init__(self, definitions: dict[str, ast.FunctionDef], constants: list[Value]) -> None:
        self.definitions = definitions
        self.constants = {f"CONSTANTS.c{index}": value for index, value in enumerate(constants)}
        self.expressions = 0
        #: How many branches are being followed without knowing that they are taken.
        self.open_branches = 0

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, _Name):
            dotted = f"{owner.dotted}.{name}"
            budget.spend(len(dotted))
            return self.constants.get(dotted, _Name(dotted))
        if not isinstance(owner, dict):
            return Unknown(f"the attribute {name}")
        if name == "training":
            return False
        if definition := self.definitions.get(f"{owner.get(CLASS)}.{name}"):
            return _Method(definition, owner)
        return owner.get(name, Unknown(f"the attribute {name}"))

    def call(self, called: Value, args: list[Value], keywords: _Scope) -> Value:
        if isinstance(called, _Method):
            return self.run(called.definition, [called.owner, *args], keywords)
        if not isinstance(called, _Name):
            raise _unsupported("a call of something that the file does not define")
        name = called.dotted
        if name in self.definitions:
            return self.run(self.definitions[name], args, keywords)
        if name == "getattr":
            return self.attribute(*args)
        if name in _CASTS or (name == "int" and isinstance(args[0], int)):
            return args[-1]
        if not name.startswith("torch."):
            return Unknown(name)
        name = name.removeprefix("torch.")
        if name.endswith("_") and not name.endswith("__"):
            if self.open_branches:
                raise _unsupported(f"torch.{name} in a branch")
            return _in_place(name, args, keywords)
        return apply(name, args, keywords)

    def run(self, function: ast.FunctionDef, args: list[Value], keywords: _Scope) -> Value:
        names = [parameter.arg for parameter in function.args.args]
        defaults = [self.value(default, {}) for default in function.args.defaults]
        scope = dict(zip(names[::-1], defaults[::-1], strict=False))
        scope |= dict(zip(names, args, strict=False)) | keywords
        if missing := [name for name in names if name not in scope]:
            raise _unsupported(f"a second input, {missing[0]!r}")
        *body, last = function.body
        if not isinstance(last, ast.Return):
            raise _unsupported("a function that does not end by returning")
        self.block(body, scope)
        return last.value and self.value(last.value, scope)

    def block(self, statements: list[ast.stmt], scope: _Scope) -> None:
        for statement in statements:
            self.count()
            match statement:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    _assign(target, self.value(value, scope), scope)
                case ast.Expr(value):
                    self.value(value, scope)
                case ast.If():
                    self.branch(statement, scope)
                case ast.Pass():
                    pass
                case _:
                    raise _unsupported(f"a `{type(statement).__name__.lower()}` statement")

    def branch(self, statement: ast.If, scope: _Scope) -> None:
        test = self.value(statement.test, scope)
        if isinstance(test, bool | np.bool_):
            self.block(statement.body if test else statement.orelse, scope)
        elif _raises(statement.body) or _raises(statement.orelse):  # a check of the input
            self.block(statement.orelse if _raises(statement.body) else statement.body, scope)
        else:
            self.either(statement, scope)

    def either(self, statement: ast.If, scope: _Scope) -> None:
        """Follow both branches. What they leave different is unknown."""
        budget.spend(budget.OBJECT_BYTES * len(scope))
        other = dict(scope)
        self.open_branches += 1
        self.block(statement.body, scope)
        self.block(statement.orelse, other)
        self.open_branches -= 1
        for name in scope.keys() | other.keys():
            if scope.get(name) is not other.get(name):
                scope[name] = Unknown("a branch that depends on the observation")

    def count(self) -> None:
        self.expressions += 1
        if self.expressions > _MOST_EXPRESSIONS:
            raise InputError(f"its TorchScript is past the limit of {_MOST_EXPRESSIONS:,} steps")

    def value(self, node: ast.expr, scope: _Scope) -> Value:
        self.count()
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.Name(name):
                return scope.get(name, _Name(name))
            case ast.Attribute(owner, name):
                return self.attribute(self.value(owner, scope), name)
            case ast.Tuple(items) | ast.List(items):
                return [self.value(item, scope) for item in items]
            case ast.Subscript(owner, ast.Constant(int() as index)):
                listed = self.value(owner, scope)
                return listed[index] if isinstance(listed, list) else _as_unknown(listed)
            case ast.Call(function, args, keywords):
                return self.call(
                    self.value(function, scope),
                    [self.value(arg, scope) for arg in args],
                    {str(keyword.arg): self.value(keyword.value, scope) for keyword in keywords},
                )
        return Unknown(f"an expression of the kind {type(node).__name__}")


def _as_unknown(value: Value) -> Unknown:
    return value if isinstance(value, Unknown) else Unknown("a part of a tensor")


def _raises(statements: list[ast.stmt]) -> bool:
    calls = (statement.value for statement in statements if isinstance(statement, ast.Expr))
    called = (call.func for call in calls if isinstance(call, ast.Call))
    return any(isinstance(name, ast.Attribute) and name.attr == "RaiseException" for name in called)


def _assign(target: ast.expr, value: Value, scope: _Scope) -> None:
    match target:
        case ast.Name(name):
            scope[name] = value
        case ast.Tuple(targets):
            values = value if isinstance(value, list) else [_as_unknown(value)] * len(targets)
            for part, item in zip(targets, values, strict=True):
                _assign(part, item, scope)
        case _:
            raise _unsupported("a state that changes from step to step")


def _in_place(name: str, args: list[Value], keywords: _Scope) -> Flow:
    """Anything but a whole vector might share its memory with the action, or be a state."""
    target = args[0]
    result = apply(name.removesuffix("_"), args, keywords)
    if not (isinstance(target, Flow) and isinstance(result, Flow)) or target.is_shared:
        raise _unsupported(f"torch.{name}")
    target.steps = result.steps
    return target
