"""What is scored: a run's checkpoints, a lone policy file or a JAX function."""

from dataclasses import dataclass, replace
from pathlib import Path

from gymnasium import spaces

from rbench_jax.config.options import checked_rule
from rbench_jax.config.run_directory import Run
from rbench_jax.config.training_setup import card_for, policy_on
from rbench_jax.errors import InputError, located
from rbench_jax.files import bundled
from rbench_jax.files.names import family, file_name
from rbench_jax.policies.baselines import baseline_policy, is_baseline
from rbench_jax.policies.function import function_policy_on
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.host import HostPolicy, policy_of_host
from rbench_jax.policies.live import as_host_policy
from rbench_jax.policies.load import load_policy
from rbench_jax.policies.policy import Policy, Setup
from rbench_jax.tasks import earlier
from rbench_jax.tasks.card import TaskCard, is_users_task, load_card
from rbench_jax.tasks.registry import is_hosted, task_of
from rbench_jax.tasks.versions import EARLIER, latest_id


@dataclass(frozen=True, eq=False)
class PolicySet:
    """The policies whose episodes are pooled in one result, and the task that they are for."""

    method: str
    card: TaskCard
    rule: str
    #: Each policy's path, or a function's name.
    checkpoints: list[str]
    policies: list[Policy]
    hints: Hints
    default_out: Path
    run: Run | None = None
    #: A checkpoint picked by hand is no protocol result.
    hand_picked: bool = False
    #: The earlier version of the task that its files record, if they record one.
    earlier_version: str | None = None
    #: In a replay of one checkpoint, how many were pooled before it.
    earlier_checkpoints: int = 0
    #: Under the rule `all`, the step in the checkpoint's name, and whether `last` would take it.
    train_step: int | None = None
    is_latest: bool = True

    @property
    def label(self) -> str:
        """What the user gave: the run's folder or the lone policy."""
        return str(self.run.folder) if self.run else self.checkpoints[0]

    def on_v5(self) -> PolicySet:
        """The same policies on v5 of their task, unless that observes something else."""
        env_id = self.card.env_id
        if env_id not in EARLIER or is_users_task(self.card) or earlier.TASKS[env_id].dropped_in_v5:
            return self
        card = self.card.model_copy(update={"env_id": latest_id(env_id)})
        return replace(self, card=card, earlier_version=env_id)


def may_be(card: TaskCard, env_id: str) -> bool:
    """Whether a policy for `env_id` may be scored on this task. A user's own can wrap any other."""
    is_wrapper = is_users_task(card) and is_hosted(card)
    return is_wrapper or family(env_id).lower() == family(card.env_id).lower()


def _is_for(trained: TaskCard, card: TaskCard) -> bool:
    """A run whose card names its own robot is of no use on another."""
    robot = trained.env_kwargs.get("xml_file")
    is_same_task = family(trained.env_id).lower() == family(card.env_id).lower()
    return is_same_task and robot in (None, card.env_kwargs.get("xml_file"))


def bundled_run(card: TaskCard) -> Path:
    """The run that ships with the package for this task."""
    for name in bundled.names(bundled.TASKS):
        folder = bundled.RUNS / f"{name}_ppo" / "seed0"
        if folder.is_dir() and _is_for(load_card(name), card):
            return folder
    raise InputError(f"no run is bundled for {card.name or card.env_id}. Pass --run or --policy")


def _loaded(paths: list[Path], card: TaskCard, hints: Hints) -> tuple[TaskCard, list[Policy]]:
    """The card as the checkpoints were trained on it, and their policies."""
    policies = []
    hints = replace(hints, spec=lambda: task_of(card).spec)
    for path in paths:
        policy = load_policy(path, hints)
        with located(path):
            card = card_for(card, policy.setup)
            policies.append(policy_on(card, policy))
    return card, policies


def run_policies(
    run: Run,
    hints: Hints,
    card: TaskCard | None = None,
    rule: str | None = None,
    ckpt: Path | None = None,
) -> PolicySet:
    """Load a run's checkpoints. `card`, `rule` and `ckpt` take the place of its config's."""
    algorithm = run.config.algorithm
    with located(run.place):
        rule = "file" if ckpt else rule or checked_rule(algorithm.checkpoint or "last")
    paths = [ckpt] if ckpt else run.checkpoints(rule)
    hints = replace(hints, algorithm=algorithm.name, hparams=algorithm.hparams)
    folder = run.folder.resolve()
    out = run.folder / "eval"
    if folder.is_relative_to(bundled.RUNS):
        out = Path(f"{folder.parent.name}_{folder.name}_eval")
    trained_on = run.card().env_id if run.config.task else None
    if card and trained_on and not may_be(card, trained_on):
        raise InputError(
            f"was trained on {trained_on}, but --task says {card.env_id}. Leave out --task",
            str(run.folder),
        )
    card, policies = _loaded(paths, card or run.card(), hints)
    return PolicySet(
        method=run.method,
        card=card,
        rule=rule,
        checkpoints=list(map(str, paths)),
        policies=policies,
        hints=hints,
        default_out=out,
        run=run,
        hand_picked=ckpt is not None,
        earlier_version=trained_on if trained_on in EARLIER else None,
    )


def _hosted(host: HostPolicy, card: TaskCard) -> tuple[TaskCard, list[Policy]]:
    """A model that was trained on a dict gets those entries, as a dict."""
    space: spaces.Space
    if isinstance(host.space, spaces.Dict) and card.observation_keys:
        card = card_for(card, Setup(observation_keys=tuple(host.space)))
        space = host.space
    else:
        space = task_of(card).input_space
    return card, [policy_on(card, policy_of_host(host, task_of(card).spec, space))]


def lone_policy(
    policy: object, params: object, card: TaskCard, hints: Hints, memory: object = None
) -> PolicySet:
    """Load a policy file, or make a baseline or a function's policy, that belongs to no run."""
    if is_baseline(policy):
        if hints != Hints():
            raise InputError(f"the policy {policy} has no network or normaliser to describe")
        name = label = str(policy)
        policies = [baseline_policy(name, task_of(card).spec)]
    elif isinstance(policy, str | Path):
        name = Path(policy).stem
        label = str(policy)
        card, policies = _loaded([Path(policy)], card, hints)
    elif (host := as_host_policy(policy)) or callable(policy):
        if hints != Hints():
            raise InputError(
                "normalizer, activation, squash, time_feature and frame_stack describe files. "
                "Give the path of a saved policy, or put them inside a function"
            )
        name = label = host.name if host else getattr(policy, "__name__", type(policy).__name__)
        if host and (params is not None or memory is not None):
            raise InputError("`params` and `memory` are for a JAX function. Leave them out")
        if host:
            card, policies = _hosted(host, card)
        else:
            policies = [function_policy_on(task_of(card).spec, policy, params, memory).validated()]
    else:
        raise InputError(
            "a policy is a path, a JAX function, a Flax or PyTorch module, a Stable-Baselines3 "
            f"model or a host_policy, not a {type(policy).__name__}"
        )
    return PolicySet(
        method=name,
        card=card,
        rule="file",
        checkpoints=[label],
        policies=policies,
        hints=hints,
        default_out=Path(f"{file_name(name)}_eval"),
    )
