"""What the benchmarks share: policies to time, and fresh processes to time them in."""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent


def bundled_as_npz(task, path, width=None, run=None):
    """A bundled policy as .npz. `width` pads it with idle units, which change only its cost."""
    from rbench_jax.config.run_directory import Run
    from rbench_jax.policies.load import load_policy

    folder = ROOT / "checkpoints" / (run or f"{task}_ppo/seed0")
    policy = load_policy(Run.open(folder).checkpoints("last")[0])
    normalizer = policy.normalizer
    arrays = {"obs_mean": normalizer.mean, "obs_std": normalizer.std, "obs_clip": normalizer.clip}
    for number, (kernel, bias) in enumerate(policy.parameters):
        rows = width - kernel.shape[0] if width and number else 0
        columns = width - kernel.shape[1] if width and number < len(policy.parameters) - 1 else 0
        arrays |= {
            f"w{number}": np.pad(kernel, ((0, rows), (0, columns))),
            f"b{number}": np.pad(bias, (0, columns)),
        }
    np.savez(path, activation="tanh", squash="none", **arrays)
    return Path(path)


def random_npz(path, *widths):
    """An untrained ReLU policy with layers of these widths, as .npz."""
    rng = np.random.default_rng(0)
    arrays = {}
    for number, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        arrays |= {
            f"w{number}": rng.normal(0, inputs**-0.5, (inputs, outputs)),
            f"b{number}": np.zeros(outputs),
        }
    np.savez(
        path,
        activation="relu",
        squash="tanh",
        **{name: array.astype(np.float32) for name, array in arrays.items()},
    )
    return Path(path)


def timed_process(arguments, **environment):
    """Run Python. Returns what it printed, its wall time and its peak memory in MB."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | environment
    )
    printed = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{printed}")
    return printed, time.perf_counter() - started, usage.ru_maxrss / 1024


def timed_eval(folder, *arguments):
    """One evaluation, with its compile cache and its result under `folder`."""
    out = Path(folder, "out")
    for earlier in out.glob("*.json"):
        earlier.unlink()
    _, wall, memory = timed_process(
        ["-m", "rbench_jax.eval", "--out", out, *arguments], RBENCH_JAX_CACHE=f"{folder}/cache"
    )
    timing = json.loads(next(out.glob("*.json")).read_text())["timing"]
    return timing | {"wall": wall, "memory": memory}


def rate(timing):
    """Live control steps per second."""
    return timing["env_steps"] / timing["rollout_seconds"]


def print_heading(*titles, text_columns=1):
    """Start a Markdown table, whose later columns hold numbers."""
    print_row(*titles)
    rules = ("---" if column < text_columns else "--:" for column in range(len(titles)))
    print(f"|{'|'.join(rules)}|")


def print_row(*cells):
    """Print a row of a Markdown table at once, since the next may take minutes."""
    print(f"| {' | '.join(cells)} |", flush=True)
