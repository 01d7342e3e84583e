"""Touches of one shape as tables, so that the solver's work on them is compiled once and skips the open ones."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from rbench_jax.physics.fast.constraint import Row, Touch
from rbench_jax.physics.fast.graph import Graph, Scalar, Term, Vector, vector, where


def _numbers(row: Row) -> list[Scalar]:
    return [row.weight, row.target, *row.direction, *row.point]


class Alike:
    """`members` are their places in the list of all touches, and a table has a row for each."""

    def __init__(self, graph: Graph, touches: list[Touch], members: list[int]) -> None:
        own = [touches[member] for member in members]
        self.members, self._graph, self._at_points = members, graph, own[0].body is not None
        self._closed = graph.term("table", *(where(touch.closed, 1.0, 0.0) for touch in own))
        #: Tables even where a row can never close, and so has the same weight in all.
        self.weights = graph.tables(vector(row.weight for row in touch.rows) for touch in own)
        numbers = [vector(number for row in touch.rows for number in _numbers(row)) for touch in own]
        self._numbers = self.shared_or_tables(numbers).reshape(len(own[0].rows), -1)

    @classmethod
    def among(cls, graph: Graph, touches: list[Touch]) -> list["Alike"]:
        shapes = defaultdict(list)
        for number, touch in enumerate(touches):
            shapes[touch.body is None, len(touch.rows)].append(number)
        return [cls(graph, touches, members) for members in shapes.values()]

    def shared_or_tables(self, per_member: list[Vector]) -> Vector:
        """What is the same for all members stays as it is, so that zeros still fold."""
        columns = zip(*per_member, strict=True)
        return vector(own[0] if len(set(own)) == 1 else self._graph.term("table", *own) for own in columns)

    def on_closed(
        self, moving: Term, function: Callable[..., np.ndarray], *inputs: Vector, into: Any = 0.0
    ) -> np.ndarray:
        """Tables of `function(rows, *inputs)`, but of `into` where a touch is open or its lane is not `moving`."""

        def on_member(flat: Vector) -> np.ndarray:
            numbers, *own = np.split(flat, np.cumsum([self._numbers.size, *map(len, inputs)])[:-1])
            return function(list(map(self._row, numbers.reshape(self._numbers.shape))), *own)

        flat = np.concatenate([self._numbers.ravel(), *inputs])
        return self._graph.repeat(on_member, self._closed * moving, flat, into)

    def _row(self, numbers: Vector) -> Row:
        """The inverse of `_numbers`: all of a contact's row that the solver reads."""
        direction, point = np.split(numbers[2:], 2) if self._at_points else (numbers[2:], ())
        return Row(direction, numbers[0], numbers[1], point=tuple(point))

    def by_member(self, tables: np.ndarray) -> dict[int, np.ndarray]:
        parts = {}
        for row, member in enumerate(self.members):
            own = {table: table.part(row) for table in tables.flat if isinstance(table, Term)}
            parts[member] = vector(own.get(table, table) for table in tables.flat).reshape(tables.shape)
        return parts
