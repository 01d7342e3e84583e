"""Each task against its real environment, and a task of the user's own."""

import re
import runpy
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium_loop import Loop
from helpers import command, grid_of, scale, shift

import rbench_jax
from rbench_jax import InputError
from rbench_jax.config.grid import load_grid
from rbench_jax.evaluation.plan import Plan
from rbench_jax.files import bundled
from rbench_jax.physics.engine import Physics
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import TASKS, is_hosted, task_of

DOCS = Path(__file__).parent.parent / "docs"
SHIFTS = [
    shift("dynamics/uniform", param="body_mass", index="all"),
    shift("transition/gauss", sigma=0.003),
    shift("action/gauss"),
]
CASES = [
    ("Ant-v5", {"contact_cost_weight": 0.01, "ctrl_cost_weight": 0.1}, "fast", 20),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "main_body": "aux_1"}, "mujoco", 20),
    ("Swimmer-v5", {"exclude_current_positions_from_observation": False}, "fast", 30),
    ("Swimmer-v5", {}, "mjx", 10),
    ("Reacher-v5", {"reward_control_weight": 0.1}, "fast", 50),
    ("InvertedPendulum-v5", {}, "fast", 60),
    ("InvertedDoublePendulum-v5", {}, "fast", 60),
    ("Humanoid-v5", {}, "fast", 15),
    ("HumanoidStandup-v5", {"include_cvel_in_observation": False}, "mujoco", 10),
    ("Pusher-v5", {}, "fast", 30),
]


def linear(card):
    """A policy in which every observation counts."""
    task = task_of(load_card(card))
    weights = np.random.default_rng(0).normal(
        0, 0.3 / task.observation_size**0.5, (task.observation_size, task.action_size)
    )
    return lambda seen: seen.clip(-2, 2) @ weights.astype(np.float32)


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "env_kwargs", "engine", "horizon"), CASES)
def test_returns_and_lengths_match_gymnasium(env_id, env_kwargs, engine, horizon):
    card = {"env_id": env_id, "env_kwargs": env_kwargs}
    # Humanoid's first observation holds its masses, which the plain loop takes before the edit.
    shifts = SHIFTS[1:] if env_id.startswith("Humanoid") else SHIFTS
    conditions = {"nominal": [], "shifted": shifts}
    policy = linear(card)
    with jax.numpy_rank_promotion("allow"):
        result = rbench_jax.evaluate(
            policy, task=card, grid=grid_of(conditions), horizon=horizon, engine=engine
        )
    assert "score" not in result["nominal"]
    for name, shifts in conditions.items():
        expected = [
            Loop(env_id, policy, **env_kwargs).rewards(shifts, seed, horizon)
            for seed in range(10000, 10003)
        ]
        np.testing.assert_allclose(
            result[name]["returns"], list(map(sum, expected)), rtol=5e-4, atol=5e-3
        )
        assert result[name]["episode_length_mean"] == pytest.approx(
            np.mean(list(map(len, expected)))
        )


@pytest.mark.slow
def test_the_dense_pusher_and_its_grid():
    upstream = {"env_id": "Pusher-v5s", "env_kwargs": {"xml_file": "pusher_r.xml"}}
    masses = [
        task_of(load_card(card)).model.body("object").mass[0] for card in (upstream, "PUSHER-V5")
    ]
    assert masses[0] / masses[1] == pytest.approx(300 / 0.01)
    result = rbench_jax.evaluate(
        linear("pusher"), task="pusher", grid="part3", episodes=2, horizon=5
    )
    assert (result.provenance["grid"]["name"], result.data["engine"]) == ("part3_pusher", "fast")
    assert not result.data["warnings"]
    moved = [
        result.metrics(name)["stats/object_to_goal_dist/mean"]["mean"]
        for name in ("nominal", "theta_z")
    ]
    assert moved[1] > moved[0] + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("task", ["pointmaze_open", "pointmaze_umaze"])
