"""Walk-v0 beside a plain loop on C MuJoCo, and the parameters that hardware varies."""

import copy
import operator
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from common import bundled_as_npz
from gymnasium_loop import NumpyPolicy
from helpers import grid_of, returns, scale, shift

import rbench_jax
from rbench_jax import InputError
from rbench_jax.evaluation.plan import Plan, default_grid
from rbench_jax.evaluation.policy_set import bundled_run
from rbench_jax.files import bundled
from rbench_jax.metrics.effort import effort
from rbench_jax.physics.c_mujoco import MujocoEngine
from rbench_jax.probes.axes import axes_of, default_axes, rays_of
from rbench_jax.probes.box import Box
from rbench_jax.rollout.environment import Episode
from rbench_jax.rollout.scenario import ConditionBatch, Scenario
from rbench_jax.shifts import audit
from rbench_jax.shifts.modes import parse_shifts
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import task_of

XML = (bundled.TASKS / "quadruped.xml").read_text()
SERVO = '<position kp="30" kv="0.8" forcerange="-18 18"/>'
WITH_MOTORS = XML.replace(SERVO, '<motor gear="2" ctrlrange="-2 3"/>').replace(
    "<position", "<motor"
)
WITH_PAIR_AND_JOINT_LIMITS = XML.replace(
    "<actuator>",
    '<contact><pair geom1="floor" geom2="rear_left_foot" friction=".6 .3"/></contact><actuator>',
).replace('armature="0.02"', 'armature="0.02" actuatorfrcrange="-9 9"')
JOINTS = [
    f"{end}_{side}_{part}"
    for part in ("knee", "hip", "thigh")
    for side in ("right", "left")
    for end in ("rear", "front")
]


def card_with(xml=XML, **settings):
    Path("robot.xml").write_text(xml)
    given = load_card("quadruped").env_kwargs | {"xml_file": "robot.xml"} | settings
    return load_card({"env_id": "Walk-v0", "env_kwargs": given})


def bound(task, *shifts):
    return Scenario.bind(task, parse_shifts(shifts))


def played(task, actions, seed):
    """The observations and rewards of an episode on the `mujoco` engine."""
    conditions = ConditionBatch.of([bound(task)], MujocoEngine, np.float32)
    environment = conditions.environment
    nothing = jnp.zeros((1, 0))
    setting = jax.tree.map(lambda value: jnp.array([value], float), conditions.settings[0])
    episode = Episode(setting, jnp.asarray(task.start(seed)[None]), nothing, nothing)
    state = jax.jit(environment.reset)(episode)
    step = jax.jit(environment.step)
    observations = [state.observation[0]]
    rewards = []
    for action in actions:
        state, outcome = step(episode, state, action[None], nothing, jnp.ones(1, bool))
        observations.append(state.observation[0])
        rewards.append(outcome.reward[0])
    return np.array(observations), np.array(rewards)


def by_hand(xml, actions, seed, joints, home, drive):
    """Each step's terms and reward. `drive` sets the controls before each physics step."""
    model = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    ids = [model.joint(name).id for name in joints]
    angles = model.jnt_qposadr[ids]
    dofs = model.jnt_dofadr[ids]
    motors = [model.actuator_trnid[:, 0].tolist().index(joint) for joint in ids]
    random = np.random.default_rng(seed)
    data.qpos = model.key("home").qpos
    data.qpos[angles] = home
    data.qvel = random.uniform(-0.05, 0.05, model.nv)
    command = random.uniform([0.3, -0.3, -0.5], [1.0, 0.3, 0.5])
    mujoco.mj_forward(model, data)
    steps = []
    rewards = []
    for t, action in enumerate([np.zeros(len(joints)), *actions]):
        for _ in range(4 if t else 0):
            data.ctrl[motors] = drive(action, data.qpos[angles], data.qvel[dofs])
            mujoco.mj_step(model, data)
        velocity = np.zeros(6)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_SITE, 0, velocity, 1)
        phase = 2 * np.pi * 2.5 * 0.02 * t + np.array([0, np.pi])
        steps.append(
            {
                "linear_velocity": velocity[3:],
                "angular_velocity": velocity[:3],
                "gravity": -data.site_xmat[0, 6:],
                "command": command,
                "joint_positions": data.qpos[angles] - home,
                "joint_velocities": data.qvel[dofs],
                "last_action": action,
                "phase": np.concatenate([np.cos(phase), np.sin(phase)]),
            }
        )
        tracking = np.exp(-4 * np.sum((command[:2] - velocity[3:5]) ** 2))
        rewards.append(tracking + 0.5 * np.exp(-4 * (command[2] - velocity[2]) ** 2))
    return steps, rewards[1:]


