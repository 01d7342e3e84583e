"""The fast engine against C MuJoCo on seeded random models, in float64."""

import copy

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from test_dynamics import machine

from rbench_jax.physics.fast.engine import FastEngine
from rbench_jax.physics.fast.readings import READINGS
from rbench_jax.physics.named_readings import take_reading
from rbench_jax.symbolic import cpu

LANES = 32
SUBSTEPS = 2
HARDWARE = (
    *("actuator_gainprm", "actuator_biasprm", "actuator_forcerange", "actuator_gear"),
    *("jnt_actfrcrange", "dof_armature", "body_ipos", "body_mass"),
)


def random_model(rng, boxes):
    spec = mujoco.MjSpec()
    spec.option.integrator = rng.integers(2)
    spec.option.timestep = 0.004
    spec.option.tolerance = 1e-14
    spec.option.density, spec.option.viscosity = (
        rng.uniform(0, 300, 2) * [1, 0.01] * rng.integers(2)
    )
    spec.option.wind = rng.normal(size=3)
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], condim=1, margin=rng.uniform(0, 0.01)
    )
    bodies = [spec.worldbody]
    for number in range(rng.integers(2, 4)):
        parent = bodies[rng.integers(len(bodies))]
        body = parent.add_body(pos=rng.normal(0, 0.08, 3), quat=rng.normal(size=4))
        bodies.append(body)
        shape = rng.choice([int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE)])
        shape = int(mujoco.mjtGeom.mjGEOM_SPHERE) if boxes else shape
        size = [rng.uniform(0.04, 0.1), rng.uniform(0.05, 0.2), 0]
        body.add_geom(
            type=shape,
            size=size,
            pos=rng.normal(0, 0.05, 3),
            condim=rng.choice([1, 3]),
            friction=[rng.uniform(0.3, 1.5), 0, 0],
        )
        body.add_site(pos=rng.normal(size=3))
        if number == 0 and rng.integers(2):
            body.add_freejoint()
            continue
        passive = {
            "damping": rng.uniform(0, 1),
            "stiffness": rng.uniform(0, 5),
            "armature": 0.01,
            "frictionloss": rng.choice([0, 0.5]),
        }
        limits = {"limited": rng.integers(2), "range": [-0.1, 0.1]}
        kind = rng.choice([int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)])
        body.add_joint(
            name=str(number),
            type=kind,
            axis=rng.normal(size=3),
            pos=rng.normal(0, 0.05, 3),
            **passive,
            **limits,
        )
        spec.add_actuator(
            target=str(number), trntype=mujoco.mjtTrn.mjTRN_JOINT, gear=[5, 0, 0, 0, 0, 0]
        )
    for body in (bodies[0], bodies[-1]) if boxes else ():
        # Their bits let them meet only the spheres, some of whose centres start inside them.
        place = {
            "pos": rng.normal(0, 0.05, 3),
            "quat": rng.normal(size=4),
            "size": rng.uniform(0.05, 0.15, 3),
        }
        body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, contype=2, conaffinity=0, **place)
        for other in bodies[1:]:
            other.first_geom().conaffinity = 3
    return spec.compile()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_steps_and_readings_match_c(seed, monkeypatch):
    if seed in (3, 6):  # as a TPU evaluates it
        monkeypatch.setenv("RBENCH_JAX_KERNELS", "jax")
    elif seed % 3 == 1:  # as a GPU does
        monkeypatch.setattr(cpu, "vector_width", lambda *_: 1)
    rng = np.random.default_rng(seed)
    assert_matches_c(random_model(rng, boxes=seed >= 8), rng)


@pytest.mark.parametrize(
    "body",
    [
        '<joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/><geom size=".05"/>',
        '<joint axis="0 1 0"/><geom type="capsule" size=".05" fromto="0 0 0 .3 0 -.05"/>',
    ],
    ids=["a puck above the floor", "a capsule with one end on its pivot"],
)
def test_contacts_that_can_never_close(body):
    xml = f"""<mujoco><option tolerance="1e-14"/><worldbody>
        <geom type="plane" size="0 0 1"/>
        <body pos="0 0 .1">{body}<site/></body></worldbody></mujoco>"""
    assert_matches_c(mujoco.MjModel.from_xml_string(xml), np.random.default_rng(0))


