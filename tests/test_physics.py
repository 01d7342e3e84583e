"""The fast engine against C MuJoCo, one control step at a time."""

import copy
import operator
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from gymnasium_loop import NumpyPolicy
from helpers import ENV_IDS
from test_dynamics import machine

from rbench_jax import InputError
from rbench_jax.physics.c_mujoco import MujocoEngine
from rbench_jax.physics.choose import engine_class
from rbench_jax.physics.doubt import Doubt
from rbench_jax.physics.fast import actuators, collision, constraint, integrate, joints
from rbench_jax.physics.fast.engine import FastEngine
from rbench_jax.physics.named_readings import take_reading
from rbench_jax.physics.warnings import quiet_mujoco
from rbench_jax.shifts import consistent, parameters
from rbench_jax.symbolic import cpu
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import task_of

FIELDS = ("opt.gravity", "body_pos", "actuator_gear", "body_mass", "dof_frictionloss")
EXTREMES = [(field, factor) for field in FIELDS[:4] for factor in (0.6, 1.4)] + [
    ("dof_frictionloss", 15.0)
]
HOPPER_XML = Path(gymnasium.__file__).parent / "envs/mujoco/assets/hopper.xml"


def situations(model, data):
    on_floor = {model.geom(contact.geom2).name for contact in data.contact if contact.geom1 == 0}
    return {
        "flight": data.ncon == 0,
        "touchdown": any("foot" in name for name in on_floor),
        "joint limit": (data.efc_type == mujoco.mjtConstraint.mjCNSTR_LIMIT_JOINT).any(),
        "self-contact": any(contact.geom1 != 0 for contact in data.contact),
        "lying": any("torso" in name for name in on_floor),
    }


def transitions(task, policy):
    """The policy runs, then random held actions throw the robot over, under each extreme shift."""
    env = gymnasium.make(ENV_IDS[task]).unwrapped
    rng = np.random.default_rng(0)
    rows = []
    seen = set()
    for field, factor in EXTREMES:
        model = copy.copy(env.model)
        if field == "dof_frictionloss":
            model.dof_frictionloss[3:] = factor
        else:
            operator.attrgetter(field)(model)[:] *= factor
        mujoco.mj_setConst(model, data := mujoco.MjData(model))
        mujoco.mj_resetData(model, data)
        data.qpos += rng.uniform(-0.005, 0.005, model.nq)
        for t in range(500):
            if t < 150:
                data.ctrl = policy(np.r_[data.qpos[1:], data.qvel])
            elif t % 20 == 0:
                data.ctrl = rng.uniform(-1.2, 1.2, model.nu)
            if t == 300:
                data.qpos[1:3] += 0.3, 2.5
            row = {name: operator.attrgetter(name)(model).copy() for name in FIELDS}
            row |= {"qpos": data.qpos.copy(), "qvel": data.qvel.copy(), "ctrl": data.ctrl.copy()}
            mujoco.mj_step(model, data, env.frame_skip)
            rows.append(row | {"end": np.r_[data.qpos, data.qvel]})
            seen |= {name for name, found in situations(model, data).items() if found}
    return env, {name: np.array([row[name] for row in rows]) for name in rows[0]}, seen


def errors(env, rows, dtype):
    with jax.enable_x64(dtype == np.float64):
        pattern = {field: (rows[field] != 0).any(axis=0) for field in FIELDS}
        engine = FastEngine(env.model, pattern, np.dtype(dtype))

        def step(rows):
            params = engine.set_const({field: rows[field] for field in FIELDS})
            start = engine.start(rows["qpos"], rows["qvel"])
            return engine.step(
                params, start, rows["ctrl"], jnp.full(len(rows["ctrl"]), env.frame_skip)
            )

        end, doubt = jax.jit(step)(jax.tree.map(lambda x: x.astype(dtype), rows))
    assert not np.any(np.asarray(doubt) == Doubt.CAPPED_SOLVE)
    return np.abs(np.hstack([end.qpos, end.qvel]) - rows["end"]).max(axis=1)


