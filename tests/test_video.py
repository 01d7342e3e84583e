"""Videos during an evaluation."""

import ctypes.util
import itertools
from pathlib import Path

import gymnasium
import imageio
import numpy as np
import pytest
from helpers import grid_of, make_run, scale, shift

import rbench_jax
from rbench_jax import InputError

HEAVY = grid_of({"nominal": [], "heavy": [scale("gravity", 3)]}, episodes=2)


class Bar(gymnasium.Env):
    """Its picture is as bright as the sum of its start and the actions that it was given."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-50, 50, (1,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(50, 100, 1)
        return self.level, {}

    def step(self, action):
        self.level = self.level + action
        return self.level, self.level[0], False, False, {}

    def render(self):
        return np.full((96, 96, 3), self.level, np.uint8)


BAR = {"env_id": Bar, "max_episode_steps": 3}


def frames_of(episode):
    with imageio.get_reader(episode["video_path"]) as video:
        return np.array(list(video.iter_data()), float)


@pytest.fixture
def opengl(monkeypatch):
    backends = [name for name in ("OSMesa", "EGL_mesa") if ctypes.util.find_library(name)]
    if not backends:
        pytest.skip("needs libosmesa6")
    monkeypatch.setenv("MUJOCO_GL", backends[0].removesuffix("_mesa").lower())


@pytest.mark.slow
def test_the_chosen_episodes_of_each_checkpoint_are_filmed(npz, opengl):
    run = make_run("run", npz(), steps=(1, 2), algorithm={"checkpoint": "last:2"})
    choice = {"video_conditions": ["heavy"], "video_episodes": [1], "track_metrics": False}
    result = rbench_jax.evaluate(run, grid=HEAVY, horizon=30, out="out", save_video=True, **choice)
    filmed = [episode for episode in result.episodes() if episode["video_path"]]
    assert [episode["video_path"] for episode in filmed] == [
        f"out/eval/videos/env{number}_episode_0001.mp4" for number in (2, 3)
    ]
    assert {(episode["condition"], episode["seed"]) for episode in filmed} == {("heavy", 10001)}
    first = frames_of(filmed[0])[0]
    assert (first[..., 0] > first[..., 2] + 50).sum() > 300  # only the robot is brown
    rbench_jax.evaluate(run, grid=HEAVY, horizon=29, out="out", overwrite=True, track_metrics=False)
    assert not Path("out/eval/videos").exists()


@pytest.mark.slow
def test_an_environment_draws_the_scored_episode_itself():
    noisy = [shift("action/gauss", sigma=20), shift("observation/gauss", sigma=50)]
    grid = grid_of({"noisy": noisy}, episodes=2)
    result = rbench_jax.evaluate(
        lambda seen: 0.1 * seen, task=BAR, grid=grid, out="out", save_video=True
    )
    first, second = result.episodes()
    assert second["video_path"] is None
    levels = frames_of(first)[:, -1, -1, 0]
    assert len(levels) == (3 / 5 + 1) * 25
    assert levels[[3, 8, 13]].sum() == pytest.approx(first["return"], abs=9)


@pytest.mark.slow
def test_an_episode_that_does_not_come_again_gets_no_video():
    calls = itertools.count()
    policy = rbench_jax.host_policy(lambda seen: [next(calls)])
    with pytest.warns(rbench_jax.ProtocolWarning, match="has no video: played again"):
        result = rbench_jax.evaluate(policy, task=BAR, episodes=1, out="out", save_video=True)
    assert next(result.episodes())["video_path"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": None}, "Give `out`"),
        ({"save_video": False, "video_episodes": [0]}, "Add --save_video"),
        ({"video_conditions": ["nominl"]}, "Did you mean 'nominal'"),
        ({"video_episodes": [20]}, "from 0 to 19"),
        ({"task": BAR | {"env_id": lambda: Bar()}}, "takes render_mode='rgb_array'"),
    ],
)
def test_refusals_come_before_the_rollout(options, message):
    with pytest.raises(InputError, match=message):
        rbench_jax.evaluate("zero", **{"task": BAR, "out": "out", "save_video": True} | options)
    assert not Path("out").exists()
