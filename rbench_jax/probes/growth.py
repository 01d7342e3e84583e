"""Walk the policy's own episodes, and measure how fast a small error grows along them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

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
    """How a small error in the state grows."""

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
    """Play nominal episodes in spans, each once as it is and once from a nudged state."""
    span = WINDOWS[-1]
    generator = np.random.default_rng(0)
    rollout = context.differentiable([], context.fresh_seeds(EPISODES), span)

    @jit
    def advance(start: Array, t: int, memory: Array) -> Trajectory:
        inputs = rollout.inputs._replace(start=start)
        return rollout.trajectory(inputs, (jnp.full(EPISODES, t), memory))

    state = np.array(rollout.inputs.start)
    memory = np.zeros((EPISODES, context.policy.memory_size), state.dtype)
    alive = np.ones(EPISODES, bool)
    moving = context.task.model.nq + context.task.model.nv  # the state starts with qpos and qvel
    states = [state[None]]
    memories = [memory[None]]
    running = []
    factors = []
    for t in range(0, context.nominal.horizon, span):
        # Far from the origin, float32 would swamp the nudge.
        state[:, list(context.task.travelling)] = 0
        direction = generator.normal(size=state.shape)
        direction[:, moving:] = 0
        nudge = _NUDGE * direction / np.linalg.norm(direction, axis=1, keepdims=True)
        plain = jax.tree.map(np.asarray, advance(state, t, memory))
        nudged = jax.tree.map(np.asarray, advance(state + nudge.astype(state.dtype), t, memory))

        counted = plain.running & alive & np.isfinite(plain.reward)
        distance = np.linalg.norm((nudged.state - plain.state)[..., :moving], axis=-1)
        factors.append(np.where(counted & nudged.running, distance / _NUDGE, np.nan))
        states.append(plain.state)
        memories.append(plain.policy_memory)
        running.append(counted)

        state = plain.state[-1].copy()
        memory = plain.policy_memory[-1]
        alive = counted[-1] & ~plain.ended[-1]
        if not alive.any():
            break
    return Walk(
        state=np.concatenate(states)[:-1],
        policy_memory=np.concatenate(memories)[:-1],
        running=np.concatenate(running),
        growth=_growth(np.hstack(factors)),
    )


def _growth(factors: np.ndarray) -> Growth:
    factors = factors[np.isfinite(factors).sum(axis=1) >= EPISODES // 4]
    if len(factors) < WINDOWS[0]:
        raise InputError(
            f"this policy's episodes end within {WINDOWS[0]} steps, "
            "so there is nothing to differentiate along"
        )
    median, upper = np.nanquantile(factors, [0.5, 0.75], axis=1)
    # Once an error is as large as the motion itself it stops growing, so the fit ends there.
    linear = max(2, int(np.sum(np.maximum.accumulate(median) * _NUDGE < 0.3)))
    rate = np.polyfit(np.arange(linear), np.log(np.maximum(median[:linear], 1e-6)), 1)[0]
    calm = int(np.sum(np.maximum.accumulate(upper) < TOLERATED_GROWTH))
    window = max(length for length in WINDOWS if length <= max(calm, WINDOWS[0]))
    return Growth(factors=upper, rate=float(rate), window=window)
