"""The probes' claims, measured: python benchmarks/probes.py TASK POLICY [cost margins search attack commands]."""

import sys
import tempfile
import time

import jax
import numpy as np
from common import timed_process

import rbench_jax
from rbench_jax.config.options import Options
from rbench_jax.evaluation.sources import find_policies
from rbench_jax.probes import margin
from rbench_jax.probes.context import ProbeContext
from rbench_jax.tasks.card import load_card

DENSE_EPISODES = 50


def cost(task, policy):
    shifts = [
        {"target": "dynamics", "mode": "scale", "params": {"param": "body_mass", "index": "all"}}
    ]
    rollout, seconds = (
        rbench_jax.differentiable_rollout(policy, task=task, shifts=shifts, steps=100, episodes=32),
        [],
    )
    for function in map(rbench_jax.jit, (rollout, jax.grad(lambda inputs: rollout(inputs).sum()))):
        runs = []
        for _ in range(8):
            started = time.perf_counter()
            jax.block_until_ready(function(rollout.inputs))
            runs.append(time.perf_counter() - started)
        seconds.append(np.median(runs[1:]))
    print(
        f"a gradient by every input, forward pass included, costs {seconds[1] / seconds[0]:.1f} forward passes"
    )


def margins(task, policy):
    found = rbench_jax.run_probe(
        "margin", policy, task=task, axes=["gravity", "morphology", "gear"]
    ).data
    context, inside = (
        ProbeContext(find_policies(policy, None, Options(), load_card(task)), Options()),
        0,
    )
    ladders = [margin.Ladder(own["axis"], own["direction"], 0, 0) for own in found["margins"]]
    conditions = [ladder.shifts(rung) for ladder in ladders for rung in range(margin.RUNGS)]
    means = context.scores(conditions, range(DENSE_EPISODES)).mean(axis=1).reshape(len(ladders), -1)
    for own, ladder, curve in zip(found["margins"], ladders, means, strict=True):
        dense, (safe, unsafe) = (
            next(iter(np.compress(curve < found["threshold"], ladder.values)), None),
            own["interval"],
        )
        inside += (
            unsafe is None
            if dense is None
            else abs(safe - 1) < abs(dense - 1) <= abs((unsafe or np.inf) - 1)
        )
    share = found["search_episodes"] / context.episodes
    print(
        f"{inside} of {len(ladders)} intervals hold the dense sweep's margin, on {share:.0%} of its episodes"
    )


def search(task, policy):
    for method, budget in (("random", 4_000_000), ("population", 600_000), ("gradient", 600_000)):
        found = rbench_jax.run_probe(
            "worst-case", policy, task=task, method=method, budget=budget
        ).data
        score = found["held_out"]["worst_case"]["mean"]
        print(
            f"{method} search of {len(found['point'])} parameters: {score:.1f} in {found['simulation_seconds']:.1f} s"
        )


def attack(task, policy):
    found = rbench_jax.run_probe("worst-case", policy, task=task, over="observations").data[
        "held_out"
    ]
    print(
        ", ".join(
            f"{name} {own['mean']:.1f} ± {own['standard_error']:.1f}" for name, own in found.items()
        )
    )


def commands(task, policy):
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
