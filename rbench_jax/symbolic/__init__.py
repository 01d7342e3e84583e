"""A small compiler for scalar programs that run on many lanes at once. It knows no physics.

A scalar is a Python float or a `Term`, which stands for one value per lane. Vectors and matrices
are NumPy object arrays of scalars, so their users can write `@` and slices.
"""

from jax import jit

from rbench_jax.symbolic.control import loop, map_rows, row_of_tables, skippable, table, tables
from rbench_jax.symbolic.functions import (
    absolute,
    clip,
    flattened,
    floor,
    less,
    maximum,
    minimum,
    sqrt,
    unflattened,
    vector,
    where,
)
from rbench_jax.symbolic.ir import Graph, Routine, Scalar, Term, Variable, Vector, is_zero
from rbench_jax.symbolic.kernel import Kernel, LaneFunction, as_function, as_matrix
from rbench_jax.symbolic.search import Candidate, Found, Source, search

__all__ = [
    "Candidate",
    "Found",
    "Graph",
    "Kernel",
    "LaneFunction",
    "Routine",
    "Scalar",
    "Source",
    "Term",
    "Variable",
    "Vector",
    "absolute",
    "as_function",
    "as_matrix",
    "clip",
    "flattened",
    "floor",
    "is_zero",
    "jit",
    "less",
    "loop",
    "map_rows",
    "maximum",
    "minimum",
    "row_of_tables",
    "search",
    "skippable",
    "sqrt",
    "table",
    "tables",
    "unflattened",
    "vector",
    "where",
]
