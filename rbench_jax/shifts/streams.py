"""RobustRLlib's NumPy streams, as tables.

A stream depends only on the seed and the shift's salt, and stages scale its numbers. So one table
serves every condition and checkpoint that draws from it in the same way.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rbench_jax.files.digest import digest
from rbench_jax.shifts.stage import Draw, Effect, Stage

_METHODS = {"normal": "standard_normal", "uniform": "random", "exponential": "standard_exponential"}
# Episode draws are remembered for this many seeds at a time.
_PAGE = 32


class StreamTable(NamedTuple):
    """A stream's numbers, with one row for each seed."""

    for_episode: np.ndarray
    #: Seeds x steps x size. Step 0 here is the reset, and t + 1 is control step t.
    for_steps: np.ndarray


@dataclass(frozen=True)
class Stream:
    """A shift's numbers, in the order that the benchmark asks for them. Equal streams agree."""

    salt: int
    stage: Stage
    integer_bounds: tuple[int, int]
    #: Where only some steps take a number: a digest of all that could decide which.
    consumption: str | None
    effect: Effect = field(compare=False)

    @classmethod
    def of(cls, effect: Effect) -> Stream:
        """The stream that this effect draws from."""
        consumption = None
        if effect.consumes:
            values = [np.asarray(value, float) for value in effect.values.values()]
            consumption = digest(repr(effect.schedule), *values)
        return cls(effect.salt, effect.stage, effect.integer_bounds, consumption, effect)

    def episode_draws(self, seeds: Sequence[int]) -> np.ndarray:
        """What it draws once for each episode, as seeds x size."""
        draw = self.stage.episode_draw
        bound = self.integer_bounds[0]
        if _is_blank(draw, bound) or not seeds:
            return np.zeros((len(seeds), draw.size))
        pages, rows = np.divmod(np.asarray(seeds), _PAGE)
        needed, places = np.unique(pages, return_inverse=True)
        drawn = [_page(self.salt, draw, bound, page) for page in needed.tolist()]
        return np.array(drawn)[places, rows]

    def table(self, seeds: Sequence[int], steps: int, dtype: np.dtype) -> StreamTable:
        """Its numbers for the first `steps` control steps."""
        draw = self.stage.step_draw
        for_steps = np.zeros((len(seeds), steps + 1, draw.size), dtype)
        if _is_blank(draw, self.integer_bounds[1]):
            return StreamTable(self.episode_draws(seeds).astype(dtype), for_steps)
        for_episode = np.zeros((len(seeds), self.stage.episode_draw.size))
        for seed, once, rows in zip(seeds, for_episode, for_steps, strict=True):
            reader = StreamReader(self, seed)
            once[:] = reader.for_episode
            reader.fill(rows)
        return StreamTable(for_episode.astype(dtype), for_steps)


class StreamReader:
    """One episode's numbers. They are the same however many steps are asked for at a time."""

    def __init__(self, stream: Stream, seed: int) -> None:
        self._stream = stream
        self._generator = np.random.default_rng([seed, stream.salt])
        self._next_row = 0
        draw = stream.stage.episode_draw
        self.for_episode = _take(self._generator, draw, draw.size, stream.integer_bounds[0])

    def fill(self, rows: np.ndarray) -> None:
        """Put the next steps' numbers into rows of zeros. The very first row is the reset's."""
        stage = self._stream.stage
        first = self._next_row or (0 if stage.draws_at_reset else 1)
        drawn = rows[first - self._next_row :]
        self._next_row += len(rows)
        take = functools.partial(_take, self._generator, stage.step_draw)
        bound = self._stream.integer_bounds[1]
        consumes = self._stream.effect.consumes
        if consumes is None or not drawn.size:
            drawn[:] = take(drawn.size, bound).reshape(drawn.shape)
        else:
            wanted = consumes(self.for_episode, np.arange(first, self._next_row))
            drawn[wanted] = take(int(np.count_nonzero(wanted)), bound)


def _is_blank(draw: Draw, bound: int) -> bool:
    """A whole number below 1 is zero, and needs no generator."""
    return not draw.size or (draw.kind == "integer" and bound == 1)


def _take(generator: np.random.Generator, draw: Draw, count: int, bound: int) -> np.ndarray:
    if draw.kind == "integer":
        return generator.integers(0, bound, count)
    return getattr(generator, _METHODS[draw.kind])(count)


@functools.lru_cache(4096)
def _page(salt: int, draw: Draw, bound: int, page: int) -> np.ndarray:
    seeds = range(page * _PAGE, (page + 1) * _PAGE)
    generators = (np.random.default_rng([seed, salt]) for seed in seeds)
    return np.array([_take(generator, draw, draw.size, bound) for generator in generators], float)
