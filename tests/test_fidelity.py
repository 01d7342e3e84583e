"""Inputs on which a shortcut would give a wrong number: each gets Gymnasium's, or a refusal."""

import re
import runpy
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from gymnasium_loop import Loop, NumpyPolicy
from helpers import command, grid_of, scale, shift

import rbench_jax
from rbench_jax import InputError
from rbench_jax.physics.doubt import Doubt
from rbench_jax.physics.fast import solver
from rbench_jax.physics.fast.engine import FastEngine
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import task_of

HOPPER = (Path(gymnasium.__file__).parent / "envs/mujoco/assets/hopper.xml").read_text()
ARM = """<mujoco>{option}<worldbody>
  <body name="marker" mocap="true" pos="1 2 3"/>
  <body pos="0 0 1"><joint name="shoulder" axis="0 1 0"/>
    <geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/>
    <body pos=".3 0 0" euler="10 20 30"><joint type="ball" pos="0 .02 0"/>
      <geom type="capsule" size=".03" fromto="0 0 0 0 .3 0"/>
      <body name="tip" pos="0 .3 0"><geom size=".03"/></body>
    </body>
  </body>
</worldbody><actuator><motor joint="shoulder" ctrlrange="-1 1"/></actuator></mujoco>"""


def hopper_card(xml):
    Path("model.xml").write_text(xml)
    return {"env_id": "Hopper-v5", "env_kwargs": {"xml_file": str(Path("model.xml").resolve())}}


def arm_task(reward, reads=(), option="", **methods):
    Path("arm.xml").write_text(ARM.format(option=option))
    members = {
        "xml_file": Path("arm.xml").resolve(),
        "max_episode_steps": 30,
        "reads": reads,
        "reward": reward,
    }
    members["observation"] = lambda _, state: state.qpos
    rbench_jax.register_task("Arm-v0")(type("Arm", (rbench_jax.CustomTask,), members | methods))
    return "Arm-v0"


def idle(_observation):
    return jnp.zeros(1)


def test_more_predicates_than_a_trace_can_hold_are_refused():
    def health(_, state):
        return {f"under_{limit}": state.qpos[0] < limit for limit in range(24)}

    task = arm_task(lambda *_: 0.0, health=health)
    with pytest.raises(InputError, match="24 health and goal predicates, past the limit of 23"):
        rbench_jax.evaluate(idle, task=task, grid="nominal", episodes=1)


@pytest.mark.slow
def test_ice_is_played_on_c_and_says_so(npz):
    conditions = {"nominal": [], "ice": [scale("geom_friction", 1e-4, index="all")]}
    conditions["patchy"] = [
        shift("dynamics/loguniform", param="geom_friction", index="all", low=1e-4, high=1)
    ]
    Path("ice.yaml").write_text(str(grid_of(conditions, 8)))
    flags = [
        "--policy",
        npz(),
        "--task",
        "hopper",
        "--grid",
        "ice.yaml",
        "--horizon",
        40,
        "--out",
        "out",
    ]
    done = command("eval", *flags, "--save_step_metrics")
    assert re.search(
        r"played on C MuJoCo.*ill-conditioned.*: ice \(8\), patchy \([1-7]\)", done.stdout
    ), done.stderr
    result = rbench_jax.Result.load("out/ice.json")
    assert "played_on_mujoco" not in result["nominal"]
    assert result["ice"]["played_on_mujoco"] == {"ill_conditioned": list(range(8))}
    loop = Loop("Hopper-v5", NumpyPolicy(npz()))
    for name, shifts in conditions.items():
        expected = [loop.rewards(shifts, seed, 40) for seed in range(10000, 10008)]
        np.testing.assert_allclose(result[name]["returns"], list(map(sum, expected)), rtol=5e-4)
    trace = Path("out/ice/step_metrics/env1_episode_0000.csv").read_text().splitlines()
    assert len(trace) == 1 + list(result.episodes())[8]["episode_len"]
    assert (
        "as recorded"
        in command("replay", "out/ice.json", "--condition", "ice", "--no-video").stdout
    )


