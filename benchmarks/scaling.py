"""Rate and peak memory on Hopper's Part 1, as episodes and runs multiply: scaling.py [RUNS]."""

import json
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from common import bundled_as_npz, print_heading, print_row, rate, timed_eval

import rbench_jax


def episodes(folder, policy):
    """Time one run with more and more episodes."""
    print_heading("episodes", "live steps/s", "process s", "peak MB", text_columns=0)
    job = ["--task", "hopper", "--policy", policy, "--grid", "part1", "--episodes"]
    timed_eval(folder, *job, 1)
    for count in (1, 20, 200, 2000):
        timing = timed_eval(folder, *job, count)
        print_row(
            f"{25 * count:,}",
            f"{rate(timing):,.0f}",
            f"{timing['wall']:.1f}",
            f"{timing['memory']:.0f}",
        )


def one_run(policy, out):
    """Steps per second of the rollout alone, and with loading and saving."""
    started = time.perf_counter()
    timing = rbench_jax.evaluate(policy, task="hopper", out=out).data["timing"]
    return rate(timing), timing["env_steps"] / (time.perf_counter() - started)


def runs(folder, policy, count):
    """Time a batch of runs beside a single one."""
    arrays = dict(np.load(policy))
    for seed in range(count):
        run = Path(folder, f"runs{count}", f"seed{seed}")
        (run / "ckpt").mkdir(parents=True)
        (run / "config.yaml").write_text(json.dumps({"task": "hopper"}))
        np.savez(run / "ckpt" / "step_1.npz", **arrays | {"b2": arrays["b2"] + 1e-4 * seed})
    compiles = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiles.append("backend_compile" in event)
    )
    started = time.perf_counter()
    results = rbench_jax.evaluate_runs(Path(folder, f"runs{count}"), grids=["part1"]).results
    timings = [result.data["timing"] for result in results]
    batch_rate = sum(t["env_steps"] for t in timings) / (
        time.perf_counter() - started - sum(t["compile_seconds"] for t in timings)
    )
    compiled = sum(compiles)
    rollout, whole = np.median(
        [one_run(policy, f"{folder}/single{number}") for number in range(15)], axis=0
    )
    print(
        f"\n{count} runs, loading and saving included: {batch_rate:,.0f} steps/s, "
        f"with {compiled} compiled. That is "
        f"{batch_rate / whole:.0%} of one run's rate, "
        f"and {batch_rate / rollout:.0%} of its rollout's alone"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        policy = bundled_as_npz("hopper", f"{folder}/policy.npz", width=256)
        episodes(folder, policy)
        runs(folder, policy, int(sys.argv[1]) if sys.argv[1:] else 25)
