"""A search through tables for the few candidates that each lane keeps.

It is a loop in the compiled code, so its size does not grow with the tables, and what follows it
works on a few slots rather than on every candidate.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rbench_jax.symbolic.functions import absolute, less, vector, where
from rbench_jax.symbolic.ir import (
    Graph,
    Scalar,
    Search,
    SearchBody,
    Term,
    Variable,
    Vector,
    is_number,
    needed_for,
)


class Candidate(NamedTuple):
    """Its fields take a slot in the lanes where `is_kept` holds."""

    is_kept: Scalar
    fields: Vector


class Source(NamedTuple):
    """A matrix of scalars, each row of which gives the same number of candidates."""

    rows: np.ndarray
    #: A cheap condition on a row, without which none of its candidates is kept.
    is_wanted: Callable[[Vector], Scalar]
    candidates: Callable[[Vector], list[Candidate]]


class Found(NamedTuple):
    """Slots fill in order. The fields of an empty one are finite, and mean nothing."""

    kept: Scalar  # how many candidates were, with those that found no slot
    #: Of each slot's candidate, from 1 through all sources and rows, or 0 if it is empty.
    numbers: Vector
    slots: np.ndarray
    #: For each source, how many candidates a row gives.
    per_row: list[int]

    def holds(self, slot: int, number: int) -> Scalar:
        """The condition that this candidate is in this slot."""
        return less(absolute(self.numbers[slot] - number), 0.5)


def _flag(condition: Scalar) -> Scalar:
    return where(condition, 1.0, 0.0)


def _entry(graph: Graph, column: Vector) -> Scalar:
    """A number that all rows share stays a number, so that it folds."""
    return column[0] if len(set(column)) == 1 and is_number(column[0]) else Variable(graph)


def _body(graph: Graph, source: Source, first_number: int) -> SearchBody:
    """A candidate's first field is its number."""
    place = Variable(graph)
    row = vector(_entry(graph, column) for column in source.rows.T)
    is_wanted = source.is_wanted(row)
    candidates = source.candidates(row)
    numbers = place * len(candidates) + np.arange(len(candidates), dtype=object) + first_number
    body = SearchBody(
        rows=len(source.rows),
        columns={},
        wanted=_flag(is_wanted),
        kept=[where(is_wanted, _flag(candidate.is_kept), 0.0) for candidate in candidates],
        fields=[[number, *one.fields] for number, one in zip(numbers, candidates, strict=True)],
    )
    read = set(needed_for(body.outputs, lambda term: term.depth < graph.depth))
    columns = zip([place, *row], [map(float, range(body.rows)), *source.rows.T], strict=True)
    return replace(body, columns={x: list(column) for x, column in columns if x in read})


def _all_fields(sources: Sequence[Source]) -> np.ndarray:
    """Of every candidate, in order."""
    found = (source.candidates(row) for source in sources for row in source.rows)
    return np.array([candidate.fields for candidate in itertools.chain(*found)], object)


def _on_floats(sources: Sequence[Source], capacity: int) -> Found:
    kept = [
        source.is_wanted(row) and candidate.is_kept
        for source in sources
        for row in source.rows
        for candidate in source.candidates(row)
    ]
    fields = _all_fields(sources)
    all_places = np.flatnonzero(np.array(kept, bool))
    places = all_places[:capacity]
    numbers = np.full(min(capacity, len(kept)), 0.0, object)
    slots = np.full((len(numbers), fields.shape[1]), 0.0, object)
    numbers[: len(places)] = places + 1.0
    slots[: len(places)] = fields[places]
    per_row = [len(source.candidates(source.rows[0])) for source in sources]
    return Found(float(len(all_places)), numbers, slots, per_row)


def _unrolled(sources: Sequence[Source], found: Found, varying: list[int]) -> list[Scalar]:
    """The parts of the search, picked from every candidate by the numbers that it found."""
    fields = _all_fields(sources)[:, varying]
    parts: list[Scalar] = [0.0]
    for slot in range(len(found.slots)):
        total = np.full(len(varying), 0.0, object)
        for place in range(slot, len(fields)):
            is_here = found.holds(slot, place + 1)
            total = total + vector(where(is_here, field, 0.0) for field in fields[place])
        parts += [0.0, *total]
    return parts


def search(graph: Graph, sources: Sequence[Source], capacity: int) -> Found:
    """In each lane, the first `capacity` candidates that are kept. It has a derivative."""
    if not any(isinstance(entry, Term) for source in sources for entry in source.rows.flat):
        return _on_floats(sources, capacity)
    bodies = []
    total = 0
    with graph.nested():
        for source in sources:
            bodies.append(_body(graph, source, total + 1))
            total += bodies[-1].rows * len(bodies[-1].kept)
    fields = np.array([one[1:] for body in bodies for one in body.fields], object)
    varying = [at for at, x in enumerate(fields.T) if len(set(x)) > 1 or not is_number(x[0])]
    stored = [0, *(at + 1 for at in varying)]
    bodies = [
        replace(body, fields=[[one[at] for at in stored] for one in body.fields]) for body in bodies
    ]
    whole = Search(graph, bodies, min(capacity, total))
    count, *parts = whole.parts
    filled = vector(parts).reshape(whole.capacity, whole.fields)
    slots = np.tile(fields[0], (whole.capacity, 1))
    slots[:, varying] = filled[:, 1:]
    found = Found(count, filled[:, 0], slots, [len(body.kept) for body in bodies])
    whole.unrolled = functools.cache(lambda: _unrolled(sources, found, varying))
    return found
