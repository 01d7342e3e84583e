"""A digest of the code that makes an environment, which decides a score as much as a model does."""

import dataclasses
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np
from gymnasium import Space

from rbench_jax.files.digest import digest

_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
_PLAIN = (str, bytes, int, float, type(None), np.generic, PurePath, range, slice, Space)
_BOOKKEEPING = ("__slotnames__", "__firstlineno__", "__annotations_cache__")


def _library(module_name: str | None) -> str | None:
    """The name and version of an installed package. None for the user's own code."""
    name = str(module_name).partition(".")[0]
    package = sys.modules.get(name)
    is_installed = str(getattr(package, "__file__", "")).startswith(_INSTALLED)
    if is_installed or name in ("rbench_jax", *sys.builtin_module_names):
        return f"{name} {getattr(package, '__version__', '')}"
    return None


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _reached_by(function: FunctionType) -> list[object]:
    """Its code, and the values and attributes of the user's modules that this names."""
    names = sorted(set(_names_in(function.__code__)))
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            named.append(cell.cell_contents)
    modules = [
        part for part in named if isinstance(part, ModuleType) and not _library(part.__name__)
    ]
    named += [vars(module).get(name) for module in modules for name in names]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *named]


def _parts(value: object) -> list[object]:
    """What a value is made of, as far as the user's own code goes."""
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, FunctionType | type) and (library := _library(value.__module__)):
        return [library, value.__qualname__]
    if isinstance(value, FunctionType):
        return _reached_by(value)
    if isinstance(value, type):
        members = {name: part for name, part in vars(value).items() if name not in _BOOKKEEPING}
        return [value.__bases__, members]
    attributes = getattr(value, "__dict__", {})
    is_open = dataclasses.is_dataclass(value) or not _library(type(value).__module__)
    return [type(value), attributes if is_open else attributes.get("__wrapped__")]


def digest_values(*values: object) -> str:
    """Of functions and classes with all of the user's own that they reach, and of plain data."""
    # By id, each value's number. The value is kept alive too, so that no id is used twice.
    seen: dict[int, tuple[int, object]] = {}

    def described(value: object) -> object:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, np.ndarray):
            return described(value.tolist()) if value.dtype == object else digest(None, value)
        if id(value) in seen and not isinstance(value, tuple):
            return seen[id(value)][0]
        seen.setdefault(id(value), (len(seen), value))
        return list(map(described, _parts(value)))

    return digest(described(values))
