"""Environments that run as their own code."""

import json
import threading
from functools import partial
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.wrappers import TimeLimit, TransformReward
from gymnasium_loop import Loop, NumpyPolicy
from helpers import command, grid_of, make_run, returns, scale, shift
from toy_envs import Dice, Line, Reach, Screen, Shared, played

import rbench_jax
from rbench_jax import InputError, evaluate, host_policy, make_env
from rbench_jax.hosted import recipe
from rbench_jax.hosted.fingerprint import digest_values
from rbench_jax.hosted.independence import are_independent
from rbench_jax.shifts.modes import parse_shifts
from rbench_jax.tasks.card import HostedCard, load_card
from rbench_jax.tasks.registry import is_hosted, task_of

pytestmark = pytest.mark.filterwarnings("ignore::rbench_jax.ProtocolWarning")
SEEDS = range(10000, 10003)
RAMP = {"type": "linear", "start": 1, "end": 1.3, "t1": 40}
ON_HOPPER = {
    "nominal": [],
    "drawn_mass": [shift("dynamics/loguniform", param="body_mass", index="all", low=0.5, high=2)],
    "redrawn_gear": [shift("dynamics/uniform", RAMP, param="actuator_gear", index="all")],
    "push": [shift("dynamics/push", force=80, interval=9, duration=4)],
    "period": [shift("latency/substep")],
    "state": [shift("transition/gauss", sigma=0.003)],
    "attack": [shift("observation/adversarial", eps=0.02, steps=2)],
    "several": [
        scale("gravity", 1.2),
        shift("observation/gauss", sigma=0.01),
        shift("action/gauss"),
        shift("latency/interp", high=0.02, resample="step"),
        shift("latency/buffer", high=2, resample="step"),
    ],
}
HORIZON = 70  # past the end of a segment


@pytest.fixture
def register(monkeypatch):
    def add(env_id, entry_point, **settings):
        spec = gymnasium.envs.registration.EnvSpec(env_id, entry_point, **settings)
        monkeypatch.setitem(gymnasium.registry, env_id, spec)

    return add


def limited(make, steps=10, **card):
    return {"env_id": make, "max_episode_steps": steps, **card}


@pytest.fixture(scope="module")
def hopper_returns(npz):
    loop = Loop("Hopper-v5", NumpyPolicy(npz()))
    return {
        name: [sum(loop.rewards(shifts, seed, HORIZON)) for seed in SEEDS]
        for name, shifts in ON_HOPPER.items()
    }


@pytest.mark.slow
def test_shifts_on_a_mujoco_environment_match_the_plain_loop(npz, hopper_returns, monkeypatch):
    monkeypatch.setattr("rbench_jax.hosted.scheduler._WIDTH", 3)  # so that environments are reused
    result = evaluate(
        npz(), task="hopper", engine="gymnasium", grid=grid_of(ON_HOPPER), horizon=HORIZON
    )
    assert result.record.engine == "gymnasium"
    for name, found in returns(result).items():
        np.testing.assert_allclose(found, hopper_returns[name], rtol=1e-4, err_msg=name)
    episode = next(iter(result.episodes()))
    assert episode["stats/joint_effort_norm/mean"] > 0
    assert "success_once" not in episode and "success_rate" not in result["nominal"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["redrawn_gear", "push", "period", "state", "attack", "several"])
def test_make_env_plays_the_same_episodes(name, npz, hopper_returns):
    env = make_env(limited("Hopper-v5", HORIZON), ON_HOPPER[name], policy=npz())
    policy = NumpyPolicy(npz())
    found = [played(env, lambda seen: policy(seen).clip(-1, 1), seed) for seed in SEEDS[::-1]]
    np.testing.assert_allclose(found[::-1], hopper_returns[name], rtol=1e-4)


