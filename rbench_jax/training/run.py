"""Train one seed, and write it as an ordinary run directory."""

import math
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import yaml

from rbench_jax.config.grid import Grid, checked_grid, load_grid
from rbench_jax.config.run_directory import CONFIG
from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.plan import Plan, default_grid
from rbench_jax.files.atomic import replacing
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.policies.formats.orbax import save_checkpoint
from rbench_jax.rollout.functional import ShiftedEnv
from rbench_jax.symbolic import jit
from rbench_jax.tasks.card import TaskCard
from rbench_jax.training.ppo import ACTIVATION, OBSERVATION_CLIP, Hyperparameters, Learner, Ppo

_REPORTS = 10


def load_training_shifts(source: str) -> Grid:
    """Read a grid, of which each episode draws one condition.

    The file may instead hold one condition's `shifts`, with or without that key.
    """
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
) -> dict[str, object]:
    grid = default_grid(card)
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


def _save(learner: Learner, path: Path) -> None:
    save_checkpoint(
        path,
        learner.params["actor"],
        activation=ACTIVATION,
        squash="none",
        obs_mean=learner.observations.mean,
        obs_std=learner.observations.std,
        obs_clip=np.float32(OBSERVATION_CLIP),
    )


def _is_due(done: int, updates: int, times: int) -> bool:
    """True after `times` evenly spaced updates, of which the last is the final one."""
    return done * times % updates < times


def train(
    card: TaskCard,
    shifts: Grid,
    *,
    name: str,
    seed: int,
    steps: int,
    checkpoints: int,
    out: Path,
    say: Callable[[str], None],
) -> None:
    """Train for at least `steps`, and save the config and evenly spaced checkpoints in `out`."""
    settings = Hyperparameters()
    per_update = settings.envs * settings.unroll
    updates = math.ceil(steps / per_update)
    if not 1 <= checkpoints <= updates:
        raise InputError(
            f"--checkpoints should be from 1 to the number of updates, "
            f"and --steps {steps} gives {updates}"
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
        if _is_due(done, updates, _REPORTS):
            say(
                f"step {done * per_update:,}: reward per step {reward:.2f}, "
                f"{int(episodes)} episodes ended in the last {per_update:,}"
            )
        if _is_due(done, updates, checkpoints):
            with located(out):
                _save(learner, out / "ckpt" / f"step_{done * per_update}")
