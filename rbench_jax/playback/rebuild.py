"""Rebuild the job behind a result."""

from dataclasses import replace
from pathlib import Path

from rbench_jax.config.grid import parse_grid
from rbench_jax.config.options import Options
from rbench_jax.config.run_directory import Run
from rbench_jax.config.training_setup import policy_on
from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.job import Job
from rbench_jax.evaluation.plan import Plan
from rbench_jax.evaluation.policy_set import PolicySet
from rbench_jax.files.schema import validate
from rbench_jax.policies.baselines import baseline_policy, is_baseline
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy
from rbench_jax.results.result import Result
from rbench_jax.tasks.card import parse_card
from rbench_jax.tasks.registry import task_of


def _find(result: Result, recorded: str) -> Path:
    """The run may have moved with its result, or the command may be run from another folder."""
    assert result.path
    path = Path(recorded)
    run = Path(result.source)
    places = [result.record.provenance.working_directory / path]
    if path.is_relative_to(run) and path != run:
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


def job_of(result: Result, checkpoint: int) -> Job:
    """The job that scores one of the result's checkpoints as it was scored."""
    record = result.record
    provenance = record.provenance
    hints = _hints(result)
    path = _find(result, result.checkpoints[checkpoint])
    card = parse_card(record.task.as_written(), Path())
    if is_baseline(path):
        policy = baseline_policy(str(path), task_of(card).spec)
    elif path.exists():
        policy = load_policy(path, replace(hints, spec=lambda: task_of(card).spec))
    else:
        raise InputError(
            f"its policy {str(path)!r} is not a file here. "
            "Put it back, or save a function policy and score the file"
        )
    if policy.digest != provenance.checkpoint_digests[checkpoint]:
        raise InputError(
            f"{path} has changed since it was scored, so a replay would show another policy. "
            "Score it again"
        )
    with located("its grid"):
        grid = parse_grid(provenance.grid.as_written(), "its grid", Path())
        plan = Plan.bind(card, grid, record.horizon, record.engine)
    policy_set = PolicySet(
        method=record.method,
        card=card,
        rule=record.checkpoint_rule,
        checkpoints=[str(path)],
        policies=[policy_on(card, policy)],
        hints=hints,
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
