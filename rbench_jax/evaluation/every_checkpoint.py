"""The rule `all`: each of a run's checkpoints as a policy set of its own."""

from dataclasses import replace

from rbench_jax.config.options import ALL_CHECKPOINTS, Options
from rbench_jax.evaluation.policy_set import PolicySet, run_policies
from rbench_jax.evaluation.sources import PolicySource, find_policies
from rbench_jax.tasks.card import TaskCard


def every_checkpoint(
    source: PolicySource, options: Options, card: TaskCard | None
) -> list[PolicySet]:
    """In training order, and then those whose names give no step."""
    latest = find_policies(source, None, options.model_copy(update={"checkpoint": "last"}), card)
    assert latest.run
    return [
        replace(
            run_policies(latest.run, options.hints, card, ckpt=path),
            rule=ALL_CHECKPOINTS,
            train_step=step,
            is_latest=latest.checkpoints == [str(path)],
        )
        for path, step in latest.run.steps().items()
    ]
