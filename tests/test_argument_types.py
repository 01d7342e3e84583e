"""Whatever the library is given in place of an argument, it answers with an `InputError`."""

from pathlib import Path

import pytest

import rbench_jax as rb

STORED = Path(__file__).parent / "fixtures/stored/parquet/sample.json"
CALLS = {
    "policy": lambda value: rb.evaluate(value, task="hopper"),
    "policy without a task": lambda value: rb.evaluate(value),
    "task": lambda value: rb.evaluate("zero", task=value),
    "grid": lambda value: rb.evaluate(grid=value),
    "runs": lambda value: rb.evaluate_runs(value),
    "grids": lambda value: rb.evaluate_runs("runs", grids=value),
    "probe": lambda value: rb.run_probe(value),
    "steps": lambda value: rb.differentiable_rollout(steps=value),
    "window": lambda value: rb.differentiable_rollout(steps=2, window=value),
    "shifts of a rollout": lambda value: rb.differentiable_rollout(steps=2, shifts=value),
    "task of make": lambda value: rb.make(value),
    "shifts": lambda value: rb.make("hopper", value),
    "engine": lambda value: rb.make("hopper", engine=value),
    "render_mode": lambda value: rb.make_env("hopper", render_mode=value),
    "num_envs": lambda value: rb.make_vector_env("hopper", value),
    "seed": lambda value: rb.make_vector_env("hopper", 2, seed=value),
    "autoreset_mode": lambda value: rb.make_vector_env("hopper", 2, autoreset_mode=value),
    "host_policy": lambda value: rb.host_policy(value),
    "id to register": lambda value: rb.register_task(value),
    "class to register": lambda value: rb.register_task("Mine-v0")(value),
    "cache": lambda value: rb.enable_compile_cache(value),
    "path to load": lambda value: rb.Result.load(value),
    "path to save": lambda value: rb.Result.load(STORED).save(value),
    "result": lambda value: rb.fail_under(value, 50),
    "ignore": lambda value: rb.fail_under(rb.Result.load(STORED), 50, value),
    "results": lambda value: rb.training_curves(value),
    "condition": lambda value: rb.replay_episode(STORED, value),
    "episodes": lambda value: rb.explain_condition(STORED, episodes=value),
    "side": lambda value: rb.compare_policies(value, STORED),
    "checkpoint's path": lambda value: rb.save_checkpoint(value, {}, activation="", squash=""),
    "params": lambda value: rb.save_checkpoint("saved", value, activation="relu", squash="none"),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_value_of_the_wrong_type(name):
    for value in (2.5, [2.5], object(), b"bytes"):
        with pytest.raises(rb.InputError):
            CALLS[name](value)


def test_one_shift_is_not_taken_for_a_list_of_its_keys():
    with pytest.raises(rb.InputError, match=r"`shifts` should be a list of dicts, but is \{'mode'"):
        rb.make("hopper", {"mode": "gauss"})
