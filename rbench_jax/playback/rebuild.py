"""Rebuild the job behind a result."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rbench_jax.config.grid import parse_grid
from rbench_jax.config.options import Options
from rbench_jax.config.run_directory import Run
from rbench_jax.config.training_setup import policy_on
from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.plan import Plan
from rbench_jax.evaluation.policy_set import PolicySet, lone_policy
from rbench_jax.files.schema import validate
from rbench_jax.playback.trace import of_checkpoint
from rbench_jax.policies.baselines import baseline_policy, is_baseline
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy
from rbench_jax.policies.policy import Policy
from rbench_jax.results.result import Result
from rbench_jax.tasks.card import TaskCard, parse_card
from rbench_jax.tasks.registry import task_of


class GivenPolicy(NamedTuple):
    """The policy that was scored, as `evaluate` takes it, where the result cannot lead to it."""

    policy: object = None
    params: object = None
    memory: object = None


AS_RECORDED = GivenPolicy()


def _find(result: Result, recorded: str) -> Path:
    """The run may have moved with its result, or the command may be run from another folder."""
    path = Path(recorded)
    run = Path(result.source)
    places = [result.record.provenance.working_directory / path]
    if result.path and path.is_relative_to(run) and path != run:
        places.insert(0, result.path.resolve().parent.parent / path.relative_to(run))
    return next((place for place in places if place.exists()), path)


def _hints(result: Result) -> Hints:
    """What the user and the run's config said about the checkpoint."""
    provenance = result.record.provenance
    given = provenance.policy_options
    hints = Hints(
        normalizer=given.normalizer,
        activation=given.activation,
        squash=given.squash,
        actor=given.actor,
        time_feature=given.time_feature,
        frame_stack=given.frame_stack,
        frame_padding=given.frame_padding,
    )
    if given.normalizer and given.normalizer.lower() != "none":
        hints = replace(hints, normalizer=_find(result, given.normalizer))
    if provenance.config:
        config = _find(result, provenance.config)
        algorithm = Run.open(config.parent, config).config.algorithm
        hints = replace(hints, algorithm=algorithm.name, hparams=algorithm.hparams)
    return hints


def _stored_policy(result: Result, checkpoint: int, path: Path, card: TaskCard) -> Policy:
    if is_baseline(path):
        policy = baseline_policy(str(path), task_of(card).spec)
    elif path.exists():
        policy = load_policy(path, replace(_hints(result), spec=lambda: task_of(card).spec))
    else:
        raise InputError(
            f"its policy {str(path)!r} is not a file here. Give the checkpoint's new path as "
            "--policy, or a function as --policy FILE.py:NAME. In Python, pass `policy`"
        )
    if policy.digest != result.record.provenance.checkpoint_digests[checkpoint]:
        raise InputError(
            f"{path} has changed since it was scored, so a replay would show another policy. "
            "Score it again"
        )
    return policy_on(card, policy)


def _policy(result: Result, checkpoint: int, card: TaskCard, given: GivenPolicy) -> Policy:
    """Python code has no lasting digest, so only its returns show that it is the same."""
    if given.policy is None:
        return _stored_policy(
            result, checkpoint, _find(result, result.checkpoints[checkpoint]), card
        )
    if len(result.checkpoints) > 1:
        raise InputError("it pools several checkpoints, so one policy cannot stand for them")
    if isinstance(given.policy, str | Path):
        return _stored_policy(result, checkpoint, Path(given.policy), card)
    return lone_policy(given.policy, given.params, card, Hints(), given.memory).policies[0]


def job_of(result: Result, checkpoint: int, given: GivenPolicy = AS_RECORDED) -> Job:
    """The job that scores one of the result's checkpoints as it was scored."""
    if result.job and given.policy is None:
        return of_checkpoint(result.job, checkpoint)
    record = result.record
    provenance = record.provenance
    card = parse_card(record.task.as_written(), Path())
    policy = _policy(result, checkpoint, card, given)
    with located("its grid"):
        grid = parse_grid(provenance.grid.as_written(), "its grid", Path())
        plan = Plan.bind(card, grid, record.horizon, record.engine)
    policy_set = PolicySet(
        method=record.method,
        card=card,
        rule=record.checkpoint_rule,
        checkpoints=[result.checkpoints[checkpoint]],
        policies=[policy],
        hints=Hints(),
        default_out=Path(),
        earlier_checkpoints=checkpoint,
    )
    settings = {
        "seed": record.seed,
        "episodes": record.episodes,
        "engine": record.engine,
        "precision": provenance.precision,
        "attack_recurrent": provenance.attack_recurrent,
    }
    return Job.prepare(policy_set, plan, validate(Options, settings), None)
