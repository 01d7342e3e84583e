"""A script that turns an HDF5 file on its input into a pickle of arrays on its output.

The HDF5 library can hang or crash on a damaged file, so it gets a process of its own. The one
argument is how many bytes the arrays may take.
"""

import io
import math
import pickle
import sys

import h5py
import numpy as np

_ENTRY_BYTES = 128


def read(raw: bytes, allowed: int) -> dict[str, object]:
    """The numeric arrays by path, their size, and Keras's `model_config`; or else a refusal."""
    arrays = {}
    size = 0

    def add(name: str, entry: object) -> dict[str, object] | None:
        nonlocal size
        if not isinstance(entry, h5py.Dataset) or entry.dtype.kind not in "fiub":
            return None
        if entry.chunks or entry.external or entry.is_virtual:
            return {"size": size, "foreign": name}
        size += _ENTRY_BYTES + len(name) + math.prod(entry.shape) * max(entry.dtype.itemsize, 4)
        if size > allowed:
            return {"size": size}
        arrays[name] = np.asarray(entry[()])
        return None

    with h5py.File(io.BytesIO(raw)) as file:
        refusal = file.visititems(add)  # follows no links, and meets each array once
        config = file.attrs.get("model_config")
    config = config.decode() if isinstance(config, bytes) else config
    return refusal or {"size": size, "arrays": arrays, "config": config}


if __name__ == "__main__":
    pickle.dump(read(sys.stdin.buffer.read(), int(sys.argv[1])), sys.stdout.buffer)
