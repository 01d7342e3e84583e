"""Which geoms touch, and the rows that they make, against C MuJoCo."""

import copy

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from symbolic_programs import kernels_of

from rbench_jax.physics.fast import constraint
from rbench_jax.physics.fast.algebra import constant
from rbench_jax.physics.fast.cones import CONES
from rbench_jax.physics.fast.contact_pool import LEAST_SLOTS
from rbench_jax.physics.fast.engine import FastEngine
from rbench_jax.physics.fast.kinematics import kinematics
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.symbolic import cpu, llvm_ir

FLAGS = mujoco.mjtDisableBit
LANES = 24
SUBSTEPS = 2
READS = ("cfrc_ext", "qfrc_constraint")


def random_solref(rng):
    if rng.random() < 0.3:
        return -rng.uniform([500, 10], [3000, 80])
    return rng.uniform([0.002, 0.6], [0.05, 1.4])


def random_solimp(rng):
    width = rng.choice([0, 0.001, 0.05, 0.2, 0.2])
    midpoint = rng.choice([0, 1, *rng.uniform(size=4)])
    power = rng.choice([0.5, 1, 2, 3, 6, rng.uniform(1, 4)])
    return [*rng.uniform(0.5, 0.97, 2), width, midpoint, power]


def random_contact(rng, frictions):
    return {
        "condim": rng.choice(list(CONES)),
        "friction": rng.uniform(0.3, 1.2, frictions) * [1, 1, 0.1, 0.05, 0.05][-frictions:],
        "solref": random_solref(rng),
        "solimp": random_solimp(rng),
        "margin": rng.choice([0, 0.01]),
        "gap": rng.choice([0, 0.02]),
    }


def random_model(rng, bodies=4):
    """Spheres and capsules in a heap, with every kind of contact parameter."""
    spec = mujoco.MjSpec()
    spec.option.tolerance = 1e-14

    def add_geom(body, **shape):
        contact = random_contact(rng, 3)
        contact["friction"][0] *= 10
        body.add_geom(name=f"g{len(spec.geoms)}", priority=rng.random() < 0.3, **shape, **contact)

    add_geom(spec.worldbody, type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], pos=[0, 0, -0.1])
    add_geom(spec.worldbody, size=[0.05, 0, 0], pos=[0.1, 0.1, 0])
    for number in range(bodies):
        parent = spec.bodies[rng.integers(len(spec.bodies))]
        body = parent.add_body(name=f"b{number}", pos=rng.normal(0, 0.1, 3))
        shape = rng.choice([int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE)])
        size = [rng.uniform(0.04, 0.07), rng.uniform(0.05, 0.1), 0]
        add_geom(body, type=shape, size=size, pos=rng.normal(0, 0.03, 3), quat=rng.normal(size=4))
        if number == 0:
            body.add_freejoint()
        else:
            body.add_joint(
                axis=rng.normal(size=3),
                armature=0.01,
                limited=True,
                range=[-3, 3],
                solref_limit=random_solref(rng),
                solimp_limit=random_solimp(rng),
            )
    for _ in range(2):
        one, other = rng.choice(np.arange(1, bodies + 2), 2, replace=False)
        for geoms in ((one, other), (one, 0)):
            names = {"geomname1": f"g{geoms[0]}", "geomname2": f"g{geoms[1]}"}
            spec.add_pair(**names, **random_contact(rng, 5))
    one, other = rng.choice([body.name for body in spec.bodies], 2, replace=False)
    spec.add_exclude(bodyname1=one, bodyname2=other)
    model = spec.compile()
    model.opt.solmix = rng.integers(2)
    model.opt.impratio = rng.choice([1, 3])
    for flag in (FLAGS.mjDSBL_FILTERPARENT, FLAGS.mjDSBL_REFSAFE):
        model.opt.disableflags |= int(flag) * rng.integers(2)
    return model


def sums(directions, weights, targets):
    """JᵀDJ and JᵀD aref, which do not depend on the order of the rows."""
    return directions.T @ (weights[:, None] * np.column_stack([directions, targets]))


def sums_in_c(model, qpos, qvel):
    data = mujoco.MjData(model)
    data.qpos = qpos
    data.qvel = qvel
    mujoco.mj_forward(model, data)
    return sums(data.efc_J.reshape(-1, model.nv), data.efc_D, data.efc_aref)


