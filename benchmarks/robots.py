"""Walking policies beside mujoco.batch: python benchmarks/robots.py [CARD=POLICY ...].

The peer plays the same policy from the same starts, for the same numbers of steps. Its policy and
observations are compiled, and it computes no reward or statistic, so the comparison favours it.
Without arguments, the bundled quadruped is timed.
"""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from common import print_heading, print_row, rate
from mujoco.batch import Batch

import rbench_jax
from rbench_jax.config.options import Options
from rbench_jax.evaluation.sources import find_policies
from rbench_jax.physics.engine import Physics
from rbench_jax.physics.named_readings import recipe
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import task_of


def controller(task, policy):
    """From the lanes' states before and after a step to their next controls."""
    weights = policy.bind(task.spec, np.float32)
    architecture = policy.architecture
    no_memory = jnp.zeros(0)

    def act(state):
        observation = task.observe({}, state)
        output, _ = architecture.actor(weights, observation, no_memory, 1.0, jax.random.key(0))
        action = architecture.bounded(weights, output)
        return action, task.control(state, action)

    def act_after(before, after, action):
        state = task.record_step(before, after, action, task.spec.dt)
        return state, *act(state)

    return jax.jit(jax.vmap(act)), jax.jit(jax.vmap(act_after))


def peer_rate(task, policy, lengths):
    """Steps per second of mujoco.batch, on episodes of these lengths."""
    starts = jnp.array([task.start(seed) for seed in range(len(lengths))])
    qpos, qvel, readings = task.split_starts(starts)
    state = Physics(qpos, qvel, qvel, readings)
    act, act_after = controller(task, policy)
    action, ctrl = act(state)
    jax.block_until_ready(act_after(state, state, action))  # compile, off the clock
    batch = Batch(task.model, len(lengths))
    recipes = {name: recipe(task.model, name) for name in task.reads}
    bound = {name: list(map(batch.bind, each.fields)) for name, each in recipes.items()}
    batch.qpos = np.asarray(qpos)
    batch.qvel = np.asarray(qvel)

    started = time.perf_counter()
    for step in range(int(lengths.max())):
        batch.ctrl = np.asarray(ctrl)
        batch.step(np.flatnonzero(lengths > step), task.frame_skip)
        fresh = {name: np.float32(each.compute(*bound[name])) for name, each in recipes.items()}
        after = state._replace(
            qpos=np.float32(batch.qpos),
            qvel=np.float32(batch.qvel),
            readings=state.readings | fresh,
        )
        state, action, ctrl = act_after(state, after, action)
    return lengths.sum() / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", nargs="*", default=["quadruped"], metavar="CARD=POLICY")
    parser.add_argument("--episodes", type=int, default=512)
    parser.add_argument("--horizon", type=int, default=200)
    given = parser.parse_args()
    print_heading(
        "robot", "engine", "compile s", "live steps/s", "mujoco.batch", "ratio", text_columns=2
    )
    for robot in given.robots:
        name, _, path = robot.partition("=")
        card = load_card(name)
        (policy,) = find_policies(path or None, None, Options(), card).policies
        result = rbench_jax.evaluate(
            path or None,
            task=name,
            grid="nominal",
            episodes=given.episodes,
            seed=0,
            horizon=given.horizon,
        )
        lengths = np.array([record["episode_len"] for record in result.episodes()])
        theirs = peer_rate(task_of(card), policy, lengths)
        timing = result.data["timing"]
        ours = rate(timing)
        print_row(
            Path(name).stem,
            result.data["engine"],
            f"{timing['compile_seconds']:.0f}",
            f"{ours:,.0f}",
            f"{theirs:,.0f}",
            f"{ours / theirs:.2f}x",
        )


if __name__ == "__main__":
    main()
