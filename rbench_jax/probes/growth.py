"""Walk the policy's own episodes, and measure how fast a small error grows along them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.probes.context import ProbeContext
from rbench_jax.rollout.differentiable import Trajectory
from rbench_jax.symbolic import jit

EPISODES = 32
WINDOWS = (4, 8, 16, 32, 64)
#: A window ends before the upper quartile of errors has grown by this factor.
TOLERATED_GROWTH = 30.0
_NUDGE = 1e-4


class Growth(NamedTuple):
    #: The upper quartile of the factor by which an error has grown, after each step.
    factors: np.ndarray
    #: The median error's e-foldings per step.
    rate: float
    window: int


class Walk(NamedTuple):
    """Steps x episodes, as things stand before each step."""

    state: np.ndarray
    policy_memory: np.ndarray
    running: np.ndarray
    growth: Growth


def walk(context: ProbeContext) -> Walk:
    span, generator = WINDOWS[-1], np.random.default_rng(0)
    rollout = context.differentiable([], context.fresh_seeds(EPISODES), span)
    advance = jit(
        lambda start, t, memory: rollout.trajectory(
            rollout.inputs._replace(start=start), (jnp.full(EPISODES, t), memory)
        )
    )
    state, memory = (
        np.array(rollout.inputs.start),
        np.zeros((EPISODES, context.policy.network.memory_size), rollout.inputs.start.dtype),
    )
    alive, pieces, factors = np.ones(EPISODES, bool), [(state[None], memory[None])], []
    running, moving = [], context.task.model.nq + context.task.model.nv
    for t in range(0, context.nominal.horizon, span):
        state[:, list(context.task.travelling)] = (
            0  # far from the origin, float32 would swamp the nudge
        )
        direction = generator.normal(size=state.shape) * (np.arange(state.shape[1]) < moving)
        nudged = state + (
            _NUDGE * direction / np.linalg.norm(direction, axis=1, keepdims=True)
        ).astype(state.dtype)
        own: Trajectory
        own, other = (
            jax.tree.map(np.asarray, advance(start, t, memory)) for start in (state, nudged)
        )
        counted = own.running & alive & np.isfinite(own.reward)
        factors.append(
            np.where(
                counted & other.running,
                np.linalg.norm((other.state - own.state)[..., :moving], axis=-1) / _NUDGE,
                np.nan,
            )
        )
        pieces.append((own.state, own.policy_memory))
        running.append(counted)
        state, memory, alive = (
            own.state[-1].copy(),
            own.policy_memory[-1],
            counted[-1] & ~own.ended[-1],
        )
        if not alive.any():
            break
    states, memories = (np.concatenate(part)[:-1] for part in zip(*pieces, strict=True))
    return Walk(states, memories, np.concatenate(running), _growth(np.hstack(factors)))


def _growth(factors: np.ndarray) -> Growth:
    factors = factors[np.isfinite(factors).sum(axis=1) >= EPISODES // 4]
    if len(factors) < WINDOWS[0]:
        raise InputError(
            f"this policy's episodes end within {WINDOWS[0]} steps, so there is nothing to differentiate along"
        )
    median, upper = np.nanquantile(factors, [0.5, 0.75], axis=1)
    # Once an error is as large as the motion itself it stops growing, and says nothing more of the rate.
    linear = max(2, int(np.sum(np.maximum.accumulate(median) * _NUDGE < 0.3)))
    rate = np.polyfit(np.arange(linear), np.log(np.maximum(median[:linear], 1e-6)), 1)[0]
    calm = int(np.sum(np.maximum.accumulate(upper) < TOLERATED_GROWTH))
    return Growth(
        upper, float(rate), max(window for window in WINDOWS if window <= max(calm, WINDOWS[0]))
    )
