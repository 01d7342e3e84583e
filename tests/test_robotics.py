"""Door and FetchReach against Gymnasium-Robotics, and against the benchmark's known values."""

import sys

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from gymnasium_robotics_loop import original
from helpers import grid_of, returns, scale, shift

import rbench_jax
from rbench_jax import InputError
from rbench_jax.config.grid import load_grid
from rbench_jax.evaluation.plan import Plan
from rbench_jax.physics.c_mujoco import MujocoEngine
from rbench_jax.rollout.environment import Episode
from rbench_jax.rollout.scenario import ConditionBatch, Scenario
from rbench_jax.shifts.modes import parse_shifts
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import task_of

pytestmark = pytest.mark.filterwarnings("ignore::rbench_jax.ProtocolWarning")

LINKS = [
    "shoulder_lift",
    "upperarm_roll",
    "elbow_flex",
    "forearm_roll",
    "wrist_flex",
    "wrist_roll",
    "gripper",
]
RAW_FETCH = {
    "env_id": "FetchReachDense-v3",
    "observation": {"keys": ["observation", "achieved_goal", "desired_goal"]},
}


def morphology(factor):
    return [scale("body_pos_xyz", factor, index=f"robot0:{link}_link") for link in LINKS]


def play(card, shifts, seed, actions):
    """The observations, rewards and successes of one episode, in float64."""
    task = task_of(load_card(card))
    with jax.enable_x64(True):
        scenario = Scenario.bind(task, parse_shifts(shifts))
        batch = ConditionBatch.of([scenario], MujocoEngine, np.dtype(float))
        setting = jax.tree.map(lambda leaf: jnp.asarray(leaf, float)[None], batch.settings[0])
        no_draws = jnp.zeros((1, 0))
        episode = Episode(setting, jnp.asarray(task.start(seed))[None], no_draws, no_draws)

        def step(state, action):
            state, outcome = batch.environment.step(
                episode, state, action[None], no_draws, jnp.ones(1, bool)
            )
            (success,) = outcome.step_result.goals.values()
            return state, (state.observation[0], outcome.reward[0], success[0])

        first = jax.jit(batch.environment.reset)(episode)
        _, (seen, rewards, successes) = jax.lax.scan(step, first, jnp.asarray(actions))
        return np.vstack([first.observation, seen]), np.array(rewards), np.array(successes)


def play_original(env, seed, actions, edit):
    def joined(seen):
        return np.concatenate([*seen.values()]) if isinstance(seen, dict) else seen

    env.reset(seed=seed)
    edit(env.model)
    weld = env.model.eq_data.copy()
    mujoco.mj_setConst(env.model, mujoco.MjData(env.model))
    env.model.eq_data = weld
    mujoco.mj_forward(env.model, env.data)
    first = env._get_obs()
    seen, rewards, _, _, infos = zip(*map(env.step, actions), strict=True)
    successes = [bool(*info.values()) for info in infos]
    return np.array([joined(each) for each in (first, *seen)]), rewards, successes


def assert_same_steps(ours, theirs):
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, expected, atol=1e-7)


def gear_and_latch(model):
    model.actuator_gear[:, 0] *= 1.4
    model.dof_frictionloss[model.joint("latch").dofadr] *= 3


def moved_frame(model):
    model.body("frame").pos += [0.05, -0.1, 0]


def scaled_frame(model):
    model.body("frame").pos = 1.1 * np.array([-0.107339, 0.0435293, 0.447376])


def opened(model):
    """With the latch clear of the frame, gravity swings the door, which no random hand would."""
    model.dof_frictionloss[:] = 0
    model.opt.gravity[:2] = [30, -30]
    model.body("latch").pos += [0.3, 0, 0]