@pytest.mark.slow
def test_an_episode_with_a_capped_solve_is_played_again_from_its_start(npz, monkeypatch):
    monkeypatch.setattr(solver, "MAX_ITERATIONS", 1)
    card = hopper_card(
        HOPPER.replace('model="hopper"', 'model="capped"')
    )  # or a program might be reused
    settings = {
        "task": card,
        "grid": "nominal",
        "episodes": 3,
        "horizon": 100,
        "save_step_metrics": True,
        "precision": "float64",  # statistics are kept in the job's precision
    }
    mended = rbench_jax.evaluate(npz(), out="mended", **settings)
    reference = rbench_jax.evaluate(npz(), out="reference", engine="mujoco", **settings)
    assert mended["nominal"]["played_on_mujoco"] == {"capped_solve": [0, 1, 2]}
    assert list(mended.episodes()) == list(reference.episodes())
    traces = [
        Path(out, "nominal/step_metrics/env0_episode_0001.csv").read_text()
        for out in ("mended", "reference")
    ]
    assert traces[0] == traces[1]


@pytest.mark.slow
def test_environments_and_gradients_do_not_run_on_ice_in_float32(npz):
    ice = [scale("geom_friction", 1e-3, index="all")]
    env = rbench_jax.make("hopper", ice)
    assert not jax.jit(lambda key: env.step(env.reset(key), jnp.zeros(3)))(
        jax.random.key(0)
    ).diverged
    with pytest.raises(InputError, match="ill-conditioned for float32"):
        rbench_jax.make("hopper", ice, engine="fast")
    with pytest.raises(InputError, match="enable_x64"):
        rbench_jax.differentiable_rollout(npz(), task="hopper", shifts=ice, steps=3)


@pytest.mark.parametrize(
    ("bodies", "near", "far", "doubt"),
    [
        (
            '<body><joint type="slide" axis="1 0 0"/><geom size=".1"/></body>'
            '<body pos="0 1 0"><joint axis="0 1 0"/><geom size=".1"/></body>',
            [0.5, 0],
            [300, 0],
            Doubt.ILL_CONDITIONED,
        ),
        (
            '<body><joint type="slide" axis="1 0 0"/><geom type="capsule" size=".1 .3"/></body>'
            '<body pos="1 0 0"><joint axis="0 1 0"/><geom type="capsule" size=".1 .3"/></body>',
            [0.81, 0.1],
            [1, 0.1],
            Doubt.AMBIGUOUS_CONTACT,
        ),
        (
            '<body><joint type="slide" axis="1 0 0"/><geom size=".1"/></body>',
            [1],
            [1e5],
            Doubt.OUT_OF_RANGE,
        ),
    ],
    ids=["a wheel left far behind", "capsules whose centre lines meet", "far from the start"],
)
def test_states_that_fast_doubts(bodies, near, far, doubt):
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    engine = FastEngine(model, {}, np.dtype(np.float32))
    state = engine.start(jnp.array([near, far], jnp.float32), jnp.zeros((2, model.nv)))
    assert engine.step({}, state, jnp.zeros((2, 0)), jnp.ones(2, int))[1].tolist() == [
        Doubt.NONE,
        doubt,
    ]


@pytest.mark.parametrize(
    "option", ['ls_iterations="1"', 'tolerance="0.1"', 'ls_tolerance="0.9"', 'impratio="3"']
)
def test_fast_refuses_what_would_change_the_solve(option):
    assert FastEngine.lacks(
        mujoco.MjModel.from_xml_string(HOPPER.replace("<option", f"<option {option}"))
    )


@pytest.mark.parametrize(
    "scenery",
    [
        '<body pos="2 0 0" euler="0 -10 0"><geom type="plane" size="20 20 .1"/></body></worldbody>',
        '<geom name="wall" type="box" size=".1 1 1" pos="2 0 1" contype="0" conaffinity="0"/>'
        "</worldbody>"
        '<contact><pair geom1="wall" geom2="foot_geom"/></contact>',
        '<geom size=".3" pos="2 0 0"/></worldbody>',
        '<body pos="2 0 1"><freejoint/><geom size=".3"/></body></worldbody>',
        '<site name="post"/></worldbody><actuator><motor joint="rootx"/></actuator>'
        '<equality><connect body1="foot" anchor="0 0 0"/></equality>',
    ],
    ids=["ramp", "wall", "bump", "ball", "tether"],
)
def test_x_is_recentred_only_on_a_bare_floor(scenery):
    assert task_of(load_card(hopper_card(HOPPER))).travelling == (0,)
    assert task_of(load_card(hopper_card(HOPPER.replace("</worldbody>", scenery)))).travelling == ()


