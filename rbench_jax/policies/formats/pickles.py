"""Read pickles, PyTorch's included, without importing or calling anything that they name.

Every global becomes an inert record of its name and arguments. Arrays are rebuilt from the records.
"""

import io
import operator
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from rbench_jax.policies import budget
from rbench_jax.policies.formats.archive import read_member
from rbench_jax.policies.formats.pickle_machine import Record, set_items, unpickle

#: Where a pickled object's class goes, as `module.Name`, beside its attributes.
CLASS = "__class__"

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_AXES = 32
_STORAGE_TYPES = {
    "Double": "<f8",
    "Float": "<f4",
    "Half": "<f2",
    "BFloat16": ml_dtypes.bfloat16,
    "Long": "<i8",
    "Int": "<i4",
    "Short": "<i2",
    "Char": "i1",
    "Byte": "u1",
    "Bool": "?",
}


@dataclass
class _Storage:
    """The numbers behind some tensors. They come after the pickle, which only declares them."""

    dtype: np.dtype
    count: int
    raw: bytes = b""

    def fill(self, raw: bytes) -> None:
        if len(raw) != self.count * self.dtype.itemsize:
            raise EOFError("a tensor is cut short")
        self.raw = raw


class _Storages(dict[str, _Storage]):
    def declare(self, reference: list[Any]) -> object:
        """The storage that a persistent id stands for. Its device tag plays no part."""
        if reference[0] != "storage":
            return reference[1]
        kind, key, _device, count = reference[1:5]
        if not isinstance(key, str):
            raise TypeError("a storage has no name")
        dtype = np.dtype(_STORAGE_TYPES.get(kind.name.removesuffix("Storage"), "u1"))
        return self.setdefault(key, _Storage(dtype, operator.index(count)))


def _tensor(storage: _Storage, offset: int, shape: list[int], strides: list[int]) -> np.ndarray:
    numbers = (offset, *shape[:_MAX_AXES], *strides[:_MAX_AXES])
    if len(shape) > _MAX_AXES or not all(0 <= number < 2**63 for number in numbers):
        raise ValueError("a tensor has an impossible shape")
    if 0 in shape:
        return np.empty(shape, storage.dtype)
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if last >= storage.count:
        raise ValueError("a tensor reaches outside its storage")
    itemsize = storage.dtype.itemsize
    steps = [stride * itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage.raw, offset * itemsize, steps)


def _as_bytes(raw: bytes | str) -> bytes:
    if not isinstance(raw, str):
        return raw
    budget.spend(len(raw))
    return raw.encode("latin1")


def _array(
    raw: bytes | str,
    dtype: np.dtype | None,
    shape: Sequence[int] = (),
    order: Literal["C", "F"] = "C",
) -> np.ndarray | None:
    if not isinstance(dtype, np.dtype):
        return None
    return np.frombuffer(_as_bytes(raw), dtype).reshape(shape, order=order)


