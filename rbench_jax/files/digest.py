"""Content digests, which tell whether two results come from the same inputs."""

import hashlib
import json

import numpy as np


def digest(description: object, *arrays: np.ndarray) -> str:
    """SHA-256 of a JSON-like description and of the arrays' shapes and bytes."""
    shapes = [array.shape for array in arrays]
    hashed = hashlib.sha256(json.dumps([description, shapes], sort_keys=True).encode())
    for array in arrays:
        hashed.update(array.tobytes())
    return hashed.hexdigest()
