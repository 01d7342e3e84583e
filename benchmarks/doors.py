"""Hopper through each interface, on inputs of many shapes: doors.py [POLICY.npz]."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import (
    ROOT,
    bundled_as_npz,
    print_heading,
    print_row,
    random_npz,
    rate,
    timed_eval,
    timed_process,
)

import rbench_jax

SWEEP = {axis: {"from": 0.5, "to": 1.5, "count": 21} for axis in ("gravity", "friction")}
MAP = [
    {"target": "dynamics", "mode": "scale", "params": {"param": "gravity", "factor": "$gravity"}},
    {
        "target": "dynamics",
        "mode": "scale",
        "params": {"param": "geom_friction", "index": "all", "factor": "$friction"},
    },
]


def timed_call(policy, settings):
    """The timing of one call of `evaluate`, with its wall time."""
    started = time.perf_counter()
    timing = rbench_jax.evaluate(policy, **{"task": "hopper"} | settings).data["timing"]
    return timing | {"wall": time.perf_counter() - started}


def library(folder, policy):
    """Time `evaluate`, on its first call and on later ones."""
    cases = {
        f"256-256, {grid}": (policy, {"grid": grid})
        for grid in ("nominal", "part1", "part2", "part3")
    }
    cases["256-256, part1, tracking off"] = (policy, {"track_metrics": False})
    cases["256-256, part1, contacts tracked"] = (policy, {"track_contact_metrics": True})
    cases["256-256, 441 conditions"] = (
        policy,
        {"grid": {"grid": [{"name": "map", "sweep": SWEEP, "shifts": MAP}]}},
    )
    cases["64-64, part1"] = (bundled_as_npz("hopper", f"{folder}/small.npz"), {})
    cases["400-300 that falls at once, part1"] = (
        random_npz(f"{folder}/wide.npz", 11, 400, 300, 3),
        {},
    )
    never_ends = {"env_id": "Hopper-v5", "env_kwargs": {"terminate_when_unhealthy": False}}
    cases["linear, never ending, part1"] = (
        random_npz(f"{folder}/linear.npz", 11, 3),
        {"task": never_ends},
    )
    cases["small LSTM, part1"] = (ROOT / "tests/fixtures/checkpoints/atla_sa.pt", {})
    print_heading(
        "evaluate(), 20 episodes",
        "compile s",
        "live steps/s",
        "rollout ms",
        "a later call adds, ms",
    )
    for name, (path, settings) in cases.items():
        first, *later = (timed_call(path, settings) for _ in range(2 if "441" in name else 8))
        steps = np.median([rate(timing) for timing in later])
        rollout = np.median([timing["rollout_seconds"] for timing in later])
        wall = np.median([timing["wall"] for timing in later])
        print_row(
            name,
            f"{first['compile_seconds']:.1f}",
            f"{steps:,.0f}",
            f"{1000 * rollout:.0f}",
            f"{1000 * (wall - rollout):.0f}",
        )


def commands(folder, policy):
    """Time whole processes."""
    job = ["--task", "hopper", "--policy", policy, "--grid", "nominal"]
    walls = {
        "eval --grid nominal, warm cache": min(timed_eval(folder, *job)["wall"] for _ in range(3))
    }
    peer = [
        Path(__file__).with_name("peers.py"),
        "Gymnasium loop",
        "Hopper-v5",
        policy,
        ROOT / "configs/grids/nominal.yaml",
        20,
    ]
    walls["the same as a plain Gymnasium script"] = timed_process(peer, OPENBLAS_NUM_THREADS="1")[1]
    data = rbench_jax.evaluate(policy, task="hopper").data
    for run in range(100):
        data["provenance"] |= {"checkpoint_digests": [str(run)], "named": True}
        Path(folder, "results", f"{run}.json").parent.mkdir(exist_ok=True)
        Path(folder, "results", f"{run}.json").write_text(
            json.dumps(data | {"method": f"method{run // 5}"})
        )
    for line in ("eval --help", "grid check part1", "eval --grid absent.yaml", "report results"):
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", *f"rbench_jax.{line}".split()], cwd=folder, capture_output=True
        )
        label = f"{line} (100 runs)" if line.startswith("report") else line
        walls[label] = time.perf_counter() - started
    print()
    print_heading("command", "seconds")
    for label, wall in walls.items():
        print_row(label, f"{wall:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        policy = (
            Path(sys.argv[1]).resolve()
            if sys.argv[1:]
            else bundled_as_npz("hopper", f"{folder}/policy.npz", width=256)
        )
        library(folder, policy)
        commands(folder, policy)