@pytest.mark.slow
def test_a_fault_costs_only_its_own_episode_and_is_reported():
    faults = {
        "raise": "raised ZeroDivisionError: division by zero",
        "reset": "raised KeyError: 'no start'",
        "hang": "hung: its step took over 1 s",
        "die": "ended its process (exit status 3)",
    }
    grid = {
        "grid": [{"name": str(name), "env_kwargs": {"fault": name}} for name in [None, *faults]]
    }
    with pytest.warns(rbench_jax.ProtocolWarning) as warned:
        result = evaluate(lambda x: x / 2, task=Line, grid=grid, episodes=3, env_timeout=1, out=".")
    found = returns(result)
    expected = [played(Line(), lambda x: np.float32(x) / 2, seed) for seed in SEEDS]
    np.testing.assert_allclose(found["None"], expected)
    for name, reason in faults.items():
        np.testing.assert_allclose(found[name], [expected[0], np.nan, expected[2]])
        (failure,) = result[name]["failures"]
        assert (failure["episode"], failure["seed"]) == (1, 10001)
        assert failure["reason"].startswith(reason)
        assert result[name]["return_mean"] is None
        line = f"condition '{name}', seed 10001: the environment {reason}"
        assert any(str(warning.message).startswith(line) for warning in warned)
    assert len(list(result.episodes())) == 15


@pytest.mark.slow
@pytest.mark.parametrize("make", [Dice, Shared])
def test_environments_that_share_a_state_do_not_disturb_each_other(make):
    grid = grid_of({"nominal": [], "late": [shift("latency/fixed", steps=1)]})
    result = evaluate(lambda x: 0 * x, task=make, grid=grid, episodes=8)
    expected = [played(make(), lambda _: np.float32([0]), seed) for seed in range(10000, 10008)]
    for found in returns(result).values():
        np.testing.assert_allclose(found, expected)


def test_ordinary_environments_may_share_a_process():
    assert are_independent(Line) and are_independent(partial(Line, steps=3))
    assert are_independent(partial(gymnasium.make, "Hopper-v5"))


def test_an_episode_without_an_end_fails_and_is_not_cut_short(monkeypatch):
    monkeypatch.setattr(recipe, "MOST_STEPS", 5)
    assert played(recipe.must_end(Line, steps=5), lambda _: np.float32([0]), 0) > 0
    with pytest.raises(TimeoutError, match="Give 'max_episode_steps'"):
        played(recipe.must_end(Line, steps=6), lambda _: np.float32([0]), 0)


@pytest.mark.slow
def test_success_counts_even_if_only_a_last_step_speaks_of_it():
    result = evaluate("zero", task=partial(Line, 5, key="is_success"), episodes=4)
    assert result["nominal"]["success_rate"] == 0.75
    assert [episode["first_success_step"] for episode in result.episodes()] == [5, None, 5, 5]


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1"])
def test_a_stock_id_scores_as_in_a_plain_loop(env_id):
    def act(seen):
        return int(seen[0] < 15 if isinstance(seen, tuple) else seen[2] + seen[3] > 0)

    result = evaluate(host_policy(act), task=env_id, episodes=150, horizon=150)
    env = TimeLimit(gymnasium.make(env_id), 150)
    assert result["nominal"]["returns"] == [played(env, act, 10000 + i) for i in range(150)]


@pytest.mark.slow
def test_a_dict_reaches_a_host_policy_whole_and_a_network_by_its_keys():
    def act(seen):
        assert seen["mode"] == 2
        return (seen["desired_goal"] - seen["observation"]).clip(-1, 1)

    grid = grid_of({"nominal": [], "opposed": [shift("action/oppose_goal")]})
    env = TimeLimit(Reach(), 10)
    expected = [played(env, act, seed) for seed in SEEDS]
    still = [played(env, lambda _: np.zeros(2), seed) for seed in SEEDS]
    whole = returns(evaluate(host_policy(act), task=limited(Reach), grid=grid))
    np.testing.assert_allclose(whole["nominal"], expected)
    card = limited(Reach, observation={"keys": ["desired_goal"], "relative_goal": True})
    by_keys = returns(evaluate(lambda goal: goal, task=card, grid=grid))
    np.testing.assert_allclose(by_keys["nominal"], expected, rtol=1e-5)
    for seed, found, idle in zip(SEEDS, whole["opposed"], still, strict=True):
        start, _ = env.reset(seed=seed)
        if np.abs(start["desired_goal"] - start["observation"]).max() < 1:  # so nothing is clipped
            assert found == pytest.approx(idle)


