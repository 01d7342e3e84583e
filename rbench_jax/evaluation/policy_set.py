"""What is scored: a run's checkpoints, a lone policy file or a JAX function."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rbench_jax.config.grid import Grid
from rbench_jax.config.run_directory import Run, checked_rule
from rbench_jax.config.training_setup import card_for, policy_on
from rbench_jax.errors import InputError, located
from rbench_jax.files import bundled
from rbench_jax.files.names import family, file_name
from rbench_jax.policies.function import function_policy
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy
from rbench_jax.policies.policy import Policy
from rbench_jax.tasks.card import TaskCard
from rbench_jax.tasks.registry import task_of


@dataclass(frozen=True, eq=False)
class PolicySet:
    method: str
    card: TaskCard
    rule: str
    checkpoints: list[str]
    policies: list[Policy]
    hints: Hints
    default_out: Path
    run: Run | None = None
    #: A checkpoint picked by hand is no protocol result.
    hand_picked: bool = False

    @property
    def label(self) -> str:
        return str(self.run.folder) if self.run else self.checkpoints[0]

    def own_grid(self) -> Grid | None:
        return self.run.grid() if self.run else None


def bundled_run(card: TaskCard) -> Path:
    for name in bundled.names(bundled.TASKS):
        folder = bundled.RUNS / f"{name}_ppo" / "seed0"
        if card.env_id.lower().startswith(f"{name}-") and folder.is_dir():
            return folder
    raise InputError(f"no run is bundled for {card.env_id}. Pass --run or --policy")


def _loaded(paths: list[Path], card: TaskCard, hints: Hints) -> tuple[TaskCard, list[Policy]]:
    """The card as the checkpoints were trained on it, and their policies."""
    policies = []
    for path in paths:
        policy = load_policy(path, hints)
        with located(path):
            card = card_for(card, policy.setup)
            policies.append(policy_on(card, policy))
    return card, policies


def run_policies(
    run: Run, card: TaskCard | None, rule: str | None, ckpt: Path | None, hints: Hints
) -> PolicySet:
    algorithm = run.config.algorithm
    with located(run.config_path):
        rule = "file" if ckpt else rule or checked_rule(algorithm.checkpoint or "last")
    paths = [ckpt] if ckpt else run.checkpoints(rule)
    hints = replace(hints, algorithm=algorithm.name, hparams=algorithm.hparams)
    folder, out = run.folder.resolve(), run.folder / "eval"
    if folder.is_relative_to(bundled.RUNS):
        out = Path(f"{folder.parent.name}_{folder.name}_eval")
    if card and run.config.task and family(card.env_id) != family(run.card().env_id):
        raise InputError(
            f"was trained on {run.card().env_id}, but --task says {card.env_id}. Leave out --task",
            str(run.folder),
        )
    card, policies = _loaded(paths, card or run.card(), hints)
    return PolicySet(
        run.method, card, rule, list(map(str, paths)), policies, hints, out, run, ckpt is not None
    )


def lone_policy(policy: Any, params: Any, card: TaskCard, hints: Hints) -> PolicySet:
    if isinstance(policy, str | Path):
        name = Path(policy).stem
        label = str(policy)
        card, (loaded,) = _loaded([Path(policy)], card, hints)
    elif callable(policy):
        if hints != Hints():
            raise InputError(
                "normalizer, activation, squash and time_feature describe files. Put them inside the function"
            )
        name = label = getattr(policy, "__name__", type(policy).__name__)
        loaded = function_policy(policy, params, task_of(card).observation_size).validated()
    else:
        raise InputError(
            f"a policy is a path, a JAX function or a Flax module, not a {type(policy).__name__}"
        )
    return PolicySet(name, card, "file", [label], [loaded], hints, Path(f"{file_name(name)}_eval"))