@pytest.mark.parametrize(
    "task", ["hopper", *(pytest.param(task, marks=pytest.mark.slow) for task in list(ENV_IDS)[1:])]
)
def test_one_step_matches_c_in_vectors_and_in_a_gpus_form(task, npz, monkeypatch):
    env, rows, seen = transitions(task, NumpyPolicy(npz(task)))
    assert len(rows["end"]) > 0.9 * 500 * len(EXTREMES)
    assert seen >= {"flight", "touchdown", "joint limit", "lying"} | (
        {"self-contact"} if task == "hopper" else set()
    )
    # C stops its own solver at a tolerance of 1e-8 in cost, which is about 1e-5 in velocity.
    assert errors(env, rows, np.float64).max() < 1e-4
    in_vectors = errors(env, rows, np.float32)
    median, rare = np.quantile(in_vectors, [0.5, 0.99])
    assert median < 2e-5
    assert rare < 2e-3
    monkeypatch.setattr(cpu, "vector_width", lambda *_: 1)
    np.testing.assert_array_equal(errors(env, rows, np.float32), in_vectors)


@pytest.mark.parametrize(
    "name", ["hopper", *(pytest.param(x, marks=pytest.mark.slow) for x in ("ant", "swimmer"))]
)
def test_a_lane_does_not_depend_on_which_fields_could_be_shifted(name):
    task = task_of(load_card(name))
    model = task.model
    rng = np.random.default_rng(0)
    qpos = rng.normal(model.qpos0, 0.3, (64, model.nq)).astype(np.float32)
    ctrl = rng.normal(size=(64, model.nu)).astype(np.float32)
    names = consistent.fields_for({each.field for each in parameters.PARAMETERS.values()})
    nominal = {field: parameters.nominal(model, field) for field in names - {parameters.START}}
    fields = consistent.real_fields(model, nominal) | {"xfrc_applied": np.zeros((model.nbody, 6))}

    def end(fields):
        pattern = {field: np.abs(values) > 1e-12 for field, values in fields.items()}
        for field in pattern.keys() & {"dof_frictionloss", "opt.wind", "xfrc_applied"}:
            pattern[field][:] = True
        engine = FastEngine(model, pattern, np.dtype(np.float32), task.reads)
        params = {field: np.stack([values] * 64, dtype="f") for field, values in fields.items()}
        start = engine.start(qpos, np.zeros((64, model.nv), np.float32))
        state, _ = engine.step(engine.set_const(params), start, ctrl, np.full(64, 20))
        return state._replace(warm_start=None)

    jax.tree.map(np.testing.assert_array_equal, end(fields), end({}))


@pytest.mark.parametrize(
    ("old", "new", "feature"),
    [
        ('integrator="RK4"', 'integrator="implicit"', "the implicit integrator"),
        ('integrator="RK4"', 'integrator="RK4" cone="elliptic"', "cone"),
        ('integrator="RK4"', 'integrator="RK4" noslip_iterations="3"', "noslip"),
        (
            'size="0.06 0.195" type="capsule"',
            'size="0.06 0.06 0.195" type="ellipsoid"',
            "plane-ellipsoid contacts",
        ),
        ("<actuator>", '<actuator><muscle joint="leg_joint" lengthrange="0 1"/>', "biastype"),
    ],
)
def test_fast_refuses_by_name_and_auto_falls_back(old, new, feature):
    model = mujoco.MjModel.from_xml_string(HOPPER_XML.read_text().replace(old, new))
    with pytest.raises(InputError, match=feature):
        engine_class("fast", [model])
    assert engine_class("auto", [model]).name == "mujoco"


@pytest.mark.parametrize(
    ("table", "key", "feature"),
    [
        (collision.COLLIDERS, ("plane", "capsule"), "plane-capsule contacts"),
        (constraint.CONES, 3, "contacts with condim 3"),
        (integrate.INTEGRATORS, int(mujoco.mjtIntegrator.mjINT_RK4), "the rk4 integrator"),
        (actuators.TRANSMISSIONS, int(mujoco.mjtTrn.mjTRN_JOINT), "actuator_trntype"),
        (actuators.DYNAMICS, int(mujoco.mjtDyn.mjDYN_NONE), "actuator_dyntype"),
        (actuators.GAINS, int(mujoco.mjtGain.mjGAIN_FIXED), "actuator_gaintype"),
        (actuators.BIASES, int(mujoco.mjtBias.mjBIAS_NONE), "actuator_biastype"),
        (joints.JOINTS, int(mujoco.mjtJoint.mjJNT_SLIDE), "slide joints"),
    ],
)
def test_what_leaves_a_table_is_refused(table, key, feature, monkeypatch):
    model = mujoco.MjModel.from_xml_path(str(HOPPER_XML))
    assert FastEngine.lacks(model) == []
    monkeypatch.delitem(table, key)
    assert FastEngine.lacks(model) == [feature]