@pytest.mark.slow
@pytest.mark.parametrize("gray", [False, True])
def test_images_are_shifted_then_made_gray_and_stacked(gray):
    noise = shift("observation/gauss", sigma=0 if gray else 40)
    env = make_env(limited(Screen, observation={"frames": 3, "gray": gray}), [noise])
    bare = Screen()
    stream = np.random.default_rng([7, parse_shifts([noise])[0].salt])

    def frame(image):
        image = (image + stream.normal(0, noise["params"]["sigma"], image.shape)).astype(int) % 256
        red, green, blue = channels = image.transpose(2, 0, 1)
        return (0.299 * red + 0.587 * green + 0.114 * blue).astype(int)[None] if gray else channels

    frames = [frame(bare.reset(seed=7)[0])] * 3
    seen, _ = env.reset(seed=7)
    for _ in range(4):
        assert seen in env.observation_space and seen.dtype == np.uint8
        np.testing.assert_array_equal(seen, np.concatenate(frames[-3:]))
        frames.append(frame(bare.step(0)[0]))
        seen = env.step(0)[0]


@pytest.mark.slow
def test_a_jax_function_gets_images_and_its_choices_can_be_delayed():
    def act(image):
        return image[0, -1, 0].astype(int) % 3 - 1

    grid = grid_of(
        {
            "nominal": [],
            "late": [shift("latency/fixed", steps=20)],
            "attack": [shift("observation/adversarial")],
        }
    )
    result = evaluate(lambda image: jnp.asarray(act(image)), task=limited(Screen), grid=grid)
    env = TimeLimit(Screen(), 10)
    assert result["nominal"]["returns"] == [played(env, act, seed) for seed in SEEDS]
    assert result["late"]["returns"] == [10 * act(env.reset(seed=seed)[0]) for seed in SEEDS]
    assert "discrete actions" in result["attack"]["skipped"]


