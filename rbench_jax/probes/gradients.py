"""The gradient by each of the box's parameters, from short windows of the policy's episodes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbench_jax.probes.box import Box
from rbench_jax.probes.context import ProbeContext
from rbench_jax.probes.estimate import MeanAndError
from rbench_jax.probes.growth import Growth, Walk, walk
from rbench_jax.symbolic import jit

WINDOWS = 1024
#: A window's gradient is scaled down to at most this many times the typical size.
_CLIP = 10.0


class Gradients(NamedTuple):
    """In points of a whole episode, for one step of each parameter."""

    slopes: list[MeanAndError]
    growth: Growth
    #: The share of windows that exploded, and were scaled down.
    tamed: float


def _window_gradients(
    context: ProbeContext, box: Box, walked: Walk
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's gradient of its mean reward, and the episode that it lies in."""
    generator = np.random.default_rng(0)
    steps, episodes = generator.choice(np.argwhere(walked.running), WINDOWS).T
    starts = walked.state[steps, episodes]
    starts[:, list(context.task.travelling)] = 0
    centre = box.shifts(np.zeros(box.shape))
    rollout = context.differentiable(centre, [0] * WINDOWS, walked.growth.window)

    def reward(points: Array, starts: Array, resume: tuple[Array, Array]) -> Array:
        inputs = rollout.inputs._replace(shifts=box.tuned(points), start=starts)
        seen = rollout.trajectory(inputs, resume)
        return jnp.sum(seen.reward.sum(axis=0) / seen.running.sum(axis=0))

    resume = (steps, walked.policy_memory[steps, episodes])
    gradients = jit(jax.grad(reward))(jnp.zeros((WINDOWS, *box.shape)), starts, resume)
    return np.asarray(gradients, float), episodes


def _estimates(gradients: np.ndarray, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean, its standard error, and the share of windows that exploded and were scaled down."""
    sizes = np.nan_to_num(np.linalg.norm(gradients, axis=1), nan=np.inf)
    ordinary = sizes[np.isfinite(sizes) & (sizes > 0)]
    limit = _CLIP * np.median(ordinary) if ordinary.size else 1.0
    shrink = limit / np.maximum(sizes, limit)
    tamed = np.nan_to_num(gradients, posinf=0, neginf=0) * shrink[:, None]
    mean = tamed.mean(axis=0)
    # Windows of one episode are not independent, so their deviations are summed first.
    by_episode = np.array(
        [(tamed - mean)[episodes == episode].sum(axis=0) for episode in np.unique(episodes)]
    )
    error = np.sqrt(np.sum(by_episode**2, axis=0)) / len(tamed)
    return mean, error, float(np.mean(sizes > limit))


def gradients(context: ProbeContext, box: Box) -> Gradients:
    """One backward pass gives them all. It raises `InputError` where there are none."""
    walked = walk(context)
    mean, error, tamed = _estimates(*_window_gradients(context, box, walked))
    points_per_return = context.in_points(1.0) - context.in_points(0.0)
    per_reward = points_per_return * walked.running.sum(axis=0).mean()
    slopes = [
        MeanAndError(mean=slope, standard_error=spread)
        for slope, spread in zip(mean * per_reward, error * per_reward, strict=True)
    ]
    return Gradients(slopes, walked.growth, tamed)
