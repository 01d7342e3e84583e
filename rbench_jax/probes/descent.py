"""Projected gradient descent through the physics, on a smooth stand-in for the score.

The return's own gradient cannot see a fall. So the restarts take turns at what they push down: the reward,
or one of the margins that keep the robot healthy.
"""

import time
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.probes.context import ProbeContext, Shifts
from rbench_jax.symbolic import jit

RESTARTS, SEEDS = 16, 4
_SNAPSHOTS = 4
_MOMENTUM, _FIRST_STRIDE = 0.7, 0.4
#: What a step with its backward pass counts for in a budget of plain steps.
GRADIENT_COST = 5


class Space(Protocol):
    """Shifts as a function of a point whose entries run from -1 to 1."""

    shape: tuple[int, ...]

    def shifts(self, point: np.ndarray) -> Shifts: ...

    def tuned(self, points: Array) -> list[dict[str, Array]]: ...


def descend(
    context: ProbeContext, space: Space, steps: int, window: int, iterations: int
) -> np.ndarray:
    """Candidates: every restart's point, at a few moments of its descent."""
    rollout = context.differentiable(
        space.shifts(np.zeros(space.shape)), [0] * (RESTARTS * SEEDS), steps, window
    )

    def damage(points: Array, starts: Array) -> Array:
        seen = rollout.trajectory(rollout.inputs._replace(shifts=space.tuned(points), start=starts))
        # The exponential weights the moments that are already close to a fall.
        near_falls = [
            -jnp.exp(-jnp.minimum(margin, 5) / _typical(margin, seen.running))
            for _, margin in sorted(seen.health.items())
        ]
        aims = jnp.stack([seen.reward, *near_falls])
        own = aims[np.arange(len(points)) // (2 * SEEDS) % len(aims), :, np.arange(len(points))]
        return jnp.sum(jnp.where(seen.running.T, own, 0))

    generator, gradient = np.random.default_rng(0), jit(jax.grad(damage))
    velocity: Any
    points, velocity, candidates = (
        _smoothed(generator.uniform(-0.5, 0.5, (RESTARTS, *space.shape))),
        0.0,
        [],
    )
    for iteration in range(1, iterations + 1):
        starts = np.tile(
            [context.task.start(seed) for seed in context.fresh_seeds(SEEDS)], (RESTARTS, 1)
        )
        given = [jnp.asarray(part) for part in (points.repeat(SEEDS, axis=0), starts)]
        if iteration == 1:  # compile, off the clock
            jax.block_until_ready(gradient(*given))
        started = time.perf_counter()
        slopes = np.nan_to_num(np.asarray(gradient(*given), float), posinf=0, neginf=0).reshape(
            RESTARTS, SEEDS, -1
        )
        context.seconds += time.perf_counter() - started
        # Each episode gets one vote, so that an exploded gradient counts no more than a calm one.
        votes = slopes / np.maximum(np.linalg.norm(slopes, axis=-1, keepdims=True), 1e-30)
        velocity = _MOMENTUM * velocity + _smoothed(votes.mean(axis=1).reshape(points.shape))
        points = np.clip(
            points - _FIRST_STRIDE * (1.1 - iteration / iterations) * np.sign(velocity), -1, 1
        )
        if iteration * _SNAPSHOTS % iterations < _SNAPSHOTS:
            candidates.append(points)
    context.steps += GRADIENT_COST * iterations * steps * RESTARTS * SEEDS
    return np.concatenate(candidates)


def _smoothed(slopes: np.ndarray) -> np.ndarray:
    """Every other restart moves a sequence as one constant, which carries over to episodes that are out of step."""
    if slopes.ndim == 3:
        slopes[::2] = slopes[::2].mean(axis=1, keepdims=True)
    return slopes


def _typical(margin: Array, running: Array) -> Any:
    total = jnp.sum(jnp.where(running, jnp.minimum(jnp.abs(margin), 5), 0))
    return jax.lax.stop_gradient(total / running.sum() / 2 + 1e-6)
