"""What each number of an observation measures.

A task's code is asked, by nudging each number of its state and seeing which observations follow.
"""

import math

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from rbench_jax.hosted.task import HostedTask
from rbench_jax.metrics.coordinates import coordinates
from rbench_jax.physics.engine import Physics
from rbench_jax.probes.context import ProbeContext
from rbench_jax.shifts.selection import names_of
from rbench_jax.tasks.registry import task_of
from rbench_jax.tasks.task import Task

_NUDGE = 0.1
_XYZ = ("x", "y", "z")
_TURNING = tuple(f"about {axis}" for axis in _XYZ)
#: For the readings that tasks observe: what their rows are, and each row's entries.
_READINGS: dict[str, tuple[str, tuple[str, ...]]] = {
    "xpos": ("body", _XYZ),
    "site_xpos": ("site", _XYZ),
    "cvel": ("body", tuple(f"velocity {part}" for part in _TURNING + _XYZ)),
    "site_velocity": ("site", tuple(f"local velocity {part}" for part in _TURNING + _XYZ)),
    "cfrc_ext": ("body", tuple(f"contact force {part}" for part in _TURNING + _XYZ)),
    "cinert": ("body", tuple(f"inertia {part}" for part in range(10))),
    "qfrc_actuator": ("dof", ("motor force",)),
    "qfrc_constraint": ("dof", ("constraint force",)),
}


def _reading_names(model: mujoco.MjModel, reading: str, size: int) -> list[str]:
    if reading not in _READINGS:
        return [reading] if size == 1 else [f"{reading} {entry}" for entry in range(size)]
    kind, parts = _READINGS[reading]
    rows = [name or f"{kind}{row}" for row, name in enumerate(names_of(model, kind))]
    return [f"{row} {part}" for row in rows for part in parts]


def _state_names(task: Task) -> list[str]:
    """Of the numbers that `task.start` gives."""
    qpos, qvel = coordinates(task.model)
    names = qpos + qvel
    for reading, values in task.first_readings().items():
        names += _reading_names(task.model, reading, math.prod(np.shape(values)))
    return names


def _name(responses: np.ndarray, start: np.ndarray, state_names: list[str]) -> str:
    """Of an observation that follows one number of the state, or the difference of two."""
    sizes = np.abs(responses)
    followed = np.flatnonzero(sizes > sizes.max() / 2)
    if len(followed) == 2 and responses[followed].prod() < 0:
        return " - ".join(
            state_names[entry] for entry in followed[np.argsort(-responses[followed])]
        )
    if len(followed) != 1:
        return ""
    (entry,) = followed
    for wave in (np.sin, np.cos):
        if abs(wave(start[entry] + _NUDGE) - wave(start[entry]) - responses[entry]) < 1e-6:
            return f"{wave.__name__} of {state_names[entry]}"
    return state_names[entry]


def _measured(task: Task) -> list[str]:
    def observed(starts: Array) -> Array:
        qpos, qvel, readings = task.split_starts(starts)
        arguments = jax.tree.map(jnp.asarray, task.arguments)
        states = Physics(qpos, qvel, qvel, readings)
        return jax.vmap(task.observe, (None, 0))(arguments, states)

    start = task.start(0)
    nudges = _NUDGE * np.eye(len(start) + 1, len(start))  # the last row is no nudge
    seen = np.asarray(jax.jit(observed)(start + nudges))
    state_names = _state_names(task)
    return [_name(responses, start, state_names) for responses in (seen[:-1] - seen[-1]).T]


def sensor_names(context: ProbeContext) -> list[str]:
    """For each number that shifts act on. It is empty where nothing tells."""
    spec = context.task.spec
    of_entries = [f"{key} {entry}" for key, size in spec.entries.items() for entry in range(size)]
    known = of_entries or [""] * math.prod(spec.observation_shape)
    # A compiled task names its sensors even where Gymnasium's own code plays it.
    task = task_of(context.job.policy_set.card)
    if not isinstance(task, HostedTask):
        measured = task.observation_names() or _measured(task)
        known = [ours or fallback for ours, fallback in zip(measured, known, strict=True)]
    return [known[column] for column in spec.shifted_columns]
