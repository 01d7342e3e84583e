"""A small compiler for scalar programs that run on many lanes at once. It knows no physics.

A scalar is a Python float or a `Term`, which stands for one value per lane. Vectors and matrices
are NumPy object arrays of scalars, so their users can write `@` and slices.
"""

from jax import jit

from rbench_jax.symbolic.control import loop, map_rows, row_of_tables, skippable, table, tables
from rbench_jax.symbolic.functions import (
    absolute,
    clip,
    floor,
    less,
    maximum,
    minimum,
    sqrt,
    vector,
    where,
)
from rbench_jax.symbolic.ir import Graph, Routine, Scalar, Term, Variable, Vector, is_zero
from rbench_jax.symbolic.kernel import Kernel, LaneFunction, as_function, as_matrix

__all__ = [
    "Graph",
    "Kernel",
    "LaneFunction",
    "Routine",
    "Scalar",
    "Term",
    "Variable",
    "Vector",
    "absolute",
    "as_function",
    "as_matrix",
    "clip",
    "floor",
    "is_zero",
    "jit",
    "less",
    "loop",
    "map_rows",
    "maximum",
    "minimum",
    "row_of_tables",
    "skippable",
    "sqrt",
    "table",
    "tables",
    "vector",
    "where",
]
