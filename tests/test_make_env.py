"""Tasks under shifts, as environments to train on."""

import threading

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.mujoco.reacher_v5 import ReacherEnv
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TransformObservation
from helpers import grid_of, scale, shift
from toy_envs import Line, Reach, Screen, played

from rbench_jax import InputError, evaluate, make_env, make_sb3_env, make_vector_env

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NOISE = shift("observation/gauss", sigma=3)
BRIEF = {"env_id": "Swimmer-v5", "max_episode_steps": 3}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "shifts"),
    [
        ("hopper", [shift("dynamics/gauss", param="gravity"), shift("action/gauss")]),
        ("CartPole-v1", [NOISE, shift("latency/fixed")]),
        (Reach, [NOISE]),
        ("pusher", [NOISE]),
    ],
)
def test_it_passes_gymnasiums_checks(task, shifts):
    env = make_env(task, shifts, seed=3)
    assert isinstance(env, gymnasium.Env)
    check_env(env)


@pytest.mark.slow
def test_a_task_that_is_only_compiled_plays_as_it_is_scored():
    shifts = [shift("action/gauss", sigma=1)]
    scored = evaluate("zero", task="pusher", grid=grid_of({"noisy": shifts}, 1), engine="mujoco")
    found = played(make_env("pusher", shifts), lambda _: np.zeros(7), 10000)
    assert found == pytest.approx(scored["noisy"]["returns"][0], rel=1e-9)


@pytest.mark.slow
def test_resets_without_a_seed_follow_from_the_last_one_given():
    env = make_env(Line, seed=5)
    starts = [env.reset()[0][0] for _ in range(3)]
    assert starts[0] == Line().reset(seed=5)[0][0]
    assert [env.reset(seed=5)[0][0], env.reset()[0][0]] == starts[:2]
    assert len({*starts, env.reset(seed=6)[0][0]}) == 4


@pytest.mark.slow
def test_rewards_and_costs_are_shifted_and_errors_come_through():
    shifts = [shift("reward/delay", steps=50), shift("cost/shift", shift=0.5)]
    env = make_env({"env_id": Line, "env_kwargs": {"steps": 2, "fault": "reset"}}, shifts)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0])
    (x,), _ = env.reset(seed=0)
    assert env.step([1])[1:] == (0, False, False, {"cost": 2.5})
    assert env.step([1])[1:4] == (pytest.approx(2 + 2 * x), False, True)
    env.reset(seed=0)
    assert env.step([np.nan])[1:] == (0, False, True, {"diverged": True})
    with pytest.raises(KeyError, match="no start"):
        env.reset(seed=10001)


@pytest.mark.slow
def test_an_edit_starts_from_what_the_reset_drew_and_is_observed():
    class Drawn(ReacherEnv):
        def reset_model(self):
            self.model.body("body1").pos[1] = self.np_random.uniform(0, 0.1)
            return super().reset_model()

    moved = shift("dynamics/translate", param="body_pos_xyz", index="body1", offset=[0.5, 0, 0])
    env = make_env(Drawn, [moved])
    bare = Drawn()
    for seed in (1, 2):
        seen, plain = env.reset(seed=seed)[0], bare.reset(seed=seed)[0]
        offset = env.unwrapped.model.body_pos - bare.model.body_pos
        assert offset[offset != 0] == pytest.approx([0.5])
        assert np.linalg.norm(seen - plain) == pytest.approx(0.5)


@pytest.mark.slow
def test_only_the_callers_thread_touches_the_environment():
    threads = set()

    def note(image):
        threads.add(threading.current_thread())
        return image

    env = make_env(lambda: TransformObservation(Screen(), note, None), [NOISE])
    env.reset()
    for _ in range(20):
        env.step(0)
    assert threads == {threading.current_thread()}


def test_what_cannot_be_made_is_refused():
    with pytest.raises(InputError, match="Give `policy`"):
        make_env("hopper", [shift("observation/adversarial")])
    with pytest.raises(InputError, match="needs 'ref_std'"):
        make_env("hopper", [shift("observation/relative")])
    with pytest.raises(InputError, match="needs a compiled task, and CartPole-v1 is none"):
        make_vector_env("CartPole-v1", 2)


@pytest.mark.slow
def test_the_vector_environment_resets_as_gymnasiums_do():
    envs = make_vector_env(BRIEF, 4, [scale("actuator_gear", 2, index="all")], seed=0)
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    first, _ = envs.reset(seed=1)
    assert first in envs.observation_space and len(np.unique(first[:, 0])) == 4
    steps = [envs.step(np.ones((4, 2))) for _ in range(7)]
    assert [step[3].all() for step in steps] == [False, False, True, False, False, False, True]
    assert not steps[3][1].any() and np.abs(steps[3][0]).max() <= 0.1
    np.testing.assert_allclose(steps[6][4]["episode"]["r"], sum(step[1] for step in steps[4:]))
    np.testing.assert_array_equal(envs.reset(seed=1)[0], first)

    envs.unwrapped.metadata["autoreset_mode"] = gymnasium.vector.AutoresetMode.SAME_STEP
    fresh, _, _, truncated, info = [envs.unwrapped.step(np.ones((4, 2))) for _ in range(3)][-1]
    assert truncated.all() and np.abs(fresh).max() <= 0.1
    np.testing.assert_array_equal(info["final_obs"], steps[2][0])


@pytest.mark.slow
def test_stable_baselines3_trains_on_both():
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.vec_env import VecMonitor

    for env in (make_env(BRIEF, [NOISE]), VecMonitor(make_sb3_env(BRIEF, 4, [NOISE]))):
        model = sb3.PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1).learn(8)
        assert {episode["l"] for episode in model.ep_info_buffer} == {3}
