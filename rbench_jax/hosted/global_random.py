"""NumPy's and Python's global generators, which many an environment seeds in its reset."""

import pickle
import random
from collections.abc import Callable

import numpy as np

from rbench_jax.hosted.simulation import Readings


def _saved() -> bytes:
    return pickle.dumps((np.random.get_state(), random.getstate()))


def _restore(saved: bytes) -> None:
    numpy_state, python_state = pickle.loads(saved)
    np.random.set_state(numpy_state)
    random.setstate(python_state)


class GlobalRandom:
    """Lanes take turns, so one whose reset uses the generators gets a copy of its own."""

    def __init__(self) -> None:
        self._states: dict[int, bytes] = {}

    def reset(self, lane: int, reset: Callable[[], Readings]) -> Readings:
        """Reset a lane's environment, and see whether that uses them."""
        # Or else a reset to the last lane's seed would seem to have changed nothing.
        np.random.random()
        random.random()
        before = _saved()
        readings = reset()
        self._states.pop(lane, None)
        if (after := _saved()) != before:
            self._states[lane] = after
        return readings

    def resume(self, lane: int, call: Callable[[], Readings]) -> Readings:
        """Call a lane's environment with the generators as it left them."""
        if lane not in self._states:
            return call()
        _restore(self._states[lane])
        readings = call()
        self._states[lane] = _saved()
        return readings
