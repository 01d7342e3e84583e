"""LunarLander and CarRacing, against Gymnasium's own."""

import gymnasium
import imageio
import numpy as np
import pytest
from helpers import grid_of, make_run, returns, scale, shift
from toy_envs import played

from rbench_jax import InputError, evaluate, host_policy, make_env
from rbench_jax.config.grid import load_grid
from rbench_jax.playback.files import replay
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import task_of

pytest.importorskip("Box2D")
from gymnasium.envs.box2d import car_dynamics, lunar_lander

pytestmark = pytest.mark.filterwarnings("ignore::rbench_jax.ProtocolWarning")
LANDER = "lunarlander_medium"
STOCK = gymnasium.make("LunarLanderContinuous-v3")
SEEDS = range(10000, 10003)
WIND = [
    shift("dynamics/set", param=param, value=value)
    for param, value in {"enable_wind": 1, "wind_power": 10, "turbulence_power": 0}.items()
]


def heuristic(observation):
    return lunar_lander.heuristic(STOCK, observation)


@pytest.mark.slow
def test_the_heuristic_lands_as_in_the_benchmark(monkeypatch):
    monkeypatch.setattr("rbench_jax.hosted.scheduler._WIDTH", 8)  # so that environments are reused
    result = evaluate(host_policy(heuristic), task=LANDER, episodes=3)
    found = returns(result)
    assert found["nominal"].round(2).tolist() == [283.61, 295.83, 290.77]
    assert found["gravity_1.1"].round(2).tolist() == [284.51, 291.68, 305.53]
    assert found["wind_10"].round(2).tolist() == [283.66, 277.91, 290.53]
    assert result["nominal"]["success_rate"] == 1
    assert result["engine_power_0.6"]["success_rate"] == 0
    monkeypatch.setattr(lunar_lander, "MAIN_ENGINE_POWER", 13 * 1.4)
    monkeypatch.setattr(lunar_lander, "SIDE_ENGINE_POWER", 0.6 * 1.4)
    stronger = [played(STOCK, lambda seen: np.float32(heuristic(seen)), seed) for seed in SEEDS]
    np.testing.assert_allclose(found["engine_power_1.4"], stronger)


@pytest.mark.slow
def test_make_env_knows_which_episode_is_a_conditions_first():
    env = make_env(LANDER, WIND)
    found = [round(played(env, heuristic, seed), 2) for seed in (10001, 10000, 10002)]
    assert found == [277.91, 283.66, 290.53]
    assert round(played(make_env(LANDER, WIND, seed=10001), heuristic, 10001), 2) == 242.96


@pytest.mark.slow
def test_a_drawn_value_lasts_into_the_next_reset_across_checkpoints(tmp_path):
    zeros = {f"w{i}": np.zeros((8, 8 if i < 2 else 2)) for i in range(3)}
    zeros |= {f"b{i}": np.full(8 if i < 2 else 2, -0.1) for i in range(3)}
    np.savez("idle.npz", activation="relu", squash="none", **zeros)
    run = make_run("idle/seed0", "idle.npz", steps=(1, 2), task=LANDER)
    grid = grid_of({"drawn": [shift("dynamics/uniform", param="gravity", low=0.5, high=1.5)]}, 2)
    result = evaluate(run, grid=grid, checkpoint="last:2", out=tmp_path)
    env = gymnasium.make("LunarLanderContinuous-v3").unwrapped
    for episode in result.episodes():
        env.reset(seed=episode["seed"])
        env.gravity = -10 * episode["drawn_shifts"][0]["value"]
        env.world.gravity = (0, env.gravity)
        steps = [env.step(np.zeros(2)) for _ in range(int(episode["episode_len"]))]
        assert episode["return"] == pytest.approx(sum(step[1] for step in steps), abs=1e-6)
    first, _, video = replay(result.path, "drawn", "2", None, video=True)
    assert first.text.endswith("as recorded")
    with imageio.get_reader(video.text.removeprefix("wrote ")) as frames:
        assert frames.get_data(0).shape == (400, 1200, 3)
        assert (frames.get_data(0) != frames.get_data(20))[100:].any()


@pytest.mark.slow
def test_any_box2d_world_takes_gravity_and_friction():
    shifts = [scale("gravity", 0.5), shift("dynamics/set", param="friction", value=0.75)]
    env = make_env("BipedalWalker-v3", shifts)
    first, _ = env.reset(seed=10000)
    world = env.unwrapped.world
    assert world.gravity.y == -5
    assert {fixture.friction for body in world.bodies for fixture in body.fixtures} == {0.75}
    np.testing.assert_array_equal(env.reset(seed=10000)[0], first)