def sums_on_floats(model, qpos, qvel):
    pose = kinematics(SymbolicModel(model, {}, np.dtype(float)), constant(qpos))
    constraints = constraint.make_constraints(pose, constant(qpos), constant(qvel))
    rows = [(row.direction, row.weight, row.target) for row in constraints.joint_rows]
    for pair in constraints.pairs:
        for row in pair.rows:
            direction = row.direction
            if row.point:
                direction = direction @ pose.jacobian(pair.body, np.array(row.point))
            elif pair.body is not None:
                is_moved = np.isin(range(model.nv), pose.model.chains[pair.body])
                direction = pose.cdof @ direction * is_moved
            rows.append((direction, row.weight, row.target))
    return sums(*(np.array(column, float) for column in zip(*rows, strict=True)))


def random_state(model, rng):
    qpos = model.qpos0 + rng.normal(0, 0.05, model.nq)
    mujoco.mj_normalizeQuat(model, qpos)
    return qpos, rng.normal(size=model.nv)


@pytest.mark.parametrize("seed", range(40))
def test_rows_match_c(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    state = random_state(model, rng)
    expected = sums_in_c(model, *state)
    np.testing.assert_allclose(sums_on_floats(model, *state), expected, rtol=1e-7, atol=1e-7)


def ball(geom="", more="", option=""):
    return mujoco.MjModel.from_xml_string(f"""<mujoco>{option}<worldbody>
        <geom name="floor" type="plane" size="0 0 1"/>
        <body pos="0 0 .09"><joint type="slide" range="-1 1"/><geom name="ball" size=".1" {geom}/>
        <geom name="twin" size=".05"/></body></worldbody>{more}</mujoco>""")


LISTED = '<contact><pair geom1="floor" geom2="ball"/></contact>'


@pytest.mark.parametrize(
    "model",
    [
        ball(more=LISTED, option='<option><flag contact="disable"/></option>'),
        ball('priority="1" solref="-100 1"'),
        ball('priority="1" solref="0 0"'),
        ball('priority="1" solimp="0 1 .02"'),
        ball('priority="1" friction="0 0 0"'),
    ],
    ids=["no contacts", "mixed signs", "no spring", "extreme impedances", "no friction"],
)
def test_rows_match_c_at_the_ends_of_their_parameters(model):
    assert FastEngine.lacks(model) == []
    state = np.zeros(1), np.ones(1)
    np.testing.assert_allclose(sums_on_floats(model, *state), sums_in_c(model, *state), rtol=1e-7)


@pytest.mark.parametrize(
    ("model", "feature"),
    [
        (ball('adhesion="1"'), "geom_adhesion"),
        (ball(more=LISTED.replace("/>", ' adhesion="1"/>')), "pair_adhesion"),
        (ball(more=LISTED.replace("floor", "twin")), "welded together"),
        (ball('solref="0 -1"', option='<option solmix="series"/>'), "in series"),
    ],
)
def test_what_the_rows_do_not_follow_is_refused(model, feature):
    assert feature in ", ".join(FastEngine.lacks(model))


def stepped_in_c(model, qpos, qvel):
    data = mujoco.MjData(model)
    data.qpos = qpos
    data.qvel = qvel
    mujoco.mj_step(model, data, SUBSTEPS)
    mujoco.mj_rnePostConstraint(model, data)
    return np.hstack([getattr(data, name).ravel() for name in ("qvel", *READS)])


def stepper(model, pattern):
    """From shifted fields and states to what `stepped_in_c` gives, and the doubts."""
    engine = FastEngine(model, pattern, np.dtype(float), READS)

    def step(params, qpos, qvel):
        lanes = len(qpos)
        start = engine.start(qpos, qvel)
        end, doubt = engine.step(
            params, start, jnp.zeros((lanes, 0)), jnp.full(lanes, SUBSTEPS), SUBSTEPS
        )
        readings = (end.readings[name].reshape(lanes, -1) for name in READS)
        return jnp.hstack([end.qvel, *readings]), doubt

    return step


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "width"), [(1, 8), (2, 1), (3, 4)])
def test_steps_match_c_while_each_lane_has_its_own_friction(seed, width, monkeypatch):
    monkeypatch.setattr(cpu, "vector_width", lambda *_: width)
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    states = [random_state(model, rng) for _ in range(LANES)]
    params = {
        name: getattr(model, name) * rng.uniform(0.5, 2, (LANES, *getattr(model, name).shape))
        for name in ("geom_friction", "pair_friction")
    }
    expected = []
    for lane, state in enumerate(states):
        shifted = copy.copy(model)
        for name, values in params.items():
            getattr(shifted, name)[:] = values[lane]
        expected.append(stepped_in_c(shifted, *state))
    with jax.enable_x64():
        step = stepper(model, {name: values[0] != 0 for name, values in params.items()})
        found, doubt = map(
            np.asarray, jax.jit(step)(params, *map(np.array, zip(*states, strict=True)))
        )
    trusted = doubt == 0
    assert trusted.mean() > 0.8
    np.testing.assert_allclose(found[trusted], np.array(expected)[trusted], rtol=1e-5, atol=1e-5)