@pytest.mark.slow
def test_frames_behind_a_ball_joint_and_of_a_mocap_body():
    def frames(step):
        return {
            f"{body}{number}": value
            for body in ("tip", "marker")
            for number, value in enumerate([*step.position(body), *step.orientation(body)])
        } | {f"qpos{number}": value for number, value in enumerate(step.qpos)}

    task = arm_task(lambda *_: jnp.zeros(()))
    (episode,) = rbench_jax.evaluate(
        idle, task=task, grid="nominal", episodes=1, statistics=frames, precision="float64"
    ).episodes()
    model = mujoco.MjModel.from_xml_path("arm.xml")
    data = mujoco.MjData(model)
    data.qpos = [episode[f"stats/qpos{number}/final"] for number in range(model.nq)]
    mujoco.mj_kinematics(model, data)
    for body in ("tip", "marker"):
        measured = [episode[f"stats/{body}{number}/final"] for number in range(7)]
        np.testing.assert_allclose(
            measured, np.r_[data.body(body).xpos, data.body(body).xquat], atol=1e-9
        )


@pytest.mark.slow
@pytest.mark.parametrize("reads", [("time",), ("time", "cacc")])
def test_each_episode_has_its_own_clock(reads):
    task = arm_task(lambda _, state, action: state.readings["time"], reads)
    returns = rbench_jax.evaluate(idle, task=task, grid="nominal", episodes=600)["nominal"][
        "returns"
    ]
    np.testing.assert_allclose(returns, 0.01 * sum(range(31)))


def test_body_accelerations_are_filled_in():
    task = arm_task(lambda _, state, action: state.readings["cacc"][0, 5], ("cacc",))
    result = rbench_jax.evaluate(idle, task=task, grid="nominal", episodes=1)
    assert result["nominal"]["return_mean"] == pytest.approx(30 * 9.81)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"option": '<option><flag sleep="enable"/></option>'}, "sleeping bodies"),
        ({"reads": ("subtree_linvel",)}, "add a sensor"),
        ({"reads": ("sensor_data",)}, "Did you mean 'sensordata'"),
    ],
)
def test_what_c_cannot_give_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        rbench_jax.evaluate(
            idle, task=arm_task(lambda *_: jnp.zeros(()), **settings), grid="nominal"
        )


@pytest.mark.slow
def test_products_in_tasks_and_shifts_are_in_full_precision():
    for task in ("reacher", arm_task(lambda _, state, action: state.qpos @ state.qpos)):
        env = rbench_jax.make(task, [shift("action/oppose")])
        traced = jax.jit(lambda key, env=env: env.step(env.reset(key), jnp.ones(env.action_size)))
        products = re.findall("dot_general.*", traced.lower(jax.random.key(0)).as_text())
        assert products
        assert all("HIGHEST" in product for product in products)


def test_an_edited_include_is_another_model():
    motors = re.search("<actuator>.*</actuator>", HOPPER, re.DOTALL)[0]
    card = load_card(hopper_card(HOPPER.replace(motors, '<include file="motors.xml"/>')))
    for gear in (200, 40):
        Path("motors.xml").write_text(f"<mujoco>{motors.replace('200.0', str(gear))}</mujoco>")
        assert task_of(card).model.actuator_gear[0, 0] == gear


@pytest.mark.slow
def test_a_task_is_another_task_when_anything_that_it_computes_with_changes():
    def plugin(bonus):
        Path("base.py").write_text(
            "import rbench_jax\nweights = {'height': 1.0}\n"
            "class Base(rbench_jax.CustomTask):\n"
            "    xml_file, max_episode_steps = 'arm.xml', 10\n"
            "    def observation(self, state): return state.qpos\n"
            "    def reward(self, state, action):\n"
            f"        return 0 * state.qpos[0] + weights['height'] + {bonus}\n"
        )
        base = runpy.run_path("base.py")
        rbench_jax.register_task("Heir-v0")(type("Heir", (base["Base"],), {}))
        return base["weights"]

    def score():
        result = rbench_jax.evaluate(idle, task="Heir-v0", grid="nominal", episodes=1)
        return result["nominal"]["return_mean"], result.provenance["model_digests"][0]

    Path("arm.xml").write_text(ARM.format(option=""))
    plugin(0)
    first = score()
    weights = plugin(1)
    edited = score()
    weights["height"] = 5.0
    returns, digests = zip(first, edited, score(), strict=True)
    assert returns == (10, 20, 60)
    assert len(set(digests)) == 3
    assert score()[1] == digests[-1]
