"""The random numbers that stages consume: NumPy's streams for scoring, and JAX's for training."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.shifts import streams
from rbench_jax.shifts.pipeline import Pipeline, StageValues
from rbench_jax.shifts.stage import Draw, Effect

_NUMPY_METHODS = {
    "normal": "standard_normal",
    "uniform": "random",
    "exponential": "standard_exponential",
}


class Stream:
    """One shift's numbers for one episode, in the order that the benchmark asks for them."""

    def __init__(self, effect: Effect, seed: int) -> None:
        self._effect, self._generator = effect, np.random.default_rng([seed, effect.salt])
        self.episode_draw = self._take(
            effect.stage.episode_draw, effect.stage.episode_draw.size, effect.integer_bounds[0]
        )

    def rows(self, first: int, count: int) -> np.ndarray:
        """The next step draws. Row 0 belongs to the reset and row t + 1 to step t."""
        effect, draw = self._effect, self._effect.stage.step_draw
        rows = np.zeros((count, draw.size))
        if draw.size and (first or effect.stage.draws_at_reset):
            if effect.consumes is None:
                return self._take(draw, rows.size, effect.integer_bounds[1]).reshape(rows.shape)
            wanted = effect.consumes(self.episode_draw, np.arange(first, first + count))
            rows[wanted] = self._take(draw, int(wanted.sum()), effect.integer_bounds[1])
        return rows

    def _take(self, draw: Draw, count: int, bound: int) -> np.ndarray:
        if draw.kind == "integer":
            return self._generator.integers(0, bound, count)
        return getattr(self._generator, _NUMPY_METHODS[draw.kind])(count)


class EpisodeDraws:
    """The streams of one episode, laid out in the pipeline's columns."""

    def __init__(self, pipeline: Pipeline, placed: dict[int, Effect], seed: int) -> None:
        self.for_episode, self.for_reset = map(np.zeros, pipeline.draw_sizes)
        self._streams: list[tuple[slice, Stream]] = []
        for position, effect in placed.items():
            if effect.takes_draws:
                stream = Stream(effect, seed)
                self.for_episode[pipeline.episode_columns[position]] = stream.episode_draw
                if effect.stage.step_draw.size:
                    self.for_reset[pipeline.step_columns[position]] = stream.rows(0, 1)[0]
                    self._streams.append((pipeline.step_columns[position], stream))

    def fill(self, rows: np.ndarray, first_step: int) -> None:
        """Write the next steps' draws into `rows`, one step to a row."""
        for columns, stream in self._streams:
            rows[:, columns] = stream.rows(first_step + 1, len(rows))


def draw_with_key(
    pipeline: Pipeline, values: StageValues, key: Array, dtype: np.dtype, per_step: bool
) -> Array:
    """One lane's episode draws, or its draws for one step."""
    parts = [jnp.zeros(0, dtype)]
    for position, stage in enumerate(pipeline.stages):
        draw, own_key = (
            stage.step_draw if per_step else stage.episode_draw,
            jax.random.fold_in(key, position),
        )
        if draw.kind == "integer":
            bound = values[position]["integer_bounds"][int(per_step)].astype(jnp.int32)
            parts.append(jax.random.randint(own_key, (draw.size,), 0, bound).astype(dtype))
        else:
            parts.append(getattr(jax.random, draw.kind)(own_key, (draw.size,), dtype))
    return jnp.concatenate(parts)


def episode_draws(effect: Effect, seeds: range) -> np.ndarray:
    """What the effect draws once for each episode, as seeds x size."""
    return streams.Stream.of(effect).episode_draws(seeds)