def comb(teeth):
    """A ball that slides into a row of others, and touches one more for each millimetre."""
    others = "".join(
        f'<geom size=".1" pos="{0.2 + 0.001 * (tooth + 0.5)} 0 0"/>' for tooth in range(teeth)
    )
    return mujoco.MjModel.from_xml_string(f"""<mujoco><option tolerance="1e-14"/>
        <default><geom condim="1"/></default><worldbody>{others}
        <body><joint type="slide" axis="1 0 0"/><geom size=".1"/></body></worldbody></mujoco>""")


def test_more_contacts_than_slots_are_a_doubt():
    model = comb(LEAST_SLOTS + 3)
    touching = np.arange(LEAST_SLOTS + 4)
    qpos = 0.001 * touching[:, None]
    with jax.enable_x64():
        found, doubt = map(np.asarray, jax.jit(stepper(model, {}))({}, qpos, 0 * qpos))
    fits = touching <= LEAST_SLOTS
    np.testing.assert_array_equal(doubt == 0, fits)
    expected = [stepped_in_c(model, position, 0) for position in qpos[fits]]
    np.testing.assert_allclose(found[fits], expected, rtol=1e-7, atol=1e-9)


def test_the_kernel_hardly_grows_with_the_number_of_pairs():
    def size(teeth):
        engine = FastEngine(comb(teeth), {}, np.dtype(np.float32))
        lane = jnp.zeros((1, 1))
        state = engine.start(lane, lane)
        (kernel,) = kernels_of(lambda: engine.step({}, state, lane[:, :0], lane[0]))
        return llvm_ir.one_lane(kernel.routine).size

    # A pair's own numbers are stored for the loop, and it has no other instructions.
    assert (size(120) - size(20)) / 100 < 10


@pytest.mark.slow
def test_derivatives_pass_through_the_slots():
    rng = np.random.default_rng(4)
    model = random_model(rng, bodies=2)
    states = [random_state(model, rng) for _ in range(LANES)]
    flat = np.array(list(map(np.concatenate, states)))
    direction = rng.normal(size=flat.shape)
    with jax.enable_x64():
        step = stepper(model, {})

        def outcome(flat):
            return step({}, *jnp.split(flat, [model.nq], axis=1))[0].sum(axis=1)

        forward = jax.jit(lambda at: jax.jvp(outcome, (at,), (direction,)))
        above, _ = forward(flat + 1e-7 * direction)
        below, _ = forward(flat - 1e-7 * direction)
        central = np.asarray((above - below) / 2e-7)
        gradient = np.asarray(jax.jit(jax.grad(lambda at: outcome(at).sum()))(flat))
        for derivative in (forward(flat)[1], (gradient * direction).sum(axis=1)):
            np.testing.assert_allclose(derivative, central, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("impedance", [0.95, 0.9999])
def test_float32_is_trusted_with_an_equality_only_where_it_matches_c(impedance):
    model = mujoco.MjModel.from_xml_string(f"""<mujoco>
        <default><geom type="capsule" size=".03" fromto="0 0 0 .3 0 0" contype="0"/></default>
        <worldbody><body><joint type="ball"/><geom/>
        <body pos=".3 0 0" euler="0 40 30"><joint axis="0 1 0"/><joint/><geom/>
        <body name="end" pos=".3 0 0" euler="20 -60 10"><joint type="ball"/><geom/>
        </body></body></body></worldbody>
        <equality><weld body1="end" solimp="{impedance} {impedance} .001"/></equality></mujoco>""")
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 50)
    dtype = np.dtype(np.float32)
    engine = FastEngine(model, {}, dtype)
    start = engine.start(data.qpos[None].astype(dtype), data.qvel[None].astype(dtype))
    end, _ = engine.step({}, start, jnp.zeros((1, 0)), jnp.full(1, 5))
    mujoco.mj_step(model, data, 5)
    matches = np.allclose(end.qvel[0], data.qvel, rtol=0, atol=1e-3 * np.abs(data.qvel).max())
    assert matches == (impedance == 0.95)
    assert FastEngine.is_too_weak_for(model, dtype) != matches
