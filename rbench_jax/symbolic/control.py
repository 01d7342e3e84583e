"""Branches, loops, and maps over the rows of tables."""

from collections.abc import Callable, Iterable

import numpy as np

from rbench_jax.symbolic.functions import less, vector, where
from rbench_jax.symbolic.ir import (
    Branch,
    Graph,
    Loop,
    LoopBody,
    Map,
    MapBody,
    Op,
    Part,
    Scalar,
    Term,
    Variable,
    Vector,
    rows_of,
)


def skippable(condition: Scalar, values: np.ndarray) -> np.ndarray:
    """`values` where the condition holds, else zero.

    Work that serves only them is skipped if it holds in no lane. They cannot be tables.
    """
    siblings: list[Branch] = []
    guarded: dict[Scalar, Scalar] = {}
    for value in dict.fromkeys(values.flat):
        if isinstance(condition, Term) and isinstance(value, Term):
            siblings.append(Branch(condition, value, siblings))
            guarded[value] = siblings[-1]
    entries = (guarded[x] if x in guarded else where(condition, x, 0.0) for x in values.flat)
    return vector(entries).reshape(values.shape)


def loop(
    graph: Graph,
    unfinished: Callable[..., Scalar],
    update: Callable[..., Iterable[Vector]],
    *initial: Vector,
) -> list[Vector]:
    """In each lane, apply `update(counter, *vectors)` while `unfinished(counter, *vectors)` holds.

    A finished lane waits for its neighbours, so `unfinished` must stay false as the counter rises.
    What does not depend on the loop's variables is computed once, before it. A variable is a table
    if its initial value is. A loop has no derivative.
    """
    cuts = np.cumsum([len(part) for part in initial])[:-1]
    starts = list(np.concatenate(initial))
    with graph.nested():
        counter = Variable(graph)
        variables = [Variable(graph, rows=rows_of(start)) for start in starts]
        parts = np.split(vector(variables), cuts)
        body = LoopBody(
            counter,
            variables,
            initial=starts,
            unfinished=unfinished(counter, *parts),
            updates=[scalar for part in update(counter, *parts) for scalar in part],
        )
    return np.split(vector(Loop(graph, body).parts), cuts)


def table(graph: Graph, rows: Iterable[Scalar]) -> Term:
    """A table of these rows."""
    return graph.term(Op.TABLE, *rows)


def tables(graph: Graph, rows: Iterable[Vector]) -> Vector:
    """A table for each column of these rows."""
    return vector(table(graph, column) for column in zip(*rows, strict=True))


def row_of_tables(entries: np.ndarray, row: int) -> np.ndarray:
    """That row of each table among the entries. Floats stay as they are."""
    parts = {entry: Part(entry, row) for entry in entries.flat if isinstance(entry, Term)}
    return vector(parts.get(entry, entry) for entry in entries.flat).reshape(entries.shape)


def map_rows(
    function: Callable[[Vector], np.ndarray],
    wanted: Term,
    inputs: Vector,
    otherwise: Vector | float,
) -> np.ndarray:
    """Tables of `function` of each row of `inputs`, but of `otherwise` where `wanted` is 0.

    Inputs that are not tables are the same for every row. Rows that no lane wants may be skipped.
    A map has no derivative.
    """
    graph = wanted.graph
    with graph.nested():
        read = dict.fromkeys([wanted, *inputs, *np.ravel(otherwise)])
        row_of: dict[Term, Variable] = {entry: Variable(graph) for entry in read if rows_of(entry)}
        results = function(vector(row_of[entry] if rows_of(entry) else entry for entry in inputs))
        defaults = np.broadcast_to(np.asarray(otherwise, object), results.shape)
        pairs = list(zip(results.flat, defaults.flat, strict=True))
        changed = [(new, old) for new, old in dict.fromkeys(pairs) if new != old]
        is_wanted = less(0.0, row_of[wanted])
        outputs = [where(is_wanted, new, row_of.get(old, old)) for new, old in changed]
    whole = Map(graph, MapBody(row_of, wanted, [old for _, old in changed], outputs))
    parts = dict(zip(changed, whole.parts, strict=True))
    return vector(parts.get((new, old), old) for new, old in pairs).reshape(results.shape)
