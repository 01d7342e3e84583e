import json
import subprocess
import sys
from pathlib import Path

import numpy as np

ENV_IDS = {"hopper": "Hopper-v5", "walker2d": "Walker2d-v5", "halfcheetah": "HalfCheetah-v5"}
FIXTURES = Path(__file__).parent / "fixtures" / "checkpoints"


def shift(kind, schedule=None, **params):
    target, mode = kind.split("/")
    return {"target": target, "mode": mode, "params": params} | (
        {"schedule": schedule} if schedule else {}
    )


def scale(param, factor, schedule=None, **params):
    return shift("dynamics/scale", schedule, param=param, factor=factor, **params)


def grid_of(conditions, episodes=3):
    return {
        "episodes": episodes,
        "grid": [{"name": name, "shifts": shifts} for name, shifts in conditions.items()],
    }


def returns(result):
    return {name: np.array(entry["returns"], float) for name, entry in result.conditions.items()}


def command(module, *arguments, **options):
    line = [sys.executable, "-m", f"rbench_jax.{module}", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300, **options)


def make_run(folder, policy, steps=(1,), **config):
    """A run whose checkpoints are `policy`, each nudged by its step."""
    folder, arrays = Path(folder), dict(np.load(policy))
    (folder / "ckpt").mkdir(parents=True)
    for step in steps:
        name, nudge = (step, 0.5) if isinstance(step, str) else (f"step_{step}", 1e-3 * step)
        np.savez(folder / "ckpt" / f"{name}.npz", **arrays | {"b2": arrays["b2"] + nudge})
    (folder / "config.yaml").write_text(
        json.dumps({"name": folder.parent.name or "run", "task": "hopper"} | config)
    )
    return folder
