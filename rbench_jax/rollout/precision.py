"""Matrix products in full float32. By default a GPU uses TF32, and a TPU bfloat16."""

import functools
from collections.abc import Callable

import jax


def full_precision[**Arguments, Returned](
    function: Callable[Arguments, Returned],
) -> Callable[Arguments, Returned]:
    """Pin the precision of every product that `function` traces, in users' own code too."""

    @functools.wraps(function)
    def pinned(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return pinned