def test_an_episode_is_the_plain_loops():
    task = task_of(load_card("quadruped"))
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 12))
    home = np.tile([0, 0.75, -1.5], 4)
    joints = [task.model.joint(joint).name for joint in range(1, 13)]
    steps, rewards = by_hand(XML, actions, 7, joints, home, lambda action, *_: home + action / 2)
    observations, ours = played(task, actions, 7)
    expected = [np.concatenate(list(step.values())) for step in steps]
    np.testing.assert_allclose(observations, expected, atol=1e-3)
    np.testing.assert_allclose(ours, rewards, atol=1e-4)


@pytest.mark.parametrize(
    ("integrator", "order", "start"),
    [
        ("Euler", "oldest_first", "repeat"),
        ("implicitfast", "by_term", "repeat"),
        ("Euler", "newest_first", "zeros"),
    ],
)
def test_another_trainers_settings_give_its_own_loop(integrator, order, start):
    xml = WITH_MOTORS.replace("<option", f'<option integrator="{integrator}"')
    home = np.repeat([-1.4, 0.05, 0.7], 4)
    kp = np.linspace(20, 31, 12)
    factors = {"angular_velocity": 0.25, "command": [2, 2, 0.25], "joint_positions": 1}
    factors["last_action"] = 1
    card = card_with(
        xml,
        keyframe=None,
        home=dict(zip(JOINTS, home.tolist(), strict=True)),
        start_height=0.275,
        joints=JOINTS,
        kp=kp.tolist(),
        kd=0.5,
        action_scale=0.25,
        action_range=[-100, 100],
        observation=list(factors),
        observation_scale=factors,
        history=3,
        history_order=order,
        history_start=start,
    )

    def drive(action, angles, speeds):
        return (kp * (home + action / 4 - angles) - 0.5 * speeds) / 2

    actions = np.random.default_rng(0).uniform(-3, 3, (5, 12))
    steps, rewards = by_hand(xml, actions, 3, JOINTS, home, drive)
    frames = [[step[name] * np.array(factor) for name, factor in factors.items()] for step in steps]
    padding = [term * (start == "repeat") for term in frames[0]]
    frames = [padding, padding, *frames]
    arrange = {
        "oldest_first": list,
        "newest_first": reversed,
        "by_term": lambda f: zip(*f, strict=True),
    }
    expected = [
        np.concatenate([part for group in arrange[order](frames[t : t + 3]) for part in group])
        for t in range(len(steps))
    ]
    task = task_of(card)
    observations, ours = played(task, actions, 3)
    np.testing.assert_allclose(observations, expected, atol=1e-3)
    np.testing.assert_allclose(ours, rewards, atol=1e-4)
    assert (task.action_low.min(), task.action_high.max()) == (-100, 100)
    (dropped,) = bound(task, shift("action/drop", index=JOINTS[2])).effects
    assert np.flatnonzero(dropped.values["probability"]).tolist() == [2]


def test_joints_that_the_policy_leaves_out_stay_at_home():
    task = task_of(card_with(joints=["rear_right_knee", "front_left_hip"]))
    expected = np.tile([0, 0.75, -1.5], 4)
    expected[[11, 0]] += [0.5, -0.25]
    np.testing.assert_allclose(task.control(None, jnp.array([1, -0.5])), expected)


def test_only_settings_that_change_the_code_change_the_compiled_program():
    plain = task_of(card_with())
    assert task_of(card_with(command_high=[2, 1, 1])) == plain
    assert task_of(card_with(action_scale=0.3)) != plain
    assert task_of(card_with(kp=20)) != plain


@pytest.mark.parametrize(
    ("xml", "settings", "message"),
    [
        (XML, {"xml_file": ""}, "needs a model"),
        (XML, {"imu_site": "imus"}, "unknown site 'imus'. Did you mean 'imu'"),
        (XML, {"keyframe": "hom"}, "unknown keyframe 'hom'"),
        (XML, {"keyframe": None}, "the model has: home"),
        (XML, {"observation": ["gravty"]}, "Did you mean 'gravity'"),
        (XML, {"observation": []}, "List the policy's inputs"),
        (XML, {"gait_frequency": None}, "needs 'gait_frequency'"),
        (XML, {"observation_scale": {"command": [1, 2]}}, "2 values for 'command', which has 3"),
        (XML, {"joints": JOINTS[:1] * 2}, "listed twice"),
        (XML, {"home": [0, 1]}, "'home' has 2 values, but the policy drives 12"),
        (XML, {"kp": "stiff"}, "'kp' should be a number, a list"),
        (XML, {"command_low": [2, 0, 0]}, "'command_low' is above"),
        (XML, {"action_scal": 1}, "Did you mean 'action_scale'"),
        (WITH_MOTORS, {}, "plain motor cannot hold an angle"),
        (WITH_MOTORS.replace("<option", '<option integrator="RK4"'), {"kp": 9, "kd": 1}, "Euler"),
    ],
    ids=lambda value: "" if "<" in str(value) else str(value),
)
def test_a_wrong_card_is_refused_with_the_cause(xml, settings, message):
    with pytest.raises(InputError, match=message):
        task_of(card_with(xml, **settings))


