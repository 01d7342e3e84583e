"""`episode_end`, which replaces the ending of a task with a goal."""

import gymnasium
import numpy as np
import pytest

import rbench_jax
from rbench_jax import InputError
from rbench_jax.playback.files import replay

MAZE = {"env_id": "PointMaze_Open-v3", "observation": {"keys": ["observation", "desired_goal"]}}


@pytest.fixture
def roller():
    """Rolls the ball to its goal."""
    gains = np.vstack([-3 * np.eye(2), -0.6 * np.eye(2), 3 * np.eye(2)])
    np.savez("roller.npz", w0=gains, b0=np.zeros(2), squash="none")
    return "roller.npz"


def column(result, name):
    return [episode[name] for episode in result.episodes()]


@pytest.mark.slow
def test_goal_ends_an_episode_at_its_first_success(roller):
    settings = {"task": MAZE, "grid": "nominal", "episodes": 3}
    own = rbench_jax.evaluate(roller, **settings)
    ended = rbench_jax.evaluate(roller, episode_end="goal", out="out", **settings)
    assert column(own, "episode_len") == [300] * 3
    assert column(ended, "episode_len") == column(own, "first_success_step")
    assert (ended["nominal"]["returns"], ended["nominal"]["success_rate"]) == ([1] * 3, 1)
    assert (own.data["diagnostic"], ended.data["diagnostic"]) == (False, True)
    assert "as recorded" in next(replay(ended.path, "nominal", "1", None, video=False)).text
    with pytest.raises(InputError, match="differs in task"):
        rbench_jax.evaluate(roller, out="out", **settings)


@pytest.mark.slow
def test_goal_follows_an_environments_own_success(roller):
    settings = {"task": MAZE, "grid": "nominal", "episodes": 1, "engine": "gymnasium"}
    ended = rbench_jax.evaluate(roller, episode_end="goal", **settings)
    assert (column(ended, "return"), column(ended, "success_at_end")) == ([1], [1])
    assert column(ended, "episode_len") == column(ended, "first_success_step")


@pytest.mark.slow
def test_horizon_plays_on_after_a_success_that_would_end_the_episode(roller):
    task = MAZE | {"env_kwargs": {"continuing_task": False}}
    own = rbench_jax.evaluate(roller, task=task, grid="nominal", episodes=3)
    whole = rbench_jax.evaluate(
        roller, task=task, grid="nominal", episodes=3, episode_end="horizon"
    )
    assert column(own, "episode_len") == column(whole, "first_success_step")
    assert column(whole, "episode_len") == [300] * 3


@pytest.mark.parametrize(
    ("task", "episode_end", "message"),
    [
        ("hopper", "goal", "Hopper-v5 has no goal"),
        ("hopper", "horizon", "Hopper-v5 has no goal"),
        ("hopper", "never", "episode_end"),
        (lambda: gymnasium.make("CartPole-v1"), "horizon", "once it has terminated"),
    ],
)
def test_refusals(task, episode_end, message):
    with pytest.raises(InputError, match=message):
        rbench_jax.evaluate("zero", task=task, episode_end=episode_end)
