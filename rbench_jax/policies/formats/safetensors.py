"""The safetensors format: a header's length, a JSON header, and then the raw arrays."""

import ml_dtypes
import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.formats.archive import parse_json
from rbench_jax.policies.formats.tensors import Tree

_LENGTH_BYTES = 8
_TYPES = {
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
    "BF16": ml_dtypes.bfloat16,
    "BOOL": "?",
}


def is_safetensors(start: bytes) -> bool:
    """The format has no magic number, but no header is longer than 4 GB."""
    return start[4 : _LENGTH_BYTES + 1] == b"\0\0\0\0{"


def read(raw: bytes) -> Tree:
    """The arrays by name, as views of `raw`."""
    end_of_header = _LENGTH_BYTES + int.from_bytes(raw[:_LENGTH_BYTES], "little")
    header = parse_json(raw[_LENGTH_BYTES:end_of_header])
    data = memoryview(raw)[end_of_header:]
    tree: Tree = {}
    for name, entry in header.items():
        if name == "__metadata__":
            continue
        if entry["dtype"] not in _TYPES:
            raise InputError(f"{name!r} has the type {entry['dtype']}. Save it in float32")
        start, end = entry["data_offsets"]
        if not 0 <= start <= end <= len(data):
            raise EOFError("a tensor is cut short")
        tree[name] = np.frombuffer(data[start:end], _TYPES[entry["dtype"]]).reshape(entry["shape"])
    return tree