def shifted_model(task, *shifts):
    model = copy.copy(task.model)
    fields = next(audit.corners(model, bound(task, *shifts).effects))
    del fields["xfrc_applied"]
    for name, values in fields.items():
        operator.attrgetter(name)(model)[:] = values
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model, fields


def forward(model):
    """A state in which some servos are at their limits, and some are not."""
    data = mujoco.MjData(model)
    random = np.random.default_rng(0)
    data.qpos = model.key("home").qpos
    data.qvel = random.normal(size=model.nv)
    data.ctrl = data.qpos[7:] + random.uniform(-0.8, 0.8, model.nu)
    mujoco.mj_forward(model, data)
    return data


@pytest.mark.parametrize("xml", [XML, WITH_PAIR_AND_JOINT_LIMITS], ids=["own", "joint limits"])
def test_motor_strength_scales_the_whole_force_and_effort_follows(xml):
    task = task_of(card_with(xml))
    model, fields = shifted_model(task, scale("motor_strength", 0.6, index="all"))
    data = forward(model)
    np.testing.assert_allclose(data.qfrc_actuator, 0.6 * forward(task.model).qfrc_actuator)
    step = SimpleNamespace(
        model=task.model, params=fields, qpos=data.qpos, qvel=data.qvel, ctrl=data.ctrl
    )
    efforts = [effort(step, joint) for joint in range(1, 13)]
    np.testing.assert_allclose(efforts, data.qfrc_actuator[6:], rtol=1e-5)


def test_on_plain_motors_strength_is_the_gear():
    task = task_of(load_card("hopper"))
    accelerations = []
    for param in ("motor_strength", "actuator_gear"):
        model, _ = shifted_model(task, scale(param, 0.7, index="leg_joint"))
        data = mujoco.MjData(model)
        data.ctrl = [0.5, -2, 1]
        mujoco.mj_forward(model, data)
        accelerations.append(data.qacc)
    np.testing.assert_allclose(*accelerations)


def test_each_parameter_edits_its_own_fields():
    task = task_of(card_with(WITH_PAIR_AND_JOINT_LIMITS))
    model, _ = shifted_model(
        task,
        scale("actuator_kp", 0.5, index="all"),
        shift("dynamics/set", param="actuator_kd", index="front_left_hip", value=2),
        scale("force_limit", 0.5, index="front_left_hip"),
        scale("motor_strength", 2, index="front_left_thigh"),
        scale("dof_armature", 3, index="all"),
        scale("contact_friction", 0.5),
        shift("dynamics/translate", param="body_com", index="root", offset=[0.1, 0, 0]),
    )
    np.testing.assert_allclose(model.actuator_gainprm[:3, 0], [15, 30, 15])
    np.testing.assert_allclose(
        model.actuator_biasprm[:3, 1:3], [[-15, -2], [-30, -1.6], [-15, -0.8]]
    )
    np.testing.assert_allclose(model.actuator_forcerange[:3, 1], [9, 36, 18])
    np.testing.assert_allclose(model.jnt_actfrcrange[1:4, 0], [-4.5, -18, -9])
    np.testing.assert_allclose(model.dof_armature[6:], 0.06)
    np.testing.assert_allclose(model.geom_friction[:, 0], 0.4)
    np.testing.assert_allclose(model.pair_friction[0, :2], [0.3, 0.15])
    np.testing.assert_allclose(forward(model).xipos[1], [0.1, 0, 0.275], atol=1e-12)


@pytest.mark.parametrize(
    ("task", "edit", "message"),
    [
        ("quadruped", scale("actuator_gear", 1.4, index="all"), "param: motor_strength"),
        ("quadruped", scale("body_com", 2, index="root"), "Use mode 'translate'"),
        ("quadruped", scale("actuator_kp", -1, index="all"), "must be not negative"),
        ("hopper", scale("actuator_kp", 2, index="all"), "needs a position servo"),
        ("hopper", scale("force_limit", 2, index="all"), "needs an actuator with a forcerange"),
    ],
)
def test_a_parameter_that_would_mislead_is_refused(task, edit, message):
    with pytest.raises(InputError, match=message):
        bound(task_of(load_card(task)), edit)


def test_a_task_may_allow_gears_on_its_servos(monkeypatch):
    monkeypatch.setattr(rbench_jax.CustomTask, "gears_servos", True)
    model, _ = shifted_model(task_of(card_with()), scale("actuator_gear", 1.4, index="all"))
    np.testing.assert_allclose(model.actuator_gear[:, 0], 1.4)