def random_robot(rng, integrator):
    """Servos, tendons and sensors on a tree of hinges, slides and balls that meets the floor."""

    def numbers(count, spread=1.0):
        return " ".join(map(str, rng.normal(0, spread, count)))

    limbs = ""
    for name in ("c", "b", "a"):
        kind = "ball" if name == "b" else rng.choice(["hinge", "slide"])
        limb = f"""<body pos="{numbers(3, 0.1)}" quat="{numbers(4)}" gravcomp="{rng.integers(2)}">
            <joint name="{name}" type="{kind}" axis="{numbers(3)}" range="0 .2" damping=".1"
                stiffness="{rng.uniform(0, 2)}" armature=".01" actuatorfrcrange="-3 3"/>
            <geom size=".06" pos="{numbers(3, 0.05)}"/><site name="{name}" quat="{numbers(4)}"/>"""
        limbs = f"{limb}{limbs}</body>" if rng.integers(2) else f"{limb}</body>{limbs}"
    dynamics = rng.choice(["integrator", "filter", "filterexact"])
    return mujoco.MjModel.from_xml_string(f"""<mujoco><compiler angle="radian"/>
        <option integrator="{integrator}" timestep=".004" tolerance="1e-14">
            <flag eulerdamp="{rng.choice(["enable", "disable"])}"/></option>
        <default><geom conaffinity="0"/></default>
        <worldbody><geom type="plane" size="0 0 1" conaffinity="1"/>
            <body pos="0 0 .1"><freejoint/><geom size=".1" pos=".01 0 0"/>{limbs}</body>
        </worldbody>
        <tendon>
            <fixed name="pair" range="-.1 .1">
                <joint joint="a" coef="1"/><joint joint="c" coef="{numbers(1)}"/></fixed>
            <spatial range="0 .15" damping="1"><site site="a"/><site site="c"/></spatial></tendon>
        <equality><joint joint1="a" joint2="c" polycoef="{numbers(5, 0.2)}" solimp=".2 .5 .1"/>
        </equality>
        <actuator>
            <position joint="a" kp="4" kv=".5" forcerange="-4 2"/>
            <general joint="c" dyntype="{dynamics}" dynprm=".02" actrange="-.1 .1" gainprm="9"/>
            <motor joint="b" gear="{numbers(3)}"/><position tendon="pair" kp="2"/></actuator>
        <sensor><gyro site="b"/><accelerometer site="c"/><velocimeter site="a"/></sensor>
        </mujoco>""")


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "integrator"), [(0, "Euler"), (1, "RK4"), (2, "implicitfast")])
def test_random_robots_match_c_with_their_hardware_shifted(seed, integrator):
    rng = np.random.default_rng(seed)
    model = random_robot(rng, integrator)
    reads = (*(name for name in READINGS if name != "cfrc_ext"), "sensordata")
    assert "spatial tendons in cfrc_ext" in FastEngine.lacks(model, ("cfrc_ext",))[0]
    assert_matches_c(model, rng, HARDWARE, reads)


@pytest.mark.slow
def test_ties_between_bodies_follow_shifted_geometry():
    shifted = ("body_pos", "jnt_pos", "body_mass")
    assert_matches_c(machine("RK4"), np.random.default_rng(0), shifted, ("xpos", "sensordata"))


@pytest.mark.slow
def test_touch_sensors_of_every_shape_match_c():
    shapes = ("sphere", "capsule", "ellipsoid", "cylinder", "box")
    sites = "".join(f'<site name="{shape}" type="{shape}"/>' for shape in shapes)
    sensors = "".join(f'<touch site="{name}"/>' for name in (*shapes, "ground", "skin"))
    model = mujoco.MjModel.from_xml_string(f"""<mujoco><option tolerance="1e-14"/>
        <default><site size=".05 .07 .03" pos=".07 0 0" euler="20 70 0"/></default>
        <worldbody><geom type="plane" size="0 0 1"/>
            <site name="ground" type="box" size=".1 .1 .01" pos="0 0 .3" euler="0 0 0"/>
            <body pos="0 0 .03"><freejoint/>{sites}
                <geom type="capsule" size=".06" fromto="-.1 0 0 .1 0 0"/></body>
            <body pos=".1 0 .15"><freejoint/><geom size=".15"/>
                <site name="skin" size=".12" pos="0 0 -.1"/></body></worldbody>
        <sensor>{sensors}</sensor></mujoco>""")
    expected = assert_matches_c(model, np.random.default_rng(0), reads=("sensordata",))
    assert np.any(expected["sensordata"], axis=0).all()
    assert not np.all(expected["sensordata"], axis=0).any()


def assert_matches_c(nominal, rng, shifted=("body_mass",), reads=(*READINGS, "sensordata")):
    assert not FastEngine.lacks(nominal, reads)
    model = copy.copy(nominal)
    for field in shifted:
        getattr(model, field)[:] *= rng.uniform(0.5, 2, getattr(model, field).shape)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    qpos = model.qpos0 + rng.normal(0, 0.1, (LANES, model.nq))
    qvel = rng.normal(0, 2, (LANES, model.nv))
    ctrl = rng.normal(size=(LANES, model.nu))
    pushes = rng.normal(0, 5, (LANES, model.nbody, 6)) * (np.arange(6) < 3)
    pushes[:, 0] = 0
    expected = {name: [] for name in ("qpos", "qvel", *reads)}
    for lane in range(LANES):
        data = mujoco.MjData(nominal)  # which places the mocap bodies
        data.qpos = qpos[lane]
        data.qvel = qvel[lane]
        data.ctrl = ctrl[lane]
        data.xfrc_applied = pushes[lane]
        mujoco.mj_step(model, data, SUBSTEPS)
        mujoco.mj_rnePostConstraint(model, data)
        for name, rows in expected.items():
            rows.append(take_reading(model, data, name).copy())
    with jax.enable_x64():
        params = {field: np.stack([getattr(model, field)] * LANES) for field in shifted}
        params["xfrc_applied"] = pushes
        engine = FastEngine(
            nominal,
            {name: values[0] != 0 for name, values in params.items()},
            np.dtype(float),
            reads,
        )

        def step(params, qpos, qvel, ctrl):
            return engine.step(
                engine.set_const(params), engine.start(qpos, qvel), ctrl, jnp.full(LANES, SUBSTEPS)
            )[0]

        end = jax.jit(step)(params, qpos, qvel, ctrl)
    for name, values in (end.readings | {"qpos": end.qpos, "qvel": end.qvel}).items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-6, atol=1e-6, err_msg=name)
    return expected
