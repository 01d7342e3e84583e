"""Check and time the device runner on whatever JAX finds, in under eight minutes.

Each part runs in a process of its own with a deadline, so one that fails or hangs costs only its
row. The peer needs `pip install mujoco-warp`. To try this on a CPU:

    JAX_NUM_CPU_DEVICES=2 python benchmarks/accelerator.py --checkpoints 4 --worlds 64
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import bundled_as_npz, print_heading, print_row, rate

ENV_IDS = {"hopper": "Hopper-v5", "walker2d": "Walker2d-v5", "halfcheetah": "HalfCheetah-v5"}
#: The seconds that each part may take. They add up to under eight minutes.
DEADLINES = {"checks": 190, "timings": 130, "MuJoCo Warp": 100, "stock MJX": 45}


def check(task, policy):
    """The share of short episodes that match C MuJoCo, in each part of the protocol."""
    import rbench_jax

    shares = {}
    for grid in ("part1", "part2", "part3") if task == "hopper" else ("part1",):
        results = (
            rbench_jax.evaluate(policy, task=task, grid=grid, horizon=8, episodes=4, engine=engine)
            for engine in ("fast", "mujoco")
        )
        ours, reference = ([entry["returns"] for entry in r.conditions.values()] for r in results)
        shares[grid] = np.isclose(ours, reference, rtol=5e-4, atol=5e-3).mean()
    return {
        f"{task} {grid}: returns that match C": f"{share:.0%}" for grid, share in shares.items()
    }


def timings(task, policy, checkpoints):
    """One policy and a study on Part 1, once their programs are compiled."""
    import jax

    import rbench_jax

    def timed(call):
        started = time.perf_counter()
        return call(), time.perf_counter() - started

    def one_policy():
        return rbench_jax.evaluate(policy, task=task, grid="part1")

    def study(out):
        """Episodes go to Parquet alone, as they would in one result of this size."""
        batch = rbench_jax.evaluate_runs("runs", grids=["part1"], out=out, save_episode_json=False)
        assert not batch.failures, batch.failures
        return sum(result.data["timing"]["env_steps"] for result in batch.results)

    def large_rollout():
        episodes = 20 * int(checkpoints)
        return rbench_jax.evaluate(policy, task=task, grid="part1", episodes=episodes)

    arrays = dict(np.load(policy))
    for seed in range(int(checkpoints)):
        run = Path(f"runs/study/seed{seed}")
        (run / "ckpt").mkdir(parents=True)
        (run / "config.yaml").write_text(json.dumps({"task": task}))
        np.savez(run / "ckpt" / "step_1.npz", **arrays | {"b0": arrays["b0"] + 1e-5 * seed})
    _, first_call = timed(one_policy)
    _, later_call = timed(one_policy)
    _, first_study = timed(lambda: study("first"))
    steps, later_study = timed(lambda: study("later"))
    return {
        "devices": f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}",
        "one policy, first call": f"{first_call:.1f} s",
        "one policy, later call": f"{later_call:.2f} s",
        f"{checkpoints} checkpoints, first call": f"{first_study:.1f} s",
        f"{checkpoints} checkpoints, loaded and saved": f"{later_study:.1f} s",
        "study, steps/s": steps / later_study,
        "rollout of as many episodes, steps/s": rate(large_rollout().data["timing"]),
    }


PARTS = {"check": check, "timings": timings}


def in_process(arguments, deadline, folder):
    """Whether a Python script succeeded in time, and the last line that it printed."""
    command = [sys.executable, *map(str, arguments)]
    # Several processes share the card, and none may take most of its memory at the start.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    seconds = max(deadline - time.monotonic(), 0)
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=seconds, cwd=folder, env=environment
        )
    except subprocess.TimeoutExpired:
        return False, "out of time"
    printed = done.stdout if not done.returncode or not done.stderr else done.stderr
    return not done.returncode, "".join(printed.strip().splitlines()[-1:])


def measured(title, arguments, deadline, folder):
    """The JSON that a script prints, or else its failure as the only entry."""
    succeeded, line = in_process(arguments, deadline, folder)
    return json.loads(line) if succeeded else {title: f"FAILED: {line}"}


def show(rows):
    """Print rows of the table."""
    for name, value in rows.items():
        print_row(name, value if isinstance(value, str) else f"{value:,.0f}")


def run_checks(conformance, folder):
    """Side by side, since they mostly compile."""
    deadline = time.monotonic() + DEADLINES["checks"]

    def built_in(task):
        policy = bundled_as_npz(task, f"{folder}/{task}.npz")
        return measured(task, [__file__, "--part", "check", task, policy], deadline, folder)

    def outside(case):
        succeeded, line = in_process([conformance[0].resolve(), case.resolve()], deadline, folder)
        return {case.stem: "holds" if succeeded else f"FAILED: {line}"}

    with ThreadPoolExecutor(max(1, os.cpu_count() // 2)) as threads:
        pending = [threads.submit(built_in, task) for task in ENV_IDS]
        pending += [threads.submit(outside, case) for case in conformance[1:]]
        for rows in pending:
            show(rows.result())


def main(given, folder):
    """Print the table."""
    print_heading("what", "measured")
    run_checks(given.conformance, folder)
    policy = given.policy or bundled_as_npz(given.task, f"{folder}/wide.npz", width=256)
    arguments = [__file__, "--part", "timings", given.task, policy.resolve(), given.checkpoints]
    ours = measured("timings", arguments, time.monotonic() + DEADLINES["timings"], folder)
    show(ours)
    script = Path(__file__).with_name("device_peers.py")
    for peer in ("MuJoCo Warp", "stock MJX"):
        arguments = [script, peer, ENV_IDS[given.task], policy.resolve(), *given.worlds]
        theirs = measured(peer, arguments, time.monotonic() + DEADLINES[peer], folder)
        if peer in theirs:
            show(theirs)
            continue
        show({f"{peer}, {theirs['worlds']} worlds, steps/s": theirs["steps_per_second"]})
        if "study, steps/s" in ours:
            ratio = ours["study, steps/s"] / theirs["steps_per_second"]
            show({f"the study against {peer}": f"{ratio:.1f}x"})


if __name__ == "__main__":
    flags = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    flags.add_argument("--task", default="hopper", choices=ENV_IDS)
    flags.add_argument("--policy", type=Path, help="a plain .npz (default: a bundled one, widened)")
    flags.add_argument("--checkpoints", type=int, default=100)
    flags.add_argument("--worlds", type=int, nargs="+", default=[8192, 65536], help="of the peers")
    flags.add_argument(
        "--conformance",
        type=Path,
        nargs="+",
        default=[],
        metavar=("SCRIPT", "CASE"),
        help="also run `python SCRIPT CASE` for each case, which holds if that exits with 0",
    )
    flags.add_argument("--part", nargs="+", help=argparse.SUPPRESS)
    given = flags.parse_args()
    if given.part:
        print(json.dumps(PARTS[given.part[0]](*given.part[1:])))
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(given, folder)
