"""Versions 2 to 4 of the MuJoCo tasks, against the classes that define them."""

import importlib
import sys
import types
from pathlib import Path

import gymnasium
import jax
import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco import MujocoEnv
from helpers import make_run

import rbench_jax
from rbench_jax import InputError
from rbench_jax.config.options import Options
from rbench_jax.evaluation.study import Study
from rbench_jax.files.names import family
from rbench_jax.physics.engine import Physics
from rbench_jax.physics.named_readings import take_reading
from rbench_jax.reporting.report import Report
from rbench_jax.tasks.card import HostedCard, load_card
from rbench_jax.tasks.registry import task_of
from rbench_jax.tasks.versions import EARLIER

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")

ARGUMENTS = [
    ("Ant-v4", {"use_contact_forces": True}),
    ("Ant-v4", {"contact_cost_weight": 1.0}),
    ("Ant-v3", {"exclude_current_positions_from_observation": False}),
    ("Hopper-v3", {"terminate_when_unhealthy": False, "healthy_reward": 2.0}),
]


class MujocoPyEnv(MujocoEnv):
    """What the classes of v2 and v3 need of mujoco-py, whose step left out `cfrc_ext`."""

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.sim = self

    def _step_mujoco_simulation(self, ctrl, n_frames):
        self.data.ctrl[:] = ctrl
        mujoco.mj_step(self.model, self.data, n_frames)


@pytest.fixture
def reference(monkeypatch):
    """Makes Gymnasium's environment of a v4, and Gymnasium-Robotics' of a v2 or v3."""

    def make(env_id, **arguments):
        module, name = gymnasium.spec(f"{family(env_id)}-v4").entry_point.split(":")
        if EARLIER[env_id] < 4:
            home = "gymnasium_robotics.envs.mujoco"
            stand_in = types.SimpleNamespace(MuJocoPyEnv=MujocoPyEnv)
            monkeypatch.setitem(sys.modules, f"{home}.mujoco_py_env", stand_in)
            module = home + module.removeprefix("gymnasium.envs.mujoco")[:-1] + env_id[-1]
        kind = getattr(importlib.import_module(module), name)
        monkeypatch.setattr(kind, "metadata", kind.metadata | {"render_modes": []})
        with monkeypatch.context() as patch:
            patch.setattr(mujoco, "__version__", "2.3.7")  # Pusher-v4 refuses any later one
            return kind(**arguments)

    return make


def state_of(task, env):
    readings = {name: take_reading(env.model, env.data, name).copy() for name in task.reads}
    return Physics(env.data.qpos.copy(), env.data.qvel.copy(), env.data.qvel, readings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "arguments"), [*((env_id, {}) for env_id in EARLIER), *ARGUMENTS], ids=str
)
def test_each_step_matches_the_versions_own_class(env_id, arguments, reference):
    task = task_of(load_card({"env_id": env_id, "env_kwargs": arguments}))
    env = reference(env_id, **arguments)
    assert task.spec.observation_shape == env.observation_space.shape
    assert task.frame_skip == env.frame_skip
    if family(env_id) != "Pusher":
        np.testing.assert_array_equal(task.model.geom_friction, env.model.geom_friction)
        np.testing.assert_array_equal(task.model.body_mass, env.model.body_mass)

    @jax.jit
    def step(before, after, action):
        result = task.evaluate_step(task.arguments, before, after, action, np.float64(env.dt))
        reward = sum(result.reward_terms.values())
        return task.observe(task.arguments, after), reward, result.terminated

    env.reset(seed=7)
    start = np.r_[env.data.qpos, env.data.qvel]
    np.testing.assert_array_equal(task.start(7)[: len(start)], start)
    env.action_space.seed(0)
    falls = 0
    with jax.enable_x64():
        for _ in range(200):
            before = state_of(task, env)
            action = env.action_space.sample().astype(float)
            observation, reward, terminated, *_ = env.step(action)
            ours = step(before, state_of(task, env), action)
            np.testing.assert_allclose(np.hstack(ours), [*observation, reward, terminated], 0, 1e-9)
            falls += terminated
    assert falls or not task.ends_early or arguments or family(env_id) == "HumanoidStandup"


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["Walker2d-v3", "Ant-v2", "Reacher-v4"])
def test_returns_on_the_fast_engine_match(env_id, reference):
    env = reference(env_id)
    size = (*env.observation_space.shape, *env.action_space.shape)
    weights = np.random.default_rng(0).normal(0, 0.3 / size[0] ** 0.5, size).astype(np.float32)

    def policy(seen):
        return (seen.clip(-2, 2) @ weights).clip(-0.4, 0.4)

    result = rbench_jax.evaluate(policy, task=env_id, grid="nominal", episodes=1, horizon=15)
    seen, _ = env.reset(seed=10000)
    expected = 0
    for _ in range(15):
        seen, reward, *_ = env.step(policy(seen))
        expected += reward
    assert (result.data["task"]["env_id"], result.data["engine"]) == (env_id, "fast")
    assert result["nominal"]["returns"] == pytest.approx([expected], rel=5e-4, abs=5e-3)


def test_an_id_gives_its_version_and_a_name_gives_v5():
    old = load_card("walker2d-V3")
    assert (old.env_id, old.score) == ("Walker2d-v3", load_card("walker2d").score)
    assert load_card("walker2d").env_id == "Walker2d-v5"
    with pytest.raises(InputError, match="Did you mean 'Reacher-v"):
        load_card("Reacher-v3")
    with pytest.raises(InputError, match="only as a compiled task"):
        rbench_jax.evaluate("zero", task="Hopper-v3", engine="gymnasium")


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "size"), [("Reacher-v2", 11), ("Ant-v4", 27)])
def test_make_env_gives_the_version(env_id, size):
    assert rbench_jax.make_env(env_id).reset(seed=0)[0].shape == (size,)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "grids", "expected"),
    [
        (None, [], "Hopper-v3"),
        (None, ["nominal"], "Hopper-v3"),
        (None, ["part1"], "Hopper-v5"),
        ("hopper", ["nominal"], "Hopper-v5"),
        ("Hopper-v3", ["part1"], "Hopper-v3"),
    ],
)
def test_the_version_that_a_run_is_scored_on(npz, task, grids, expected):
    study = Study(Options(task=task), grids, saves=False)
    study.add(make_run("run", npz(), task="Hopper-v3"))
    (job,) = study.jobs
    assert job.plan.card.env_id == expected
    assert any("pass --task Hopper-v3" in line for line in job.warnings) == (expected[-1] == "5")


@pytest.mark.slow
def test_a_report_keeps_versions_apart():
    grid = {"episodes": 1, "grid": [{"name": "nominal"}]}
    for env_id in ("Hopper-v3", "Walker2d-v3", "Hopper-v4"):
        rbench_jax.evaluate("zero", task=env_id, grid=grid, out=env_id, track_metrics=False)
    spans = {sheet.task for sheet in Report.of(["."]).sheets}
    assert spans == {"Hopper-v3", "Walker2d-v3", "Hopper-v4", "all tasks (v3)"}


@pytest.mark.parametrize("engine", ["auto", "gymnasium"])
def test_a_model_in_global_coordinates_is_told_how_to_convert(engine):
    Path("old.xml").write_text('<mujoco><compiler coordinate="global"/></mujoco>')
    card = load_card({"env_id": "Hopper-v5", "env_kwargs": {"xml_file": "old.xml"}})
    with pytest.raises(InputError, match=r"mujoco==2\.3\.3.*mj_saveLastXML"):
        task_of(card if engine == "auto" else HostedCard.of(card))
