"""Content digests, which tell whether two results come from the same inputs."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(description: Any, *arrays: np.ndarray) -> str:
    """SHA-256 of a JSON-like description and of the arrays' shapes and bytes."""
    hashed = hashlib.sha256(
        json.dumps([description, [array.shape for array in arrays]], sort_keys=True).encode()
    )
    for array in arrays:
        hashed.update(array.tobytes())
    return hashed.hexdigest()