class Doubled(HopperEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 2 * reward, *rest


def test_no_subclass_or_wrapper_is_taken_for_the_stock_task(register):
    assert not is_hosted(load_card("Hopper-v5")) and not is_hosted(
        load_card({"env_id": "Hopper-v4"})
    )
    assert task_of(HostedCard.of(load_card("Hopper-v4"))).make().spec.id == "Hopper-v4"
    register("Walker2d-v4", "gymnasium.envs.mujoco.walker2d_v5:Walker2dEnv")
    assert is_hosted(load_card({"env_id": "Walker2d-v4"}))
    assert is_hosted(load_card(Doubled)) and is_hosted(load_card(HopperEnv))
    for env_id in ("Hopper-v4", "hopper-v5", "mine/Hopper-v5", "Hopper-v6", "Hopper-v5"):
        register(env_id, Doubled)
        card = load_card(env_id)
        assert (card.env_id, card.score) == (env_id, None)
        assert isinstance(task_of(card).make().unwrapped, Doubled)
    wrapper = gymnasium.wrappers.ClipAction.wrapper_spec()
    register(
        "Hopper-v5", "gymnasium.envs.mujoco.hopper_v5:HopperEnv", additional_wrappers=(wrapper,)
    )
    assert is_hosted(load_card("hopper"))


@pytest.mark.slow
def test_a_condition_on_the_users_id_takes_the_whole_grid_to_the_runner(register, npz):
    register("Doubled-v0", lambda: TransformReward(HopperEnv(), lambda reward: 2 * reward))
    grid = {"grid": [{"name": "stock"}, {"name": "own", "env_id": "Doubled-v0"}], "episodes": 2}
    result = evaluate(npz(), task="hopper", grid=grid, horizon=20, track_metrics=False)
    assert result.record.engine == "gymnasium"
    np.testing.assert_allclose(returns(result)["own"], 2 * returns(result)["stock"])


def test_a_digest_follows_all_that_the_users_code_reaches():
    def digest(source):
        namespace = {"__name__": "users_script"}
        exec(f"import gymnasium\n{source}", namespace)
        return digest_values(namespace["make"])

    source = """
GAIN = 2
class Env(gymnasium.Env):
    cost = 3
    def step(self, action): return helper(action) * GAIN
def helper(x, by=4): return x + by
def outer(k): return lambda: gymnasium.wrappers.TransformReward(Env(), lambda r: r * k + 6)
make = outer(5)
"""
    assert digest(source) == digest(f"unrelated = 1\n{source}")
    changed = {digest(source.replace(digit, "9")) for digit in "23456"}
    assert len(changed | {digest(source)}) == 6


SHARED = Line()
REFUSED = {
    "'scale' needs a MuJoCo model, and CartPole-v1 has none": (
        "CartPole-v1",
        [scale("gravity", 2)],
    ),
    "'gauss' needs continuous actions": ("CartPole-v1", [shift("action/gauss")]),
    "'gauss' needs a MuJoCo model": ("Pendulum-v1", [shift("transition/gauss", sigma=1)]),
    "observes whole numbers or choices": ("FrozenLake-v1", [shift("observation/gauss")]),
    "or name other entries": (Reach, [shift("observation/gauss", keys=["mode"])]),
    "Did you mean 'CartPole-v1'": ("CartPol-v1", []),
    "unexpected keyword argument 'mass'": ({"env_id": Line, "env_kwargs": {"mass": 1}}, []),
    "the same environment twice": (lambda: SHARED, []),
    "Give a function that makes an environment": (SHARED, []),
    "cannot be sent to a worker": (partial(Line, key=threading.Lock()), []),
    "gives a NoneType": (lambda: None, []),
    "learns from each episode": (lambda: gymnasium.wrappers.NormalizeObservation(Line()), []),
    "its own limit of 5": (limited(lambda: TimeLimit(Line(), 5)), []),
    "'frames' needs an image": (limited(Line, observation={"frames": 2}), []),
    "are for images": ({"env_id": "Hopper-v5", "observation": {"frames": 2}}, []),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_run_is_refused_before_the_rollout(message):
    task, shifts = REFUSED[message]
    with pytest.raises(InputError, match=message):
        evaluate("zero", task=task, grid=grid_of({"shifted": shifts}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "fast"}, "Leave out --engine"),
        ({"verify": True}, "Leave out --verify"),
        ({"horizon": 501}, "ends its episodes after 500 steps"),
        ({"task": "pusher", "engine": "gymnasium"}, "only as a compiled task"),
    ],
)
def test_options_that_the_runner_cannot_follow_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        evaluate("zero", **{"task": "CartPole-v1"} | options)


PLUGIN = """
import gymnasium

class Scaled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

gymnasium.register("Scaled-v0", lambda: Scaled(gymnasium.make("Hopper-v5")), max_episode_steps=15)
"""


@pytest.mark.slow
def test_a_plugins_environment_is_scored_resumed_and_replayed(npz):
    Path("own.py").write_text(PLUGIN)
    Path("heavy.yaml").write_text(json.dumps(grid_of({"heavy": [scale("gravity", 1.5)]}, 2)))
    run = make_run("runs/own/seed0", npz(), task="Scaled-v0")
    flags = [
        "--plugin",
        "own.py",
        "--run",
        "runs",
        "--grid",
        "heavy.yaml",
        "nominal",
        "--no-track_metrics",
    ]
    assert "2 scored" in command("eval", *flags).stdout
    assert "2 up to date" in command("eval", *flags).stdout
    replay = [run / "eval/heavy.json", "--condition", "heavy", "--no-video", "--plugin", "own.py"]
    assert "as recorded" in command("replay", *replay).stdout
    Path("own.py").write_text(PLUGIN.replace("2 *", "3 *"))
    assert "differs in model or task code" in command("eval", *flags).stderr
