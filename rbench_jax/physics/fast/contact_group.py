"""Contact pairs of one shape as tables, so that the solver can skip the open ones row by row."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from rbench_jax.physics.fast.row import ContactPair, Row
from rbench_jax.symbolic import (
    Graph,
    Term,
    Vector,
    map_rows,
    row_of_tables,
    table,
    tables,
    vector,
    where,
)


class ContactGroup:
    """`members` are places in the list of all pairs, and each table has a row for each member."""

    def __init__(self, graph: Graph, all_pairs: list[ContactPair], members: list[int]) -> None:
        pairs = [all_pairs[member] for member in members]
        self.members = members
        self.is_on_planes = pairs[0].body is not None
        self._graph = graph
        self._template = pairs[0].rows
        self._closed = table(graph, [where(pair.closed, 1.0, 0.0) for pair in pairs])
        #: Tables even where a row can never close, and so has the same weight in all.
        self.weights = tables(graph, (vector(row.weight for row in pair.rows) for pair in pairs))
        numbers = [vector(x for row in pair.rows for x in row.numbers()) for pair in pairs]
        self._numbers = self.shared_or_tables(numbers).reshape(len(self._template), -1)

    def shared_or_tables(self, per_member: list[Vector]) -> Vector:
        """A table for each entry, unless all members share it: then zeros can still fold."""
        return vector(
            column[0] if len(set(column)) == 1 else table(self._graph, column)
            for column in zip(*per_member, strict=True)
        )

    def on_closed(
        self,
        moving: Term,
        function: Callable[..., np.ndarray],
        *inputs: Vector,
        otherwise: Vector | float = 0.0,
    ) -> np.ndarray:
        """Tables of `function(rows, *inputs)` where a pair is closed and its lane is `moving`."""
        cuts = np.cumsum([self._numbers.size, *map(len, inputs)])[:-1]

        def on_member(flat: Vector) -> np.ndarray:
            numbers, *arguments = np.split(flat, cuts)
            rows = map(Row.with_numbers, self._template, numbers.reshape(self._numbers.shape))
            return function(list(rows), *arguments)

        wanted = self._closed * moving
        assert isinstance(wanted, Term)
        flat = np.concatenate([self._numbers.ravel(), *inputs])
        return map_rows(on_member, wanted, flat, otherwise)

    def by_member(self, entries: np.ndarray) -> dict[int, np.ndarray]:
        """Each member's row of these tables."""
        return {member: row_of_tables(entries, row) for row, member in enumerate(self.members)}


def group_by_shape(graph: Graph, pairs: list[ContactPair]) -> list[ContactGroup]:
    """Pairs have one shape if they have as many rows, in the same space."""
    shapes = defaultdict(list)
    for number, pair in enumerate(pairs):
        shapes[pair.body is None, len(pair.rows), len(pair.rows[0].direction)].append(number)
    return [ContactGroup(graph, pairs, members) for members in shapes.values()]


def by_pair(groups: list[ContactGroup], entries: Iterable[np.ndarray]) -> list[np.ndarray]:
    """From each group's tables to each pair's own values, in the pairs' order."""
    values = ChainMap(*map(ContactGroup.by_member, groups, entries))
    return [values[number] for number in sorted(values)]