def test_the_landers_nominal_friction_is_its_first_fixtures():
    STOCK.reset(seed=0)
    first = STOCK.unwrapped.world.bodies[0].fixtures[0]
    assert task_of(load_card(LANDER)).model.numeric("friction").data == first.friction


@pytest.mark.parametrize(
    ("task", "refused", "message"),
    [
        (LANDER, shift("dynamics/push"), "'push' needs a MuJoCo model"),
        (LANDER, shift("latency/substep"), "'substep' needs a MuJoCo model"),
        (LANDER, scale("body_mass", 2), "unknown param 'body_mass'"),
        (LANDER, shift("dynamics/set", param="engine_power", value=2), "by one factor"),
        ("BipedalWalker-v3", scale("wind_power", 2), "Choose from: friction, gravity"),
        ("carracing", scale("friction", 2), "nor a Box2D world that edits act on"),
        ("carracing_discrete", shift("action/gauss"), "needs continuous actions"),
    ],
)
def test_what_a_world_lacks_is_refused(task, refused, message):
    with pytest.raises(InputError, match=message):
        make_env(task, [refused])


@pytest.mark.parametrize("name", ["part1_lunarlander", "part1_carracing"])
def test_each_axis_has_six_values_over_four_quartiles(name):
    nominal, *shifted = load_grid(name).conditions
    assert nominal.name == "nominal" and len(shifted) == 18
    for condition in shifted:
        assert condition.name == "{axis}_{severity:g}".format(**condition.labels)
    assert [condition.labels["quartile"] for condition in shifted] == [1, 1, 2, 3, 4, 4] * 3


def car(**scales):
    card = load_card({"env_id": "CarRacing-v2", "env_kwargs": scales})
    env = task_of(card).make().unwrapped
    env.reset(seed=10000)
    return env


def drive(env, steps=12):
    return [env.step(np.float32([0.3, 1, 0]))[:2] for _ in range(steps)]


@pytest.mark.slow
def test_the_car_is_gymnasiums_by_default_whatever_it_drove_before():
    ours = car()
    assert len(ours.track) == 312
    ours.reset(seed=3)
    drive(ours, 3)
    ours.reset(seed=10000)
    stock = gymnasium.make("CarRacing-v3").unwrapped
    stock.reset(seed=10000)
    np.testing.assert_equal(drive(ours), drive(stock))
    assert ours.car.hull.position == stock.car.hull.position
    ours.new_lap = True
    assert ours.step(np.zeros(3))[2:4] == (False, True)


@pytest.mark.slow
def test_each_factor_of_the_car_changes_its_own_part():
    nominal = car().car
    large = car(morphology_scale=1.5, mass_scale=2).car
    assert large.hull.mass == pytest.approx(nominal.hull.mass * 1.5**2 * 2, rel=1e-5)
    for big, small in zip(large.wheels, nominal.wheels, strict=True):
        assert big.wheel_rad == pytest.approx(1.5 * small.wheel_rad)
        assert big.joint.GetMaxMotorTorque() == pytest.approx(
            2.25 * small.joint.GetMaxMotorTorque()
        )
    assert car_dynamics.SIZE == 0.02

    def spin_lost(vehicle):
        """To the ground, by a wheel that spins far too fast, on the road and then on grass."""
        on_road, on_grass = vehicle.wheels[:2]
        on_grass.tiles = set()
        on_road.omega = on_grass.omega = 1000
        vehicle.gas(1)
        vehicle.step(0.02)
        return np.array([1000 - on_road.omega, 1000 - on_grass.omega, vehicle.fuel_spent])

    weak = car(friction_scale=0.3, engine_power_scale=0.5).car
    np.testing.assert_allclose(spin_lost(weak) / spin_lost(nominal), [0.3, 1, 0.5])


@pytest.mark.slow
def test_the_car_cards_give_stacks_and_their_grid_changes_the_car():
    def act(stack):
        assert stack.shape == (4, 96, 96) and stack.dtype == np.uint8
        return [0, 1, 0]

    conditions = [
        c for c in load_grid("part1_carracing").written if c["name"] in ("nominal", "friction_0.6")
    ]
    result = evaluate(
        host_policy(act), task="carracing", grid={"grid": conditions}, episodes=1, horizon=40
    )
    stock = gymnasium.make("CarRacing-v3", max_episode_steps=40)
    assert result["nominal"]["returns"] == pytest.approx(
        [played(stock, lambda _: np.array([0, 1, 0]), 10000)]
    )
    assert result["friction_0.6"]["return_mean"] + 1 < result["nominal"]["return_mean"]
    assert task_of(load_card("carracing_discrete")).input_space.shape == (12, 96, 96)