def _from_state(
    shape: Sequence[int], dtype: np.dtype | None, is_fortran: bool, raw: bytes | str | list[object]
) -> object:
    """An array of objects becomes a flat list."""
    return raw if isinstance(raw, list) else _array(raw, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(
    raw: bytes | str,
    dtype: np.dtype | None,
    shape: Sequence[int],
    order: Literal["C", "F"],
    axes: list[int] | None = None,
) -> np.ndarray | None:
    """A transposed array, such as a batch of images, is stored as it lies in memory."""
    array = _array(raw, dtype, shape, "C" if axes else order)
    return array.transpose(axes) if axes and array is not None else array


def _dtype(
    args: list[str | dict[str, str]], state: list[Literal["<", ">", "|"]]
) -> np.dtype | None:
    if isinstance(args[0], dict):  # a type that NumPy itself does not have
        return np.dtype(ml_dtypes.bfloat16) if args[0] == {CLASS: "ml_dtypes.bfloat16"} else None
    is_numeric = re.fullmatch(r"[fiub]\d\d?", args[0])
    return np.dtype(args[0]).newbyteorder(state[1]) if is_numeric else None


def _nested_pickle(args: list[bytes], _state: object) -> object:
    budget.spend(len(args[0]))
    return read_pickle(args[0])


_BUILDERS: dict[str, Callable[..., object]] = {
    "_rebuild_tensor": lambda args, _: _tensor(*args[:4]),
    "_rebuild_tensor_v2": lambda args, _: _tensor(*args[:4]),
    "_rebuild_parameter": lambda args, _: args[0],
    "_rebuild_parameter_with_state": lambda args, _: args[0],
    "_load_from_bytes": _nested_pickle,
    "encode": lambda args, _: _as_bytes(args[0]),
    "bytes": lambda *_: b"",
    "dtype": _dtype,
    "scalar": lambda args, _: _array(args[1], args[0]),
    "_frombuffer": lambda args, _: _from_buffer(*args),
    "_reconstruct": lambda _, state: _from_state(*state[1:]),
    # JAX's arrays, now and before 0.4, wrap NumPy's.
    "_reconstruct_array": lambda args, _: _from_state(*args[2][1:]),
    "reconstruct_device_array": lambda args, _: _from_state(*args[2][1:]),
    "FrozenDict": lambda args, state: args[0] if args else state["_dict"],
    "set": lambda args, _: args[0] if args else [],
}


def _plain(value: object, done: dict[int, object]) -> Any:
    """Only dicts, lists, arrays and scalars. An object becomes the dict of its attributes."""
    if not isinstance(value, dict | list | Record):
        return value
    if id(value) not in done:
        done[id(value)] = None  # where a structure contains itself
        if isinstance(value, dict):
            done[id(value)] = {key: _plain(item, done) for key, item in value.items()}
        elif isinstance(value, list):
            done[id(value)] = [_plain(item, done) for item in value]
        else:
            done[id(value)] = _built(value, done)
    return done[id(value)]


def _built(record: Record, done: dict[int, object]) -> object:
    if record.name in _BUILDERS and record.args != ():
        args = _plain(record.args, done)
        state = _plain(record.state, done)
        return _BUILDERS[record.name](args, state)
    if record.name == "OrderedDict":
        pairs = _plain(record.args[0], done) if record.args else []
    else:
        attributes = _plain(record.state, done) if isinstance(record.state, dict) else {}
        pairs = [*(attributes or {}).items(), (CLASS, f"{record.module}.{record.name}")]
    budget.spend(budget.OBJECT_BYTES * len(pairs) + len(record.module) + len(record.name))
    built: dict[str | int, object] = {}
    set_items(built, pairs)
    return built | _plain(record.items, done)


def read_pickle(raw: bytes, member: str = "data.pkl") -> Any:
    """A plain pickle, or either of the layouts that `torch.save` has used.

    Of PyTorch's zip, the pickle called `member` is read.
    """
    stream = io.BytesIO(raw)
    records = _read_torch_zip(stream, member) if raw.startswith(b"PK") else _read_stream(stream)
    content = _plain(records, {})
    budget.require_unshared(content)
    return content


def _read_torch_zip(stream: io.BytesIO, member: str) -> object:
    storages = _Storages()
    with zipfile.ZipFile(stream) as archive:
        budget.spend(budget.OBJECT_BYTES * len(archive.infolist()))
        name = next(name for name in archive.namelist() if name.endswith(member))
        content = unpickle(io.BytesIO(read_member(archive, name)), storages.declare)
        for key, storage in storages.items():
            storage.fill(read_member(archive, f"{name.removesuffix('.pkl')}/{key}"))
    return content


def _read_stream(stream: io.BytesIO) -> object:
    storages = _Storages()
    first = unpickle(stream, storages.declare)
    if not (isinstance(first, int) and first == _TORCH_MAGIC):
        return first
    _version, _system, content, keys = (unpickle(stream, storages.declare) for _ in range(4))
    if set(keys) != set(storages):
        raise EOFError("tensors are missing")
    for key in keys:
        stream.read(8)  # the length, which the pickle gave too
        storage = storages[key]
        storage.fill(stream.read(storage.count * storage.dtype.itemsize))
    return content
