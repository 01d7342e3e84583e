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
    def of(cls, effect: Effect) -> "Stream":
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
        episode_bound, bound = self.integer_bounds
        for_steps = np.zeros((len(seeds), steps + 1, draw.size), dtype)
        if _is_blank(draw, bound):
            return StreamTable(self.episode_draws(seeds).astype(dtype), for_steps)
        for_episode = np.zeros((len(seeds), self.stage.episode_draw.size))
        first = 0 if self.stage.draws_at_reset else 1
        numbers = np.arange(first, steps + 1)
        for seed, once, rows in zip(seeds, for_episode, for_steps[:, first:], strict=True):
            generator = np.random.default_rng([seed, self.salt])
            if once.size:
                once[:] = _take(generator, self.stage.episode_draw, once.size, episode_bound)
            if self.effect.consumes is None:
                rows[:] = _take(generator, draw, rows.size, bound).reshape(rows.shape)
            elif count := np.count_nonzero(wanted := self.effect.consumes(once, numbers)):
                rows[wanted] = _take(generator, draw, int(count), bound)
        return StreamTable(for_episode.astype(dtype), for_steps)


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
