"""Find out whether episodes diverged because of the noise in their start states."""

from collections.abc import Iterator

import jax.numpy as jnp
import mujoco
import numpy as np

from rbench_jax.evaluation.recorder import JobResults
from rbench_jax.physics.engine import Physics
from rbench_jax.physics.warnings import quiet_mujoco
from rbench_jax.tasks.custom import CustomTask
from rbench_jax.tasks.task import Task

_TRIED_EPISODES = 3
_MOST_PHYSICS_STEPS = 10_000


def _blows_up(task: Task, qpos: np.ndarray, qvel: np.ndarray, ctrl: np.ndarray, steps: int) -> bool:
    """On C MuJoCo, with no shift and this control throughout."""
    data = mujoco.MjData(task.model)
    data.qpos = qpos
    data.qvel = qvel
    data.ctrl = ctrl
    try:
        with quiet_mujoco():
            mujoco.mj_step(task.model, data, min(steps * task.frame_skip, _MOST_PHYSICS_STEPS))
    except mujoco.FatalError:
        return True
    bad = ("BADQPOS", "BADQVEL", "BADQACC")
    return any(data.warning[getattr(mujoco.mjtWarning, f"mjWARN_{name}")].number for name in bad)


def _is_to_blame(task: Task, seed: int, steps: int) -> bool:
    """Whether the idle model blows up from this seed's start, and not from its rest state."""
    start = task.start(seed)
    qpos, qvel, readings = task.split_starts(jnp.asarray(start[None]))
    state = Physics(qpos[0], qvel[0], qvel[0], {name: part[0] for name, part in readings.items()})
    idle = np.clip(0, task.action_low, task.action_high)
    ctrl = np.asarray(task.control(state, jnp.asarray(idle)))
    noisy = np.split(start[: task.model.nq + task.model.nv], [task.model.nq])
    rest = task.simulation
    return _blows_up(task, noisy[0], noisy[1], ctrl, steps) and not _blows_up(
        task, rest.init_qpos, rest.init_qvel, ctrl, steps
    )


def start_noise_warnings(results: JobResults) -> Iterator[str]:
    """At most one. A few of each task's diverged episodes are tried."""
    job = results.job
    if job.plan.is_hosted:
        return
    diverged = np.isnan(results.returns).any(axis=1)
    tried: dict[Task, list[int]] = {}
    for position in job.played:
        episodes = tried.setdefault(job.plan.scenarios[position].task, [])
        for episode in np.flatnonzero(diverged[position]).tolist():
            if len(episodes) == _TRIED_EPISODES:
                break
            episodes.append(episode)
            scenario = job.plan.scenarios[position]
            seed = job.seeds[episode]
            if _is_to_blame(scenario.task, seed, scenario.horizon):
                is_custom = isinstance(scenario.task, CustomTask)
                noise = "in the task's start_state" if is_custom else "with reset_noise_scale"
                yield (
                    f"the start noise makes {scenario.task.env_id} diverge: with no action and no "
                    f"shift, the model blows up from the start of seed {seed}, and not from rest. "
                    f"Lower the noise {noise}, or shorten the model's timestep"
                )
                return
