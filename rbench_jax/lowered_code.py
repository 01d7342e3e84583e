"""A user's function as lowered code, which shows whether it still computes the same thing."""

import re
import uuid
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.mlir import ir

from rbench_jax.files.digest import digest

# Lowered code names a Python callback only by its position, and may leave a constant unprinted.
_UNSEEN = re.compile(r"custom_call @\w*callback|is_host_transfer|__elided__|dense_resource")
_FUNCTION_NAME = re.compile(r'(?:func\.func \w+ |(?<!custom_)call )@("[^"]*"|[\w.$-]+)')
_ANNOTATION = re.compile(r'\Amodule .*| \{jax\.result_info = "[^"]*"\}')


def whole_code(lowered: jax.stages.Lowered) -> str | None:
    """The code as text, unless it calls back into Python or hides constants in arguments.

    Lower under `embedding_constants`, and with `keep_unused=True` to count the arguments.
    """
    module: Any = lowered.compiler_ir()
    main: Any = ir.SymbolTable(module.operation)["main"]
    text = lowered.as_text()
    if len(main.arguments) > len(jax.tree.leaves(lowered.args_info)) or _UNSEEN.search(text):
        return None
    return text


def without_names(code: str) -> str:
    """Only the operations and constants. JAX's names and annotations vary with its version."""
    numbers: dict[str, int] = {}

    def numbered(function: re.Match[str]) -> str:
        return f"@{numbers.setdefault(function[1], len(numbers))}"

    return _FUNCTION_NAME.sub(numbered, _ANNOTATION.sub("", code))


def digest_codes(codes: Sequence[str | None]) -> str:
    """Code that is not whole may have changed in any way, so its digest equals no other."""
    return digest(uuid.uuid4().hex if None in codes else codes)