OPENED = [
    scale("dof_frictionloss", 0, index="all"),
    shift("dynamics/set", param="gravity", index="x", value=30),
    shift("dynamics/set", param="gravity", index="y", value=-30),
    shift("dynamics/translate", param="body_pos_xyz", index="latch", offset=[0.3, 0, 0]),
]
DOOR_CASES = {
    "nominal": ([], lambda model: None),
    "grid": (
        [scale("actuator_gear", 1.4, index="all"), scale("dof_frictionloss", 3, index="latch")],
        gear_and_latch,
    ),
    "translate adds to the draw": (
        [shift("dynamics/translate", param="body_pos_xyz", index="frame", offset=[0.05, -0.1, 0])],
        moved_frame,
    ),
    "scale discards the draw": ([scale("body_pos_xyz", 1.1, index="frame")], scaled_frame),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", DOOR_CASES)
def test_door_steps_as_the_original(case):
    shifts, edit = DOOR_CASES[case]
    # Later the hand meets a cylinder, where the original turns one rounding into 1e-5.
    actions = np.random.default_rng(0).uniform(-1.3, 1.3, (20, 28))
    expected = play_original(original("AdroitHandDoor-v1"), 7, actions, edit)
    assert_same_steps(play("door_expert", shifts, 7, actions), expected)


@pytest.mark.slow
@pytest.mark.parametrize("reward_type", ["dense", "sparse"])
def test_an_opening_door_earns_each_bonus_and_succeeds(reward_type):
    card = {"env_id": "AdroitHandDoor-v1", "env_kwargs": {"reward_type": reward_type}}
    actions = np.full((70, 28), -1.0)
    env = original("AdroitHandDoor-v1", reward_type=reward_type)
    ours = play(card, OPENED, 3, actions)
    assert_same_steps(ours, play_original(env, 3, actions, opened))
    assert ours[2].any()


def longer_arm(model):
    for link in LINKS:
        model.body(f"robot0:{link}_link").pos *= 1.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shifts", "edit", "gain", "reward_type"),
    [
        ([], lambda model: None, 1, "sparse"),
        (morphology(1.2), longer_arm, 1, "dense"),
        ([scale("actuator_gear", 0.4)], lambda model: None, 0.4, "dense"),
    ],
)
def test_fetch_steps_as_the_original(shifts, edit, gain, reward_type):
    actions = np.random.default_rng(0).uniform(-1.5, 1.5, (50, 4))
    env = original("FetchReachDense-v4", reward_type=reward_type)
    expected = play_original(env, 5, gain * actions.clip(-1, 1), edit)
    card = RAW_FETCH | {"env_kwargs": {"reward_type": reward_type}}
    assert_same_steps(play(card, shifts, 5, actions), expected)


@pytest.mark.slow
def test_the_known_values_of_door():
    task = task_of(load_card("door_expert"))
    _, _, readings = task.split_starts(task.start(10000)[None])
    frame = readings["body_pos"][0, task.model.body("frame").id]
    np.testing.assert_allclose(frame, [-0.248331, 0.292370, 0.308279], atol=1e-6)
    result = rbench_jax.evaluate("zero", task="door_expert", episodes=2, track_metrics=False)
    np.testing.assert_allclose(result["nominal"]["returns"], [-44.5238, -44.4655], atol=1e-4)
    assert result["nominal"]["score"] == pytest.approx(100 * (56.51 - 44.4946) / 2937.08, abs=1e-4)
    assert (result["nominal"]["success_rate"], result["gear_0.6"]["episode_length_mean"]) == (
        0,
        200,
    )
    assert (result.provenance["grid"]["name"], result.data["warnings"]) == ("part1_door", [])


def towards_goal(seen):
    return jnp.append(jnp.clip(10 * seen[10:], -1, 1), 0)


