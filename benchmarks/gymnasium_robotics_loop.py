"""Part 1 of Door and FetchReach beside a plain loop: python benchmarks/gymnasium_robotics_loop.py.

The loop steps Gymnasium-Robotics' own environments in one process, with the same 256-256 policy in
NumPy. It shares no code with the package, so the tests use its environments too.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or its idle threads spin on the cores that MuJoCo needs

import tempfile
import time

import gymnasium
import gymnasium_robotics.utils.mujoco_utils as helpers
import mujoco
import numpy as np
from common import print_heading, print_row, random_npz, rate
from gymnasium_loop import NumpyPolicy

import rbench_jax
from rbench_jax.config.grid import load_grid

#: Each card's grid, public environment and sizes.
TASKS = {
    "door_expert": ("part1_door", "AdroitHandDoor-v1", 39, 28),
    "fetchreach": ("part1_fetchreach", "FetchReachDense-v4", 13, 4),
}


def original(env_id, **arguments):
    """The unwrapped environment, with the joint helpers that MuJoCo 4.2 breaks replaced."""
    helpers.get_joint_qpos = lambda model, data, name: data.joint(name).qpos.copy()
    helpers.get_joint_qvel = lambda model, data, name: data.joint(name).qvel.copy()
    helpers.set_joint_qpos = lambda model, data, name, value: data.joint(name).qpos.fill(value)
    return gymnasium.make(env_id, **arguments).unwrapped


def edit(model, condition):
    """Apply a condition of these two grids. Returns the factor on FetchReach's gain."""
    gain = 1.0
    for scaling in (shift.params for shift in condition.shifts):
        if scaling.param == "body_pos_xyz":
            model.body(scaling.index).pos *= scaling.factor
        elif scaling.param == "dof_frictionloss":
            model.joint(scaling.index).frictionloss *= scaling.factor
        elif model.nu:
            model.actuator_gear[:, 0] *= scaling.factor
        else:
            gain = scaling.factor
    weld = model.eq_data.copy()
    mujoco.mj_setConst(model, mujoco.MjData(model))
    model.eq_data = weld
    return gain


def policy_input(seen):
    if not isinstance(seen, dict):
        return seen
    return np.concatenate([seen["observation"], seen["desired_goal"] - seen["observation"][:3]])


def loop(env_id, grid, policy):
    """All returns, and the seconds that they took, less the building of environments."""
    returns = []
    seconds = 0.0
    for condition in grid.conditions:
        env = original(env_id)
        gain = edit(env.model, condition)
        env.action_space = gymnasium.spaces.Box(-gain, gain, env.action_space.shape)
        started = time.perf_counter()
        for seed in range(grid.seed, grid.seed + grid.episodes):
            seen, _ = env.reset(seed=seed)
            returns.append(0.0)
            for _ in range(gymnasium.spec(env_id).max_episode_steps):
                seen, reward, *_ = env.step(gain * policy(policy_input(seen)))
                returns[-1] += reward
        seconds += time.perf_counter() - started
    return returns, seconds


def main():
    print_heading("task", "steps/s", "plain loop", "ratio", "mean return", "in the loop")
    for name, (grid, env_id, inputs, outputs) in TASKS.items():
        with tempfile.TemporaryDirectory() as folder:
            policy = random_npz(f"{folder}/policy.npz", inputs, 256, 256, outputs)
            result = rbench_jax.evaluate(policy, task=name, grid=grid)
            returns, seconds = loop(env_id, load_grid(grid), NumpyPolicy(policy))
        timing = result.data["timing"]
        theirs = timing["env_steps"] / seconds
        print_row(
            name,
            f"{rate(timing):,.0f}",
            f"{theirs:,.0f}",
            f"{rate(timing) / theirs:.2f}x",
            f"{np.mean([episode['return'] for episode in result.episodes()]):.3f}",
            f"{np.mean(returns):.3f}",
        )


if __name__ == "__main__":
    main()
