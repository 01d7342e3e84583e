"""The trainer's parts that need no rollout."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from helpers import scale

from rbench_jax import InputError
from rbench_jax.tasks.card import load_card
from rbench_jax.training.ppo import Moments
from rbench_jax.training.run import load_training_shifts, train

HEAVY = [scale("gravity", 1.2)]


def test_running_moments_are_those_of_all_batches_together():
    samples = np.random.default_rng(0).normal([0, 50], [1, 5], (200, 2))
    moments = Moments.of_nothing(2)
    for batch in np.split(samples, 2):
        moments = moments.including(jnp.asarray(batch))
    np.testing.assert_allclose(moments.mean, samples.mean(axis=0), rtol=1e-4)
    np.testing.assert_allclose(moments.std, samples.std(axis=0), rtol=1e-4)


@pytest.mark.parametrize(
    "content", [HEAVY, {"shifts": HEAVY}, {"grid": [{"name": "heavy", "shifts": HEAVY}]}]
)
def test_training_shifts_may_be_a_list_a_condition_or_a_grid(content):
    Path("heavy.yaml").write_text(yaml.safe_dump(content))
    (condition,) = load_training_shifts("heavy.yaml").conditions
    assert condition.name == "heavy"
    assert [shift.params.factor for shift in condition.shifts] == [1.2]


def test_a_run_is_never_overwritten():
    Path("notes.txt").write_text("mine")
    shifts = load_training_shifts("nominal")
    with pytest.raises(InputError, match="never overwritten"):
        train(
            load_card("hopper"),
            shifts,
            name="ppo",
            seed=0,
            steps=1,
            checkpoints=1,
            out=Path(),
            say=print,
        )