def test_a_geom_pair_is_covered_in_either_order_once_it_is_in_the_table(monkeypatch):
    model = mujoco.MjModel.from_xml_string("""<mujoco><worldbody>
        <body><joint/><geom type="ellipsoid" size="1 1 2"/></body>
        <body><joint/><geom size="1"/></body></worldbody></mujoco>""")
    assert FastEngine.lacks(model) == ["sphere-ellipsoid contacts"]
    monkeypatch.setitem(collision.COLLIDERS, ("sphere", "ellipsoid"), lambda *_: [])
    assert FastEngine.lacks(model) == []


def test_c_steps_alike_in_place_under_vmap_and_from_an_accelerator(monkeypatch):
    model = mujoco.MjModel.from_xml_path(str(HOPPER_XML))
    engine = MujocoEngine(model, {}, np.dtype(np.float32))
    ctrl = np.random.default_rng(0).uniform(-1, 1, (6, 3))

    def step(ctrl):
        state = engine.start(
            jnp.tile(model.qpos0, (len(ctrl), 1)), jnp.zeros((len(ctrl), model.nv))
        )
        return engine.step({}, state, ctrl, jnp.full(len(ctrl), 4))[0].qvel

    direct = step(ctrl.astype(np.float32))
    data = mujoco.MjData(model)
    data.ctrl = ctrl[5]
    mujoco.mj_step(model, data, 4)
    np.testing.assert_allclose(direct[5], data.qvel, rtol=1e-4)
    np.testing.assert_array_equal(
        jax.vmap(step)(ctrl.astype(np.float32).reshape(2, 3, 3)).reshape(6, -1), direct
    )
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    np.testing.assert_array_equal(step(ctrl.astype(np.float32)), direct)


@pytest.mark.parametrize("body_forces", [(), ("cacc",)])
def test_c_gives_site_velocities_and_single_sensors(body_forces):
    model = machine()
    reads = ("site_velocity", "sensor:velocimeter", *body_forces)
    data = mujoco.MjData(model)
    engine = MujocoEngine(model, {}, np.dtype(np.float32), reads)
    readings = {name: jnp.array([take_reading(model, data, name)]) for name in reads}
    start = engine.start(jnp.array([model.qpos0]), jnp.zeros((1, model.nv)), readings)
    end, _ = engine.step({}, start, jnp.zeros((1, model.nu)), jnp.array([3]))
    mujoco.mj_step(model, data, 3)
    palm = model.site("palm").id
    velocity = np.zeros(6)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_SITE, palm, velocity, True)
    np.testing.assert_allclose(end.readings["site_velocity"][0, palm], velocity, atol=1e-4)
    np.testing.assert_allclose(end.readings["sensor:velocimeter"][0], velocity[3:], atol=1e-4)


@pytest.mark.slow
def test_activations_last_between_control_steps_and_have_derivatives():
    model = machine("implicitfast")
    model.eq_active0[4:] = False  # these start far from their places
    ctrl = np.random.default_rng(0).uniform(-0.3, 0.3, model.nu)

    def in_c(scale):
        data = mujoco.MjData(model)
        data.ctrl = ctrl * scale
        mujoco.mj_step(model, data, 4)
        return data.qvel

    with jax.enable_x64():
        engine = FastEngine(model, {}, np.dtype(float))

        def in_fast(scale):
            def step(state, substeps):
                return engine.step({}, state, ctrl[None] * scale, substeps, most=2)[0], None

            start = engine.start(jnp.array([model.qpos0]), jnp.zeros((1, model.nv)))
            return jax.lax.scan(step, start, jnp.array([[0], [2], [2]]))[0].qvel[0]

        qvel, slope = jax.jit(lambda scale: jax.jvp(in_fast, [scale], [1.0]))(1.0)
    np.testing.assert_allclose(qvel, in_c(1), atol=1e-8)
    np.testing.assert_allclose(slope, (in_c(1 + 1e-4) - in_c(1 - 1e-4)) / 2e-4, atol=1e-6)


def test_the_warning_handler_returns_whichever_thread_leaves_last():
    before = mujoco.get_mju_user_warning()
    first = quiet_mujoco()
    second = quiet_mujoco()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert mujoco.get_mju_user_warning() is not before
    second.__exit__(None, None, None)
    assert mujoco.get_mju_user_warning() is before
