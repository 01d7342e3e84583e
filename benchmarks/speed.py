"""Time a grid beside the Gymnasium loop, mujoco.batch and stock MJX, one process at a time.

python benchmarks/speed.py hopper walker2d halfcheetah
python benchmarks/speed.py hopper --grid part2 --policy my_policy.npz
"""

import argparse
import json
import tempfile
from pathlib import Path

from common import bundled_as_npz, print_heading, print_row, rate, timed_eval, timed_process
from peers import PEERS

from rbench_jax.config.grid import load_grid
from rbench_jax.tasks.card import load_card


def measure(task, given, folder):
    """Yield each tool's name and timing."""
    policy = given.policy or bundled_as_npz(task, f"{folder}/policy.npz", width=256)
    job = ["--task", task, "--policy", policy, "--grid", given.grid, "--episodes", given.episodes]
    yield "rbench-jax, first run", timed_eval(folder, *job)
    _, median, _ = sorted((timed_eval(folder, *job) for _ in range(3)), key=rate)
    yield "rbench-jax, warm cache", median
    able = PEERS if given.grid in ("part1", "nominal") else ["Gymnasium loop"]
    for peer in given.peers or able:
        arguments = [
            peer,
            load_card(task).env_id,
            policy,
            load_grid(given.grid).source,
            given.episodes,
        ]
        printed, wall, memory = timed_process(
            [Path(__file__).with_name("peers.py"), *arguments], OPENBLAS_NUM_THREADS="1"
        )
        yield peer, json.loads(printed.splitlines()[-1]) | {"wall": wall, "memory": memory}


def main():
    """Print a row for each task and tool."""
    flags = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    flags.add_argument("tasks", nargs="+")
    flags.add_argument(
        "--policy", help="a plain .npz (default: the bundled policy, padded to 256-256)"
    )
    flags.add_argument("--grid", default="part1")
    flags.add_argument("--episodes", default="20")
    flags.add_argument("--peers", nargs="+", choices=PEERS)
    given = flags.parse_args()
    print_heading(
        "task",
        "tool",
        "live steps/s",
        "ours is",
        "compile s",
        "process s",
        "peak MB",
        text_columns=2,
    )
    for task in given.tasks:
        with tempfile.TemporaryDirectory() as folder:
            rows = dict(measure(task, given, folder))
        ours = rate(rows["rbench-jax, warm cache"])
        for tool, timing in rows.items():
            ratio = "" if tool.startswith("rbench") else f"{ours / rate(timing):.1f}x"
            print_row(
                task,
                tool,
                f"{rate(timing):,.0f}",
                ratio,
                f"{timing['compile_seconds']:.1f}",
                f"{timing['wall']:.1f}",
                f"{timing['memory']:.0f}",
            )


if __name__ == "__main__":
    main()
