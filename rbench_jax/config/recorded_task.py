"""The Gymnasium id that the files around a checkpoint record, or that its path holds."""

import re
from pathlib import Path

import gymnasium

from rbench_jax.errors import located
from rbench_jax.hosted.recipe import BENCHMARK_IDS
from rbench_jax.policies.nearby import Surroundings
from rbench_jax.policies.zoo import read_settings
from rbench_jax.tasks.registry import TASKS

_FOLDERS_ABOVE = 3  # as in Hopper-v4/seed0/checkpoints/
_MONITOR_HEADER = re.compile(rb'#\{.*"env_id": "([\w/-]+-v\d+)"')


def _in_name(name: str) -> str | None:
    known = {env_id.lower(): env_id for env_id in (*gymnasium.registry, *BENCHMARK_IDS, *TASKS)}
    any_id = "|".join(map(re.escape, known))
    found = re.search(rf"(?<![a-z])({any_id})(?![a-z\d])", name.lower())
    return known[found[1]] if found else None


def _in_monitor_file(folder: Path) -> str | None:
    """Stable-Baselines3's `Monitor` writes the id in the first line of its log."""
    env_ids = set()
    for path in folder.glob("*monitor.csv"):
        with located(path), path.open("rb") as file:
            env_ids.update(_MONITOR_HEADER.findall(file.readline(1024)))
    return env_ids.pop().decode() if len(env_ids) == 1 else None


def recorded_env_id(checkpoint: Path) -> str | None:
    """From RL Zoo's `args.yml`, the file's name, a monitor's log, or the names of its folders."""
    near = Surroundings(checkpoint).near
    records = [
        *(read_settings(folder / "args.yml").get("env") for folder in near),
        _in_name(checkpoint.name),
        *map(_in_monitor_file, near),
        *(_in_name(folder.name) for folder in checkpoint.resolve().parents[:_FOLDERS_ABOVE]),
    ]
    return next((env_id for env_id in records if isinstance(env_id, str)), None)
