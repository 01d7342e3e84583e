"""Projected gradient descent through the physics, on a smooth stand-in for the score.

The return's own gradient cannot see a fall. So the restarts take turns at what they push down: the
reward, or one of the margins that keep the robot healthy.
"""

import time
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.probes.context import ProbeContext, Shifts
from rbench_jax.symbolic import jit

RESTARTS = 16
#: The episodes behind each restart's gradient.
SEEDS = 4
_SNAPSHOTS = 4
_MOMENTUM = 0.7
_FIRST_STRIDE = 0.4
#: What a step with its backward pass counts for in a budget of plain steps.
GRADIENT_COST = 5


class Space(Protocol):
    """Shifts as a function of a point whose entries run from -1 to 1."""

    shape: tuple[int, ...]

    def shifts(self, point: np.ndarray) -> Shifts:
        """The condition at one point."""

    def tuned(self, points: Array) -> list[dict[str, Array]]:
        """The same, as a differentiable rollout's inputs, for one point per episode."""


def descend(
    context: ProbeContext, space: Space, steps: int, window: int, iterations: int
) -> np.ndarray:
    """Candidates: every restart's point, at a few moments of its descent."""
    episodes = RESTARTS * SEEDS
    centre = space.shifts(np.zeros(space.shape))
    rollout = context.differentiable(centre, [0] * episodes, steps, window)

    def damage(points: Array, starts: Array) -> Array:
        seen = rollout.trajectory(rollout.inputs._replace(shifts=space.tuned(points), start=starts))
        # The exponential weights the moments that are already close to a fall.
        near_falls = [
            -jnp.exp(-jnp.minimum(margin, 5) / _typical(margin, seen.running))
            for _, margin in sorted(seen.health.items())
        ]
        aims = jnp.stack([seen.reward, *near_falls])
        lane = np.arange(episodes)
        aim_of_lane = lane // (2 * SEEDS) % len(aims)  # two restarts in a row share an aim
        return jnp.sum(jnp.where(seen.running.T, aims[aim_of_lane, :, lane], 0))

    gradient = jit(jax.grad(damage))
    generator = np.random.default_rng(0)
    points = _smoothed(generator.uniform(-0.5, 0.5, (RESTARTS, *space.shape)))
    velocity = np.zeros_like(points)
    candidates = []
    for iteration in range(1, iterations + 1):
        seed_starts = [context.task.start(seed) for seed in context.fresh_seeds(SEEDS)]
        lane_starts = jnp.asarray(np.tile(seed_starts, (RESTARTS, 1)))
        lane_points = jnp.asarray(points.repeat(SEEDS, axis=0))
        if iteration == 1:  # compile, off the clock
            jax.block_until_ready(gradient(lane_points, lane_starts))
        started = time.perf_counter()
        slopes = np.asarray(gradient(lane_points, lane_starts), float)
        context.seconds += time.perf_counter() - started
        slopes = np.nan_to_num(slopes, posinf=0, neginf=0).reshape(RESTARTS, SEEDS, -1)
        # Each episode gets one vote, so that an exploded gradient counts no more than a calm one.
        votes = slopes / np.maximum(np.linalg.norm(slopes, axis=-1, keepdims=True), 1e-30)
        velocity = _MOMENTUM * velocity + _smoothed(votes.mean(axis=1).reshape(points.shape))
        stride = _FIRST_STRIDE * (1.1 - iteration / iterations)
        points = np.clip(points - stride * np.sign(velocity), -1, 1)
        if iteration * _SNAPSHOTS % iterations < _SNAPSHOTS:
            candidates.append(points)
    context.steps += GRADIENT_COST * iterations * steps * RESTARTS * SEEDS
    return np.concatenate(candidates)


def _smoothed(slopes: np.ndarray) -> np.ndarray:
    """Make every other restart move a sequence as one constant.

    A constant carries over to episodes that are out of step with the ones searched on.
    """
    if slopes.ndim == 3:
        slopes[::2] = slopes[::2].mean(axis=1, keepdims=True)
    return slopes


def _typical(margin: Array, running: Array) -> Array:
    """Half the mean size of a health margin, which puts all margins on one scale."""
    total = jnp.sum(jnp.where(running, jnp.minimum(jnp.abs(margin), 5), 0))
    return jax.lax.stop_gradient(total / running.sum() / 2 + 1e-6)