def test_the_robot_grid_finds_the_base_whatever_its_name_and_number():
    scenery = '<body name="rock" pos="5 5 0"><geom type="sphere" size=".1"/></body>'
    card = card_with(XML.replace('<body name="trunk"', f'{scenery}<body name="pelvis"'))
    plan = Plan.bind(card, default_grid(card))
    assert not list(plan.warnings())
    names = [condition.name for condition in plan.grid.conditions]
    for name, key in [("payload_2", "selected"), ("push_50", "body")]:
        (effect,) = plan.scenarios[names.index(name)].effects
        assert np.flatnonzero(effect.values[key]).tolist() == [2]
    assert plan.nominal.task.travelling == ()
    with pytest.raises(InputError, match="no run is bundled"):
        bundled_run(card)


def test_the_probes_vary_what_the_robot_has():
    task = task_of(load_card("quadruped"))
    hardware = {"motor_strength", "actuator_kp", "actuator_kd", "force_limit", "dof_armature"}
    hardware |= {"contact_friction", "body_com"}
    axes = default_axes(task.model)
    assert hardware < set(axes)
    for name in axes:
        for ray in rays_of(name, axes_of(task, 500)[name]):
            bound(task, *ray.shifts_at(ray.values[-1]))
    box = Box(SimpleNamespace(task=task, observation_std=np.ones(task.observation_size)), 0.05)
    assert hardware < {name.partition("/")[0] for name in box.names}
    model, _ = shifted_model(task, *box.shifts(np.ones(box.shape)))
    np.testing.assert_allclose(model.actuator_gainprm[:, 0], 30 * 1.05**2)
    assert (model.body_ipos[1] > 0).all()


@pytest.mark.parametrize("command", [(0.4, 0.2, 0.0), (0.9, 0.0, 0.0), (0.6, -0.2, -0.4)])
def test_the_bundled_policy_steps_and_follows_its_command_on_plain_mujoco(command):
    policy = NumpyPolicy(bundled_as_npz("quadruped", "policy.npz"))
    model = mujoco.MjModel.from_xml_string(XML)
    data = mujoco.MjData(model)
    home = model.key("home").qpos
    data.qpos = home
    mujoco.mj_forward(model, data)
    feet = [model.geom(name.replace("knee", "foot")).id for name in JOINTS[:4]]
    action = np.zeros(12)
    velocities = []
    heights = []
    for t in range(300):
        velocity = np.zeros(6)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_SITE, 0, velocity, 1)
        angular, linear = np.split(velocity, 2)
        phase = 2 * np.pi * 2.5 * 0.02 * t + np.array([0, np.pi])
        base = [linear, angular, -data.site_xmat[0, 6:], command]
        legs = [data.qpos[7:] - home[7:], data.qvel[6:], action, np.cos(phase), np.sin(phase)]
        action = policy(np.concatenate(base + legs)).clip(-1, 1)
        data.ctrl = home[7:] + action / 2
        mujoco.mj_step(model, data, 4)
        velocities.append([*linear[:2], angular[2]])
        heights.append(data.geom_xpos[feet, 2] - 0.025)
    *speeds, turn = np.mean(velocities[50:], axis=0)
    np.testing.assert_allclose(speeds, command[:2], atol=0.08)
    # The reward weighs turning by half, and the policy turns about a quarter too slowly.
    assert turn == pytest.approx(command[2], abs=0.08, rel=0.3)
    is_lifted = np.array(heights[50:]) > 0.005
    assert (np.diff(is_lifted, axis=0).sum(axis=0) >= 10).all()


@pytest.mark.slow
def test_fast_follows_c_under_each_hardware_parameter():
    conditions = {
        "nominal": [],
        "kp": [scale("actuator_kp", 0.6, index="all")],
        "kd": [scale("actuator_kd", 2, index="all")],
        "strength": [scale("motor_strength", 0.6, index="all")],
        "limit": [scale("force_limit", 0.2, index="all")],
        "armature": [scale("dof_armature", 3, index="all")],
        "friction": [scale("contact_friction", 0.3)],
        "com": [shift("dynamics/translate", param="body_com", index="root", offset=[0.1, 0, 0])],
    }
    options = {"task": card_with(WITH_PAIR_AND_JOINT_LIMITS), "grid": grid_of(conditions)}
    policy = bundled_as_npz("quadruped", "policy.npz")
    fast, c = (
        rbench_jax.evaluate(policy, engine=engine, horizon=10, **options)
        for engine in ("fast", "mujoco")
    )
    for name, expected in returns(c).items():
        assert "played_on_mujoco" not in fast[name]
        np.testing.assert_allclose(returns(fast)[name], expected, atol=5e-3, err_msg=name)
        assert name == "nominal" or np.abs(expected - returns(c)["nominal"]).max() > 0.05
