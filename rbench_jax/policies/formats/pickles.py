"""Read pickles, PyTorch's included, without importing or calling anything that they name.

Every global becomes an inert record of its name and arguments. Arrays are then rebuilt from those records.
"""

import io
import math
import pickle
from collections.abc import Callable
from typing import IO, Any

import ml_dtypes
import numpy as np

from rbench_jax.policies.formats.archive import open_zip, refuse_too_large

#: Where a pickled object's class name goes, beside its attributes.
CLASS = "__class__"

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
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


class _Record:
    name = ""
    args: tuple[Any, ...]
    items: dict[Any, Any]
    state: Any = None

    def __new__(cls, *args: Any, **_: Any) -> "_Record":
        record = super().__new__(cls)
        record.args, record.items = args, {}
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def __call__(self, *args: Any) -> "_Record":
        return _Record(*args)

    def extend(self, _values: Any) -> None: ...


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, np.ndarray] = {}

    def find_class(self, module: str, name: str) -> Any:
        return type("Record", (_Record,), {"name": name})

    def persistent_load(self, reference: Any) -> Any:
        """An empty storage, which is filled once the pickle has been read. Its device tag plays no part."""
        if reference[0] != "storage":
            return reference[1]
        _, kind, key, _, count, *_ = reference
        if key not in self.storages:
            dtype = np.dtype(_STORAGE_TYPES.get(kind.name.removesuffix("Storage"), "u1"))
            refuse_too_large(count * dtype.itemsize + sum(storage.nbytes for storage in self.storages.values()))
            self.storages[key] = np.empty(count, dtype)
        return self.storages[key]


def _tensor(storage: np.ndarray, offset: int, shape: list[int], strides: list[int], *_: Any) -> np.ndarray:
    refuse_too_large(math.prod(shape) * storage.itemsize)
    # Unlike `as_strided`, this constructor checks that the view stays inside its buffer.
    steps = [stride * storage.itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage.view(np.uint8), offset * storage.itemsize, steps)


def _array(raw: bytes | str, dtype: np.dtype | None, shape: Any = (), order: str = "C") -> np.ndarray | None:
    if dtype is None:
        return None
    return np.frombuffer(raw.encode("latin1") if isinstance(raw, str) else raw, dtype).reshape(shape, order=order)  # type: ignore[call-overload]


def _dtype(args: list[Any], state: Any) -> np.dtype | None:
    return np.dtype(args[0]).newbyteorder(state[1]) if args[0][0] in "fiub" else None


_BUILDERS: dict[str, Callable[[Any, Any], Any]] = {
    "_rebuild_tensor": lambda args, _: _tensor(*args),
    "_rebuild_tensor_v2": lambda args, _: _tensor(*args),
    "_rebuild_parameter": lambda args, _: args[0],
    "_load_from_bytes": lambda args, _: read_pickle(io.BytesIO(args[0])),
    "encode": lambda args, _: args[0].encode("latin1"),
    "bytes": lambda *_: b"",
    "dtype": _dtype,
    "scalar": lambda args, _: _array(args[1], args[0]),
    "_frombuffer": lambda args, _: _array(*args[:4]),
    "_reconstruct": lambda _, state: _array(state[4], state[2], state[1], "F" if state[3] else "C"),
}


def _plain(value: Any, done: dict[int, Any]) -> Any:
    """Only dicts, lists, arrays and scalars. An object becomes the dict of its attributes."""
    if not isinstance(value, dict | list | tuple | _Record):
        return value
    if id(value) not in done:
        done[id(value)] = None  # where a structure contains itself
        if isinstance(value, dict):
            done[id(value)] = {key: _plain(item, done) for key, item in value.items()}
        elif not isinstance(value, _Record):
            done[id(value)] = [_plain(item, done) for item in value]
        elif value.name in _BUILDERS:
            done[id(value)] = _BUILDERS[value.name](_plain(value.args, done), _plain(value.state, done))
        elif value.name == "OrderedDict":
            done[id(value)] = dict(*_plain(value.args, done)) | _plain(value.items, done)
        else:
            attributes = _plain(value.state, done) if isinstance(value.state, dict) else {}
            done[id(value)] = attributes | _plain(value.items, done) | {CLASS: value.name}
    return done[id(value)]


def read_pickle(file: IO[bytes]) -> Any:
    """A plain pickle, or either of the layouts that `torch.save` has used."""
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    return _plain(_read_torch_zip(file) if is_zip else _read_stream(file), {})


def _fill(storage: np.ndarray, raw: bytes) -> None:
    if len(raw) != storage.nbytes:
        raise EOFError("a tensor is cut short")
    storage[:] = np.frombuffer(raw, storage.dtype)


def _read_torch_zip(file: IO[bytes]) -> Any:
    with open_zip(file) as archive:
        name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
        unpickler = _Unpickler(io.BytesIO(archive.read(name)))
        content = unpickler.load()
        for key, storage in unpickler.storages.items():
            _fill(storage, archive.read(f"{name.removesuffix('.pkl')}/{key}"))
    return content


def _read_stream(file: IO[bytes]) -> Any:
    first = _Unpickler(file).load()
    if not (isinstance(first, int) and first == _TORCH_MAGIC):
        return first
    for _ in ("protocol version", "system information"):
        _Unpickler(file).load()
    unpickler = _Unpickler(file)
    content = unpickler.load()
    keys = _Unpickler(file).load()
    if set(keys) != set(unpickler.storages):
        raise EOFError("tensors are missing")
    for key in keys:
        file.read(8)  # the length, which the pickle gave too
        _fill(unpickler.storages[key], file.read(unpickler.storages[key].nbytes))
    return content