def test_mazes_match_gymnasium_with_goal_shifts(task):
    def policy(seen):
        return 3 * (seen[4:] - seen[:2]) - 0.6 * seen[2:4]

    conditions = {
        "nominal": [],
        "held": [shift("action/oppose_goal", eps=0.6)],
        "turned": [shift("action/rotate", degrees=50)],
    }
    conditions["biased"] = [shift("observation/shift", shift=0.2)]
    result = rbench_jax.evaluate(policy, task=task, grid=grid_of(conditions), horizon=200)
    card = load_card(task)
    env = gymnasium.make(card.env_id, **card.env_kwargs)
    cos, sin = np.cos(np.radians(50)), np.sin(np.radians(50))
    for name in conditions:
        expected = np.zeros(3)
        for episode in range(3):
            seen, _ = env.reset(seed=10000 + episode)
            for _ in range(200):
                action = policy(
                    np.r_[seen["observation"] + 0.2 * (name == "biased"), seen["desired_goal"]]
                ).clip(-1, 1)
                goal = (seen["desired_goal"] - seen["achieved_goal"]) / np.linalg.norm(
                    seen["desired_goal"] - seen["achieved_goal"]
                )
                action = {
                    "held": action - 0.6 * (action @ goal) * goal,
                    "turned": [[cos, -sin], [sin, cos]] @ action,
                }.get(name, action)
                seen, reward, *_ = env.step(action)
                expected[episode] += reward
        assert result[name]["returns"] == expected.tolist()
        assert result[name]["success_rate"] == pytest.approx(np.mean(expected > 0))
    assert task == "pointmaze_umaze" or max(result["nominal"]["returns"]) > 1
    assert len(Plan.bind(card, load_grid(f"part1_{task}")).scenarios) == 13


def test_a_maze_draws_the_goals_that_gymnasium_would():
    task = Plan.bind(load_card("pointmaze_open"), load_grid("nominal")).nominal.task
    task.env.reset(seed=3)
    goals = task.first_readings()["goals"]
    task.env.reset(seed=3)
    expected = [
        task.env.goal,
        *(task.env.add_xy_position_noise(task.env.generate_target_goal()) for _ in goals[1:]),
    ]
    np.testing.assert_allclose(goals, expected, atol=1e-14)


@pytest.mark.slow
def test_a_free_body_can_start_elsewhere():
    lifted = [shift("dynamics/translate", param="freejoint_pos", index="torso", offset=[0, 0, 5])]
    result = rbench_jax.evaluate(
        linear("ant"),
        task="ant",
        grid=grid_of({"nominal": [], "high": lifted}),
        horizon=2,
        engine="mujoco",
    )
    assert (result["nominal"]["fall_rate"], result["high"]["fall_causes"]) == (0, {"height": 1})


NEED_CARDS = {"Walk-v0", "FetchReach-v4"}


@pytest.mark.slow
@pytest.mark.parametrize("env_id", sorted(TASKS.keys() - NEED_CARDS))
def test_a_tasks_limits_belong_to_its_health_predicates(env_id):
    task = task_of(load_card(env_id))

    def names(start, action):
        qpos, qvel, readings = jax.tree.map(lambda part: part[0], task.split_starts(start[None]))
        state = task.before_step(Physics(qpos, qvel, qvel, readings))
        health = task.evaluate_step(task.arguments, state, state, action, action[0]).health
        assert task.health_limits(task.arguments, state).keys() <= health.keys()

    jax.eval_shape(names, task.start(0), np.ones(task.action_size))


def test_the_box2d_cards_load_too_but_are_not_compiled():
    pytest.importorskip("Box2D")
    names = set(bundled.names(bundled.TASKS)) - {"doorcausal"}  # whose extra is not in `dev`
    assert len({task_of(load_card(name)).env_id for name in names}) == 19
    with pytest.raises(InputError, match="needs a compiled task"):
        rbench_jax.make("CarRacing-v3")


def test_every_compiled_card_loads_and_others_are_refused_with_the_reason():
    cards = map(load_card, bundled.names(bundled.TASKS))
    assert len({task_of(card).env_id for card in cards if not is_hosted(card)}) == 17
    with pytest.raises(InputError, match="needs a compiled task"):
        rbench_jax.make("CartPole-v1")
    with pytest.raises(InputError, match="Did you mean 'LunarLander-v3'"):
        rbench_jax.make({"env_id": "LunarLander-v2"})
    with pytest.raises(InputError, match="mjx engine does not implement xpos, cfrc_ext"):
        rbench_jax.make("ant", engine="mjx")


