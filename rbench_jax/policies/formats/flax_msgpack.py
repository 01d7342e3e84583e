"""What `flax.serialization.to_bytes` writes: MessagePack, with arrays as an extension type."""

import re
from collections.abc import Sized
from typing import Any

import ml_dtypes
import msgpack
import numpy as np

from rbench_jax.policies import budget

_ARRAY_CODES = (1, 3)  # an array, and a NumPy scalar
#: Room for a list is taken as soon as its length is read. Flax writes its own lists as dicts.
_LONGEST_LIST = 1024
_MOST_AXES = 32


def is_msgpack(start: bytes) -> bool:
    """Whether it begins as a dict or a short list does."""
    return bool(start) and (0x81 <= start[0] <= 0x9F or start[0] in (0xDE, 0xDF))


def _counted[Container: Sized](container: Container) -> Container:
    budget.spend(budget.OBJECT_BYTES * (1 + len(container)))
    return container


def _array(code: int, data: bytes) -> np.ndarray | None:
    if code not in _ARRAY_CODES:
        return None
    budget.spend(budget.OBJECT_BYTES + len(data))
    shape, name, raw = msgpack.unpackb(
        data, list_hook=_counted, max_array_len=_MOST_AXES, max_map_len=0
    )
    if not re.fullmatch(r"(b?float|u?int)\d\d?|bool", name):
        return None
    return np.frombuffer(raw, ml_dtypes.bfloat16 if name == "bfloat16" else name).reshape(shape)


def read(raw: bytes) -> Any:
    """Dicts, lists, arrays and scalars."""
    return msgpack.unpackb(
        raw,
        ext_hook=_array,
        object_hook=_counted,
        list_hook=_counted,
        max_array_len=_LONGEST_LIST,
    )
