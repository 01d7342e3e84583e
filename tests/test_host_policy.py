"""Policies that stay in Python."""

from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium_loop import NumpyPolicy
from helpers import grid_of, returns, scale, shift
from toy_envs import Line, played

from rbench_jax import InputError, differentiable_rollout, evaluate, host_policy
from rbench_jax.spec import Box

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rbench_jax.ProtocolWarning")]
GRID = grid_of(
    {
        "nominal": [],
        "heavy": [scale("gravity", 1.3)],
        "attack": [shift("observation/adversarial", steps=1)],
    }
)
SHORT = {"task": "hopper", "grid": GRID, "horizon": 30, "track_metrics": False}
SEEDS = range(10000, 10003)


def test_a_compiled_task_calls_it_once_for_each_block_and_step(npz):
    network = NumpyPolicy(npz())
    shapes = []

    def act(observation):
        shapes.append(observation.shape)
        return network(observation)

    expected = returns(evaluate(npz(), **SHORT | {"grid": {**GRID, "grid": GRID["grid"][:2]}}))
    for batched, calls in [(True, [(64, 11)] * 30), (False, [(11,)] * 180)]:
        shapes.clear()
        result = evaluate(host_policy(act, batched=batched), **SHORT)
        assert shapes == calls
        assert result.record.engine == "fast"
        assert "runs in Python" in result["attack"]["skipped"]
        for name, values in expected.items():
            np.testing.assert_allclose(result[name]["returns"], values, rtol=1e-4)


class Counter:
    def reset(self):
        self.t = 0

    def act(self, observation):
        self.t += 1
        return np.full(3 if len(observation) > 1 else 1, np.sin(self.t / 9), np.float32)


@pytest.mark.parametrize("make", [Line, "Hopper-v5"])
def test_a_policy_with_a_reset_gets_whole_episodes_in_turn(make):
    counter = Counter()
    policy = (
        host_policy(counter.act)
        if make is Line
        else host_policy(partial(counter.act), reset=counter.reset)
    )
    result = evaluate(policy, task=make, grid="nominal", episodes=3, precision="float64")
    env = gymnasium.make(make) if isinstance(make, str) else make()
    expected = [counter.reset() or played(env, counter.act, seed) for seed in SEEDS]
    np.testing.assert_allclose(result["nominal"]["returns"], expected, rtol=1e-5)


def test_its_mistakes_reach_the_caller():
    with pytest.raises(ZeroDivisionError):
        evaluate(host_policy(lambda _: 1 / 0), **SHORT)
    with pytest.raises(InputError, match=r"the shape \(2,\), but an action is an array of size 3"):
        evaluate(host_policy(lambda _: np.zeros(2)), **SHORT)
    with pytest.raises(InputError, match=r"it gives \(array.*None\), but an action is"):
        evaluate(host_policy(lambda _: (np.zeros(3), None)), **SHORT)
    with pytest.raises(InputError, match="for each of the 64 observations"):
        evaluate(host_policy(lambda _: np.zeros(3), batched=True), **SHORT)
    with pytest.raises(InputError, match="gives 2, but an action is a whole number from 0 to 1"):
        evaluate(host_policy(lambda _: 2), task="CartPole-v1")
    with pytest.raises(InputError, match="has no gradient"):
        differentiable_rollout(host_policy(np.tanh), task="hopper", steps=2)
    assert evaluate(host_policy(lambda _: [np.nan] * 3), **SHORT)["nominal"]["diverged"] == 3


def test_a_saved_result_is_never_taken_for_another_functions():
    evaluate(host_policy(lambda _: np.zeros(3)), out=".", **SHORT)
    with pytest.raises(InputError, match="differs in policy"):
        evaluate(host_policy(lambda _: np.ones(3)), out=".", **SHORT)


def test_a_torch_module_is_scored_without_dropout_and_left_alone():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(4, 2))
    result = evaluate(module, task="CartPole-v1", episodes=3)
    assert module.training
    env = gymnasium.make("CartPole-v1")
    expected = [played(env, lambda x: int(module[1](torch.tensor(x)).argmax()), s) for s in SEEDS]
    assert result["nominal"]["returns"] == expected


def test_a_live_sb3_model_keeps_its_normaliser():
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    normalizer = VecNormalize(make_vec_env("Hopper-v5"))
    normalizer.obs_rms.mean += 1
    normalizer.obs_rms.var /= 100
    model = sb3.SAC("MlpPolicy", normalizer, buffer_size=1, seed=0)

    def act(seen):
        return model.predict(normalizer.normalize_obs(seen), deterministic=True)[0]

    env = gymnasium.make("Hopper-v5", max_episode_steps=30)
    expected = [played(env, act, seed) for seed in SEEDS]
    np.testing.assert_allclose(evaluate(model, **SHORT)["nominal"]["returns"], expected, rtol=1e-3)


def test_a_live_sb3_model_that_lost_its_normaliser_is_refused():
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    for algorithm in (partial(sb3.A2C, n_steps=2), partial(sb3.TD3, buffer_size=2)):
        algorithm("MlpPolicy", VecNormalize(make_vec_env("Hopper-v5"))).learn(2).save("a.zip")
        with pytest.raises(InputError, match="VecNormalize that it no longer holds"):
            evaluate(algorithm.func.load("a.zip"), **SHORT)


def test_the_spaces_that_a_model_was_trained_on_are_heeded():
    policy = host_policy(lambda _: np.full(3, 2.0))
    found = evaluate(replace(policy, box=Box(np.zeros(3), np.full(3, 8.0))), **SHORT)
    expected = evaluate(host_policy(lambda _: np.full(3, -0.5)), **SHORT)
    assert found["nominal"]["returns"] == expected["nominal"]["returns"]
    with pytest.raises(InputError, match="takes 33 observations, but Hopper-v5 has 11"):
        evaluate(replace(policy, space=gymnasium.spaces.Box(-1, 1, (33,))), **SHORT)