@pytest.mark.slow
def test_a_card_names_its_own_model(npz):
    stock = (Path(gymnasium.__file__).parent / "envs/mujoco/assets/hopper.xml").read_text()
    Path("robots").mkdir()
    Path("robots/round.xml").write_text(
        stock.replace('size="0.06 0.195" type="capsule"', 'size="0.06 0.06 0.2" type="ellipsoid"')
    )
    Path("robots/round.yaml").write_text("env_id: Hopper-v5\nenv_kwargs: {xml_file: round.xml}")
    result = rbench_jax.evaluate(
        policy := linear("hopper"), task="robots/round.yaml", grid="nominal", horizon=30
    )
    assert result.data["engine"] == "mujoco"
    with pytest.raises(InputError, match="fast engine does not implement plane-ellipsoid"):
        rbench_jax.make("robots/round.yaml", engine="fast")
    expected = sum(Loop("Hopper-v5", policy, xml_file="./robots/round.xml").rewards([], 10000, 30))
    assert result["nominal"]["returns"][0] == pytest.approx(expected, rel=1e-5)


@pytest.fixture
def nudge():
    section = (DOCS / "tasks.md").read_text().split("## Your own task")[1]
    for language, name in (("xml", "nudge.xml"), ("python", "nudge.py")):
        Path(name).write_text(re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1])
    runpy.run_path("nudge.py")
    np.savez("straight.npz", w0=3 * np.eye(2), b0=np.zeros(2), squash="none")
    return grid_of(
        {
            "nominal": [],
            "drifts": [shift("action/shift", shift=[0, 0.3])],
            "slow": [scale("actuator_gear", 0.01, index="all")],
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fast", "mujoco"])
def test_the_documented_task_scores_collisions(engine, nudge):
    def first_episodes(**settings):
        result = rbench_jax.evaluate(
            "straight.npz", task="Nudge-v0", grid=nudge, engine=engine, **settings
        )
        return list(result.episodes())[::3]

    clean, ended, slow = first_episodes()
    assert (clean["success_once"], clean["collision"], clean["episode_len"]) == (1, 0, 80)
    assert (ended["success_once"], ended["collision_count"], ended["fail_once"]) == (0, 1, 0)
    assert ended["episode_len"] < 80
    assert clean["goal_progress"][1]["trace"] == [[1, 0], [clean["first_success_step"], 1]]
    assert (clean["partial_progress"], slow["partial_progress"], slow["first_success_step"]) == (
        1,
        0,
        None,
    )
    penalized = first_episodes(collision="penalize")[1]
    ignored = first_episodes(collision="off")[1]
    assert (
        penalized["success_once"],
        penalized["success_once_ignore_collision"],
        penalized["episode_len"],
    ) == (
        0,
        1,
        80,
    )
    assert ignored["success_once"] == 1
    assert "collision" not in ignored


@pytest.mark.slow
def test_the_documented_task_from_the_command_line(nudge):
    done = command(
        "eval",
        "--plugin",
        "nudge.py",
        "--task",
        "nudge-v0",
        "--policy",
        "straight.npz",
        "--grid",
        "nominal",
    )
    assert re.search(r"succeeded.*\n.*\nnominal.*100%", done.stdout), done.stderr


@pytest.mark.slow
def test_an_edited_task_is_another_task_and_mistakes_in_one_are_named(nudge):
    def score(old="", new=""):
        Path("edited.py").write_text(Path("nudge.py").read_text().replace(old, new))
        runpy.run_path("edited.py")
        return rbench_jax.evaluate(
            "straight.npz", task="Nudge-v0", grid="part1", episodes=1, horizon=3, out="out"
        )

    assert score()["morphology_0.6"]["collision_rate"] == 0
    for old, new, message in [
        ("return -jnp.linalg", "return -10 * jnp.linalg", "differs in model or task code"),
        ("jnp.abs(state.qpos[1])", "jnp.abs(state.qpos)", "'on_table' has shape"),
        ('state, "hand"', 'state, "hnad"', "Did you mean 'hand'"),
    ]:
        with pytest.raises(InputError, match=message):
            score(old, new)
