"""The quantities of a trace that tell a reader something, by their names."""

import functools
from collections.abc import Sequence

import numpy as np

from rbench_jax.metrics.coordinates import coordinates
from rbench_jax.metrics.tracker import CONJUNCT, WHOLE_GOAL
from rbench_jax.playback.trace import Trace
from rbench_jax.tasks.task import SUCCESS_REPORTED

Series = dict[str, np.ndarray]

_FLAGS = (CONJUNCT, WHOLE_GOAL, SUCCESS_REPORTED, "terminated", "reward_survive")
#: These repeat the state or its differences.
_REPEATED = ("motion/", "joint_pos", "joint_vel", "joint_accel", "ee_quat", "ee_accel")

_coordinates = functools.lru_cache(8)(lambda task: coordinates(task.model))


def _named(trace: Trace, quantity: str, names: Sequence[str] = ()) -> Series:
    """Where entries have no names, or share one, they get their numbers."""
    values = trace.motion(quantity)
    if values is None:
        return {}
    count = values.shape[1]
    if len(set(names)) != count:
        names = [f"{quantity} {number}" for number in range(count)]
    return dict(zip(names, values.T, strict=True))


def reward(trace: Trace) -> Series:
    """All its terms together."""
    return {"reward": trace.columns["motion/reward/0"]}


def actions(trace: Trace) -> Series:
    """What the policy gave."""
    names = [f"{name} action" for name in trace.scenario.task.spec.action_names if name]
    return _named(trace, "action", names)


def positions(trace: Trace) -> Series:
    """qpos, less what a limit shows already, and what only tells where the robot has got to."""
    task = trace.scenario.task
    limited = [limit.values for limit in trace.limits.values()]
    named = _named(trace, "qpos", _coordinates(task).qpos)
    return {
        name: values
        for entry, (name, values) in enumerate(named.items())
        if entry not in task.travelling
        and " quaternion " not in name
        and not any(np.array_equal(values, other) for other in limited)
    }


def observations(trace: Trace) -> Series:
    """Only where the task has no model."""
    return _named(trace, "observation")


def statistics(trace: Trace) -> Series:
    """The reward's terms, the efforts, the end effector, and the task's and the user's own."""
    travelled = ("ee_pos_x", "ee_pos_y") if trace.scenario.task.travelling else ()
    return {
        name: values
        for name, values in trace.columns.items()
        if not name.startswith((*_FLAGS, *_REPEATED, *travelled))
    }


def all_series(trace: Trace) -> Series:
    """Each of the above, the limited quantities and the velocities."""
    limited = {limit.quantity: limit.values for limit in trace.limits.values()}
    velocities = _named(trace, "qvel", _coordinates(trace.scenario.task).qvel)
    state = positions(trace) | velocities | observations(trace)
    return limited | reward(trace) | state | actions(trace) | statistics(trace)
