"""Collision scoring: a bystander that moves or turns too far fails the episode."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.physics.engine import Physics
from rbench_jax.tasks.task import StepResult, Task

#: As data, so that it can differ between jobs of one program.
LEVELS = {"off": 0, "penalize": 1, "end": 2}
COUNT = "collision_count"

_FARTHEST = 0.02  # metres
_WIDEST_TURN = np.radians(15)


def _frames(task: Task, state: Physics) -> tuple[Array, Array]:
    bodies = np.array([task.model.body(name).id for name in task.bystanders])
    return state.readings["xpos"][bodies], state.readings["xmat"][bodies]


def watching(task: Task, state: Physics) -> Physics:
    """Remember where the bystanders stand at the start."""
    places, axes = _frames(task, state)
    first = {"first_places": places, "first_axes": axes}
    disturbed = jnp.zeros(len(places), places.dtype)
    return state._replace(readings=state.readings | first | {"disturbed": disturbed})


def scored(
    task: Task, level: Array, state: Physics, step_result: StepResult
) -> tuple[Physics, StepResult]:
    """Count the bystanders disturbed so far and, if `level` says so, end the episode."""
    places, axes = _frames(task, state)
    readings = state.readings
    moved = jnp.sum((places - readings["first_places"]) ** 2, axis=1) > _FARTHEST**2
    # A rotation's angle has the cosine (trace - 1) / 2.
    turned = (jnp.sum(axes * readings["first_axes"], axis=1) - 1) / 2 < np.cos(_WIDEST_TURN)
    disturbed = jnp.where((moved | turned) & (level > LEVELS["off"]), 1, readings["disturbed"])
    ends = step_result.terminated | (disturbed.any() & (level == LEVELS["end"]))
    step_result = step_result._replace(
        terminated=ends, statistics=step_result.statistics | {COUNT: disturbed.sum()}
    )
    return state._replace(readings=readings | {"disturbed": disturbed}), step_result
