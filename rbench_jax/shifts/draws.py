"""The stages' random numbers from JAX's keys, for environments that are not being scored."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.shifts.pipeline import Pipeline, StageValues


def draw_with_key(
    pipeline: Pipeline, values: StageValues, key: Array, dtype: np.dtype, per_step: bool
) -> Array:
    """One lane's episode draws, or its draws for one step."""
    parts = [jnp.zeros(0, dtype)]
    for position, stage in enumerate(pipeline.stages):
        draw = stage.step_draw if per_step else stage.episode_draw
        stage_key = jax.random.fold_in(key, position)
        if draw.kind == "integer":
            bound = values[position]["integer_bounds"][int(per_step)].astype(jnp.int32)
            parts.append(jax.random.randint(stage_key, (draw.size,), 0, bound).astype(dtype))
        else:
            parts.append(getattr(jax.random, draw.kind)(stage_key, (draw.size,), dtype))
    return jnp.concatenate(parts)