@pytest.mark.slow
def test_the_known_values_of_fetch():
    still = np.zeros((1, 4))
    start = play(RAW_FETCH, [], 10000, still)[0][0]
    np.testing.assert_allclose(
        start[10:], [1.3418, 0.7491, 0.5347, 1.3468, 0.7262, 0.5570], atol=1e-4
    )
    longer = play(RAW_FETCH, morphology(1.2), 10000, still)[0][0]
    np.testing.assert_allclose(longer[10:], [1.4653, 0.7501, 0.5002, *start[13:]], atol=1e-4)
    result = rbench_jax.evaluate(
        towards_goal, task="fetchreach", grid="part1", episodes=3, track_metrics=False
    )
    for name, expected in {
        "nominal": [-0.083, -0.196, -0.191],
        "gear_0.2": [-0.489, -1.205, -1.199],
        "morphology_1.2": [-0.306, -0.162, -0.266],
    }.items():
        np.testing.assert_allclose(result[name]["returns"], expected, atol=1e-3)
    assert (result["nominal"]["success_rate"], result.data["warnings"]) == (1, [])


@pytest.mark.slow
def test_fetch_keeps_its_weld_and_takes_the_relative_goal_after_the_shifts():
    offset = [0.1, 0, 0, *[0] * 7]
    conditions = {
        "nominal": [],
        "same arm": morphology(1),
        "displaced": [shift("observation/shift", shift=offset)],
    }
    result = rbench_jax.evaluate(
        towards_goal, task="fetchreach", grid=grid_of(conditions), track_metrics=False
    )
    np.testing.assert_allclose(returns(result)["same arm"], returns(result)["nominal"], atol=1e-9)
    missed_by = result.metrics("displaced")["stats/object_to_goal_dist/final"]["mean"]
    assert missed_by == pytest.approx(0.1, abs=2e-3)


@pytest.mark.parametrize(
    ("task", "names"),
    [
        ("door", "gear_0.8 gear_1.2 gear_1.4 gear_0.6 " + "latch_friction_{} " * 4),
        ("fetchreach", "morphology_{} " * 4 + "gear_0.4 gear_0.2 gear_0.1 gear_2"),
    ],
)
def test_the_grids(task, names):
    values = (2, 3, 4, 5) if task == "door" else (0.8, 1.2, 1.4, 1.6)
    nominal, *shifted = load_grid(f"part1_{task}").conditions
    assert [each.name for each in (nominal, *shifted)] == [
        "nominal",
        *names.format(*values).split(),
    ]
    for place, condition in enumerate(shifted):
        axis, _, value = condition.name.rpartition("_")
        assert condition.labels == {
            "axis": axis,
            "severity": float(value),
            "quartile": place % 4 + 1,
        }
        assert {each.params.factor for each in condition.shifts} == {float(value)}


@pytest.mark.parametrize(
    ("card", "shifts", "message"),
    [
        ("fetchreach", [scale("actuator_gear", 2, index=0)], "one gain of its whole action"),
        ("fetchreach", [shift("action/oppose_goal")], "needs a task with a goal position"),
        ("fetchreach", [shift("transition/gauss", sigma=0.01)], "locks some by their damping"),
        ("door_expert", [shift("action/oppose_goal")], "needs a task with a goal position"),
        ("door_expert", [shift("dynamics/push")], "unknown body 'torso'"),
        ({"env_id": "Hopper-v5", "observation": {"relative_goal": True}}, [], "'desired_goal'"),
    ],
)
def test_refusals(card, shifts, message):
    with pytest.raises(InputError, match=message):
        Plan.bind(load_card(card), load_grid(grid_of({"shifted": shifts})))


def test_the_public_id_of_fetch_names_its_card():
    assert load_card("FetchReachDense-v4") == load_card("fetchreach")


def test_only_edits_that_change_nothing_are_warned_of():
    def warnings(card, shifts):
        return list(Plan.bind(load_card(card), load_grid(grid_of({"one": shifts}))).warnings())

    assert not warnings("door_expert", [scale("body_pos_xyz", 1, index="frame")])
    assert "zero strength" in warnings("door_expert", [scale("body_pos_xyz", 1, index="door")])[0]
    assert "zero strength" in warnings("fetchreach", [scale("actuator_gear", 1)])[0]


def test_a_missing_extra_gets_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium_robotics", None)
    with pytest.raises(InputError, match=r"pip install 'rbench-jax\[robotics\]'"):
        rbench_jax.tasks.fetch.FetchReach.constructor("FetchReachDense-v3")
