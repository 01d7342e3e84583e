"""Every task under `auto` beside mujoco.batch: python benchmarks/tasks.py [TASK[=POLICY.npz] ...].

The peer steps the same starts for the same numbers of steps, with a NumPy policy of the same size.
It computes no reward, and has no way to compute `cfrc_ext`, so the comparison favours it. Tasks
without a policy get a random 64-64. Walk-v0 cards are timed by robots.py, and Door and FetchReach
by gymnasium_robotics_loop.py.
"""

import os
import sys
import tempfile
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or its idle threads spin on the cores that MuJoCo needs

import mujoco
import numpy as np
from common import print_heading, print_row, random_npz, rate
from gymnasium_loop import NumpyPolicy
from mujoco.batch import Batch

import rbench_jax
from rbench_jax.files import bundled
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import is_hosted, task_of

EPISODES = 512
HORIZON = 200


def observed(task, batch):
    """Live views of what the policy sees. Other inputs would lead to other contacts."""
    if task.env_id.startswith("Pusher"):
        places = [batch.body(name).xpos for name in ("tips_arm", "object", "goal")]
        return [batch.qpos[:, :7], batch.qvel[:, :7], *places]
    derived = [("cinert", 1), ("cvel", 1), ("qfrc_actuator", 6)] if "cinert" in task.reads else []
    return [
        batch.qpos[:, getattr(task, "hidden_positions", 0) :],
        batch.qvel,
        *(batch.bind(name)[:, first:].reshape(EPISODES, -1) for name, first in derived),
    ]


def peer_rate(task, policy, lengths):
    """Steps per second of mujoco.batch, on episodes of these lengths."""
    started = time.perf_counter()
    batch = Batch(task.model, EPISODES)
    for lane in range(EPISODES):
        task.env.reset(seed=lane)
        batch.qpos[lane] = task.simulation.data.qpos
        batch.qvel[lane] = task.simulation.data.qvel
    fields = observed(task, batch)
    missing = task.observation_size - sum(field.shape[1] for field in fields)
    fields.append(np.zeros((EPISODES, max(0, missing))))
    batch.forward(stage=int(mujoco.mjtStage.mjSTAGE_VEL))
    for step in range(int(lengths.max())):
        alive = np.flatnonzero(lengths > step)
        batch.ctrl[alive] = policy(
            np.hstack([field[alive] for field in fields])[:, : task.observation_size]
        )
        batch.step(alive, task.frame_skip)
    return lengths.sum() / (time.perf_counter() - started)


print_heading(
    "task", "engine", "compile s", "live steps/s", "mujoco.batch", "ratio", text_columns=2
)
others = ("Walk-v0", "AdroitHandDoor-v1", "FetchReachDense-v3")
cards = {name: load_card(name) for name in bundled.names(bundled.TASKS)}
stock = [name for name, card in cards.items() if not (card.env_id in others or is_hosted(card))]
for given in sys.argv[1:] or stock:
    name, _, policy = given.partition("=")
    task = task_of(load_card(name))
    with tempfile.TemporaryDirectory() as folder:
        policy = policy or random_npz(
            f"{folder}/policy.npz", task.observation_size, 64, 64, task.action_size
        )
        horizon = min(HORIZON // (4 if name.startswith("humanoid") else 1), task.time_limit)
        result = rbench_jax.evaluate(
            policy, task=name, grid="nominal", episodes=EPISODES, seed=0, horizon=horizon
        )
        lengths = np.array([record["episode_len"] for record in result.episodes()])
        theirs = peer_rate(task, NumpyPolicy(policy), lengths)
    timing = result.data["timing"]
    ours = rate(timing)
    print_row(
        name,
        result.data["engine"],
        f"{timing['compile_seconds']:.0f}",
        f"{ours:,.0f}",
        f"{theirs:,.0f}",
        f"{ours / theirs:.2f}x",
    )
