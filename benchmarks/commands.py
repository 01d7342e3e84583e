"""Time the commands that follow a scoring, on the bundled Hopper runs: commands.py [EPISODES]."""

import sys
import tempfile
from contextlib import chdir

from common import ROOT, print_heading, print_row, timed_process

RUNS = ROOT / "checkpoints"
ONE = "study/hopper_ppo/seed0/part1_mujoco.json"
OTHER = "study/hopper_ppo_randomised/seed0/part1_mujoco.json"
EPISODES = ["--episodes", *(sys.argv[1:] or ["20"])]
SIX_RUNS = ["eval", "--run", RUNS / "hopper*", "--overwrite", *EPISODES]
COMMANDS = {
    "`eval`, six runs on Part 1": [*SIX_RUNS, "--grid", "part1", "--out", "study"],
    "`report` on them": ["report", "study"],
    "`compare`, two results": ["compare", ONE, OTHER],
    "`compare`, a result and a run": ["compare", ONE, RUNS / "hopper_ppo/seed1"],
    "`explain`": ["explain", ONE, "--condition", "gravity_1.1"],
    "`replay --no-video`": ["replay", ONE, "--condition", "gravity_1.1", "--no-video"],
    "`eval --checkpoint all`, eight checkpoints": [
        *SIX_RUNS,
        "--checkpoint",
        "all",
        "--out",
        "all",
    ],
    "`eval --until-se 2`, one run": ["eval", "--until-se", "2", "--overwrite", *EPISODES],
    "`inspect`": ["inspect", RUNS / "hopper_ppo/seed0"],
}

print_heading("command", "first run", "warm cache")
with tempfile.TemporaryDirectory() as folder, chdir(folder):
    for number, (title, arguments) in enumerate(COMMANDS.items()):
        runs = (
            timed_process(["-m", "rbench_jax", *arguments], RBENCH_JAX_CACHE=f"{folder}/{number}")
            for _ in range(2)
        )
        print_row(title, *(f"{seconds:.1f} s" for _, seconds, _ in runs))
