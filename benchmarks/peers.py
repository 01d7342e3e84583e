"""The other ways to run a grid: python peers.py PEER ENV_ID POLICY.npz GRID.yaml EPISODES."""

import copy
import json
import sys
import time
from pathlib import Path

import mujoco
import numpy as np
import yaml
from gymnasium_loop import Loop, NumpyPolicy, Shift

FIRST_SEED = 10000
HORIZON = 1000
MJX_STEPS = 10


def gymnasium_loop(loop, conditions, episodes):
    """One episode after another."""
    seeds = range(FIRST_SEED, FIRST_SEED + episodes)
    return {
        "env_steps": sum(
            len(loop.rewards(shifts, seed, HORIZON)) for shifts in conditions for seed in seeds
        )
    }


def lanes(loop, conditions, episodes):
    """A model and a start state per episode. Only for Part 1, whose shifts are fixed edits."""
    models = []
    starts = []
    for seed in range(FIRST_SEED, FIRST_SEED + episodes):
        loop.env.reset(seed=seed)
        starts.append(loop.env.state_vector())
    for shifts in conditions:
        loop.env.model = copy.copy(loop.nominal)
        edits = [
            Shift(shift, shifts, seed=0, env=loop.env, nominal=loop.nominal, policy=None)
            for shift in shifts
        ]
        loop.edit(edits, 0)
        models += [loop.env.model] * episodes
    return models, np.split(np.tile(starts, (len(conditions), 1)), [loop.nominal.nq], axis=1)


def mujoco_batch(loop, conditions, episodes):
    """Every core, finished episodes skipped, and the policy as batched NumPy."""
    from mujoco.batch import Batch

    env = loop.env
    models, start = lanes(loop, conditions, episodes)
    batch = Batch(loop.nominal, len(models))
    batch.set_models(models)
    batch.qpos, batch.qvel = start
    height, pitch = (
        getattr(env, f"_healthy_{name}_range", (-np.inf, np.inf)) for name in ("z", "angle")
    )
    limit = 10 if hasattr(env, "_healthy_z_range") else np.inf  # on the observed qvel
    alive = np.arange(len(models))
    steps = 0
    for _ in range(HORIZON):
        seen = np.hstack([batch.qpos[alive, 1:], batch.qvel[alive].clip(-limit, limit)])
        batch.ctrl[alive] = loop.policy(seen)
        batch.step(alive, env.frame_skip)
        z, angle = batch.qpos[alive, 1:3].T
        steps += len(alive)
        alive = alive[(height[0] < z) & (z < height[1]) & (pitch[0] < angle) & (angle < pitch[1])]
        if not alive.size:
            break
    return {"env_steps": steps}


def stock_mjx(loop, conditions, episodes):
    """jit(vmap(step)) on the nominal model, without the policy. Whole episodes are too slow."""
    import jax
    from mujoco import mjx

    model = mjx.put_model(loop.nominal, impl="jax")
    _, (qpos, qvel) = lanes(loop, conditions, episodes)

    def run(qpos, qvel):
        data = mjx.make_data(loop.nominal, impl="jax").replace(qpos=qpos, qvel=qvel)
        return jax.lax.fori_loop(
            0, MJX_STEPS * loop.frame_skip, lambda _, data: mjx.step(model, data), data
        ).qpos

    started = time.perf_counter()
    compiled = jax.jit(jax.vmap(run)).lower(qpos, qvel).compile()
    compile_seconds = time.perf_counter() - started
    compiled(qpos, qvel).block_until_ready()
    rollout_seconds = time.perf_counter() - started - compile_seconds
    return {
        "env_steps": MJX_STEPS * len(qpos),
        "compile_seconds": compile_seconds,
        "rollout_seconds": rollout_seconds,
    }


PEERS = {"Gymnasium loop": gymnasium_loop, "mujoco.batch": mujoco_batch, "stock MJX": stock_mjx}

if __name__ == "__main__":
    peer, env_id, policy, grid, episodes = sys.argv[1:]
    mujoco.set_mju_user_warning(lambda _: None)
    conditions = [
        condition.get("shifts", []) for condition in yaml.safe_load(Path(grid).read_text())["grid"]
    ]
    loop = Loop(env_id, NumpyPolicy(policy))
    started = time.perf_counter()
    measured = PEERS[peer](loop, conditions, int(episodes))
    print(
        json.dumps(
            {"compile_seconds": 0, "rollout_seconds": time.perf_counter() - started} | measured
        )
    )
