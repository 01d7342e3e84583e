"""Which keys of a run's config are for training, and which are settings for scoring gone astray."""

from pathlib import Path

import pytest

from rbench_jax import InputError
from rbench_jax.config.run_directory import Run


def checked(text, task="hopper", folder="run"):
    Path(folder).mkdir(parents=True)
    Path(folder, "config.yaml").write_text(f"task: {task}\n{text}")
    return Run.open(Path(folder)).checked()


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("eval_episodes: 3", "'episodes' under 'eval'"),
        ("n_episodes: 50", "'episodes' under 'eval'"),
        ("episdoes: 3", "'episodes' under 'eval'"),
        ("frame_skp: 8", "'frame_skip' under 'env_kwargs' under 'task'"),
        ("env: {env_kwargs: {frame_skip: 8}}", "'env_kwargs' under 'task'"),
        ("env: {frame_skip: 8}", "'frame_skip' under 'env_kwargs' under 'task'"),
        ("environment: {max_episode_steps: 100}", "'max_episode_steps' under 'task'"),
        ("shifts: [{target: action}]", "'grid' under 'eval'"),
        ("algorithm: {last_k: 3}", "checkpoint: last:3"),
        ("algorithm: {hparams: {normalizer: x.pkl}}", "--normalizer"),
        ("algorithm: {hparams: {env_kwargs: {frame_skip: 8}}}", "'env_kwargs' under 'task'"),
    ],
)
def test_a_setting_that_would_be_dropped_is_refused(text, remedy):
    with pytest.raises(InputError, match=f"is not read.*{remedy}"):
        checked(text)


@pytest.mark.parametrize(
    "text",
    [
        "n_episodes: 10\neval_freq: 5000",
        "n_episodes: 20000",
        "shifts: [{target: action}]\neval: part1",
        "eval_episodes: 10\neval: {episodes: 20, grid: [{name: nominal}]}",
        "train: {eval_episodes: 3, shifts: [{target: action}], env_kwargs: {frame_skip: 8}}",
        "env: {name: Hopper-v5, num_envs: 8, frame_skip: 4, max_episode_steps: 1000}",
        "env: Hopper-v5\nframe_stack: 1\nepochs: 10",
        "algorithm: {checkpoint: 'last:3', last_k: 3}",
        "algorithm: {hparams: {normalizer: running, horizon: 5, n_episodes: 10, env_kwargs: {}}}",
    ],
)
def test_keys_for_training_pass(text):
    assert checked(text).card().env_id == "Hopper-v5"


def test_arguments_that_the_card_repeats_pass():
    task = "{env_id: Hopper-v5, env_kwargs: {frame_skip: 8}}"
    run = checked("env: {env_kwargs: {frame_skip: 8}}", task)
    assert run.card().env_kwargs == {"frame_skip": 8}


@pytest.mark.parametrize(
    ("text", "seed"),
    [
        ("seed: 1\ntrain: {seed: 0}", 0),
        ("train: {random_seed: 2}", 2),
        ("algorithm: {hparams: {seed: 3}}", 3),
        ("dataset: {seed: 4}", None),
    ],
)
def test_the_training_seed(text, seed):
    assert checked(text).config.train.get("seed") == seed


def test_a_seeds_folder_does_not_name_the_method():
    assert checked("", folder="ppo/seed-0").method == "ppo"
