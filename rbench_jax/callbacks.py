"""Calls from a compiled program to a Python object, which the program knows only by a number.

The number is data, so one program serves any such object. This is for programs on a CPU.
"""

import itertools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

_numbers = itertools.count(1)
_callees: weakref.WeakValueDictionary[int, Callee] = weakref.WeakValueDictionary()
#: By the text that stands for it in XLA's error, what a method raised.
_raised: dict[str, BaseException] = {}


class Callee:
    """It can be called for as long as something else keeps it alive."""

    def __init__(self) -> None:
        self.number = next(_numbers)
        _callees[self.number] = self


def call[Tree](method: Callable[..., None], number: Array, like: Tree, *inputs: object) -> Tree:
    """Run `method(callee, outputs, *inputs)` on NumPy arrays that last only for the call.

    It fills `outputs`, which have the structure and the shapes of `like`.
    """

    def answer(_context: object, *buffers: object) -> None:
        outputs, number, *inputs = jax.tree.map(np.asarray, buffers)
        try:
            method(_callees[int(number)], outputs, *inputs)
        except BaseException as error:
            token = f"<error {id(error)}>"
            _raised[token] = error
            raise RuntimeError(token) from None

    return buffer_callback(answer, jax.eval_shape(lambda tree: tree, like))(number, *inputs)


@contextmanager
def original_errors() -> Iterator[None]:
    """Raise what a method raised, of which XLA keeps only the text."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        for token in list(_raised):
            if token in str(error):
                raise _raised.pop(token) from None
        raise
