"""Train one seed, and write it as an ordinary run directory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import yaml

from rbench_jax.config.grid import Grid, checked_grid, load_grid
from rbench_jax.config.run_directory import CONFIG
from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.plan import Plan
from rbench_jax.files.atomic import replacing
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.policies.formats.orbax import save_checkpoint
from rbench_jax.rollout.functional import ShiftedEnv
from rbench_jax.symbolic import jit
from rbench_jax.tasks.card import TaskCard
from rbench_jax.training.ppo import ACTIVATION, OBSERVATION_CLIP, Hyperparameters, Ppo

_REPORTS = 10


def load_training_shifts(source: str) -> Grid:
    """A grid, of which each episode draws one condition; or a single condition's `shifts`, with or without that key."""
    path = Path(source)
    content = read_yaml(path) if path.is_file() else {"grid": None}
    if isinstance(content, dict) and "grid" in content:
        return load_grid(source)
    condition = content if isinstance(content, dict) else {"shifts": content}
    with located(path):
        return checked_grid(
            {"grid": [{"name": path.stem} | condition]}, source, path.parent, path.stem
        )


def _config(
    name: str, card: TaskCard, shifts: Grid, seed: int, steps: int, settings: Hyperparameters
) -> dict[str, Any]:
    grid = load_grid("part1")
    return {
        "name": name,
        "algorithm": {"name": "flax_ppo", "checkpoint": "last", "hparams": settings._asdict()},
        "task": card.model_dump(mode="json", exclude_defaults=True),
        "train": {"seed": seed, "steps": steps, "conditions": shifts.written},
        "eval": {
            "name": grid.name,
            "episodes": grid.episodes,
            "seed": grid.seed,
            "grid": grid.written,
        },
    }


def train(
    card: TaskCard,
    shifts: Grid,
    name: str,
    seed: int,
    steps: int,
    checkpoints: int,
    out: Path,
    say: Callable[[str], None],
) -> None:
    settings = Hyperparameters()
    per_update = settings.envs * settings.unroll
    updates = -(-steps // per_update)
    if not 1 <= checkpoints <= updates:
        raise InputError(
            f"--checkpoints should be from 1 to the number of updates, and --steps {steps} gives {updates}"
        )
    with located(out):
        if out.exists() and any(out.iterdir()):
            raise InputError(
                "is not empty, and a run is never overwritten. Choose another --out or --seed"
            )
    with located(shifts.source):
        ppo = Ppo(ShiftedEnv(Plan.bind(card, shifts).scenarios), updates, settings)
    with located(out), replacing(out / CONFIG) as file:
        config = _config(name, card, shifts, seed, updates * per_update, settings)
        yaml.safe_dump(
            config, file, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120
        )
    say("compiling")
    update = jit(ppo.update)
    learner = jax.jit(ppo.start)(jax.random.key(seed))
    for done in range(1, updates + 1):
        learner, reward, episodes = jax.block_until_ready(update(learner))
        if done * _REPORTS % updates < _REPORTS:
            say(
                f"step {done * per_update:,}: reward per step {reward:.2f}, "
                f"{int(episodes)} episodes ended in the last {per_update:,}"
            )
        if done * checkpoints % updates < checkpoints:
            moments = learner.observations
            normalizer = {
                "obs_mean": moments.mean,
                "obs_std": moments.std,
                "obs_clip": np.float32(OBSERVATION_CLIP),
            }
            with located(out):
                path = out / "ckpt" / f"step_{done * per_update}"
                save_checkpoint(
                    path,
                    learner.params["actor"],
                    activation=ACTIVATION,
                    squash="none",
                    **normalizer,
                )
