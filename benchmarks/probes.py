"""The probes' claims, measured: probes.py TASK POLICY [cost margins search attack commands]."""

import sys
import tempfile
import time

import jax
import numpy as np
from common import timed_process

import rbench_jax
from rbench_jax.config.options import Options
from rbench_jax.evaluation.sources import find_policies
from rbench_jax.probes import axes
from rbench_jax.probes.context import ProbeContext
from rbench_jax.probes.estimate import shown
from rbench_jax.tasks.card import load_card

DENSE_EPISODES = 50


def cost(task, policy):
    """A gradient's time, in forward passes."""
    shifts = [
        {"target": "dynamics", "mode": "scale", "params": {"param": "body_mass", "index": "all"}}
    ]
    rollout = rbench_jax.differentiable_rollout(
        policy, task=task, shifts=shifts, steps=100, episodes=32
    )
    seconds = []
    for function in map(jax.jit, (rollout, jax.grad(lambda inputs: rollout(inputs).sum()))):
        runs = []
        for _ in range(8):
            started = time.perf_counter()
            jax.block_until_ready(function(rollout.inputs))
            runs.append(time.perf_counter() - started)
        seconds.append(np.median(runs[1:]))
    forward, gradient = seconds
    print(
        "a gradient by every input, forward pass included, "
        f"costs {gradient / forward:.1f} forward passes"
    )


def margins(task, policy):
    """The margin search beside a sweep of every rung."""
    found = rbench_jax.run_probe(
        "margin", policy, task=task, axes=["gravity", "morphology", "gear"]
    ).data
    context = ProbeContext(find_policies(policy, None, Options(), load_card(task)), Options())
    ladders = axes.named_rays(context, [searched["axis"] for searched in found["margins"]])
    conditions = [ladder.shifts_at(value) for ladder in ladders for value in ladder.values]
    means = context.scores(conditions, range(DENSE_EPISODES)).mean(axis=1).reshape(len(ladders), -1)
    inside = 0
    for searched, ladder, curve in zip(found["margins"], ladders, means, strict=True):
        below = np.compress(curve < found["threshold"], ladder.values)
        safe, unsafe = searched["interval"]
        if below.size:
            inside += abs(safe - 1) < abs(below[0] - 1) <= abs((unsafe or np.inf) - 1)
        else:
            inside += unsafe is None
    share = found["search_episodes"] / context.episodes
    print(
        f"{inside} of {len(ladders)} intervals hold the dense sweep's margin, "
        f"on {share:.0%} of its episodes"
    )


def search(task, policy):
    """The three ways to search the box of parameters."""
    for method, budget in (("random", 4_000_000), ("population", 600_000), ("gradient", 600_000)):
        found = rbench_jax.run_probe(
            "worst-case", policy, task=task, method=method, budget=budget
        ).data
        score = found["held_out"]["worst_case"]["mean"]
        print(
            f"{method} search of {len(found['point'])} parameters: "
            f"{score:.1f} in {found['simulation_seconds']:.1f} s"
        )


def attack(task, policy):
    """The sequence of observation errors beside RobustRLlib's attack."""
    found = rbench_jax.run_probe("worst-case", policy, task=task, over="observations").data
    print(", ".join(f"{name} {shown(score)}" for name, score in found["held_out"].items()))


def commands(task, policy):
    """Each probe as a whole process."""
    for probe in ("sensitivity", "margin", "worst-case"):
        with tempfile.TemporaryDirectory() as folder:
            job = ["-m", "rbench_jax.probe", probe, "--task", task, "--policy", policy, "--out"]
            first, warm = (
                timed_process([*job, f"{folder}/{out}"], RBENCH_JAX_CACHE=folder)[1] for out in "ab"
            )
        print(f"probe {probe}: {first:.1f} s at first, {warm:.1f} s with a warm cache")


if __name__ == "__main__":
    rbench_jax.enable_compile_cache()
    for name in sys.argv[3:] or ("cost", "margins", "search", "attack", "commands"):
        globals()[name](*sys.argv[1:3])
