"""Each collider against `mj_collision`. On floats they fold, so most of this compiles nothing."""

import copy
import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from rbench_jax.physics.doubt import Doubt
from rbench_jax.physics.fast import colliders
from rbench_jax.physics.fast.colliders import COLLIDERS
from rbench_jax.physics.fast.collision_primitive import Geom
from rbench_jax.physics.fast.engine import FastEngine
from rbench_jax.symbolic import Graph, as_function, vector

BOUNDED = ("cylinder", "cylinder")
MATCHED = [types for types in COLLIDERS if types != BOUNDED]
# C iterates for this pair, and in these scenes is told to go on until it has converged.
TOLERANCES = {("capsule", "cylinder"): 1e-4}
#: The 24 rotations of a cube, each twice.
QUARTER_TURNS = [
    np.array(parts) / np.linalg.norm(parts)
    for parts in itertools.product((0.0, 1.0, -1.0), repeat=4)
    if np.count_nonzero(parts) in (1, 2, 4)
]


def scene(first, second):
    """Two geoms, given by their attributes, of which the second is free."""
    model = mujoco.MjModel.from_xml_string(f"""<mujoco>
        <option ccd_tolerance="1e-12" ccd_iterations="1000"><flag midphase="disable"/></option>
        <worldbody>
          <body mocap="true"><geom {first}/></body><body><freejoint/><geom {second}/></body>
        </worldbody></mujoco>""")
    return model, mujoco.MjData(model)


def collide_in_c(model, data):
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)


def poses(types, count, tilts=None):
    """From just apart to 10 cm deep. With `tilts`, the geoms are that far from being aligned."""
    rng = np.random.default_rng(0)
    model, data = scene(*(f'type="{name}" size="1 1 1"' for name in types))
    for _ in range(count):
        model.geom_size[:] = rng.uniform(0.03, 0.2, (2, 3))
        model.geom_margin[:] = rng.choice([0, 0.005])
        turns = rng.normal(size=(2, 4))
        if tilts:
            turns = rng.choice(QUARTER_TURNS, 2) + turns * rng.choice(tilts)
        data.mocap_quat[0], data.qpos[3:] = turns / np.linalg.norm(turns, axis=1, keepdims=True)
        data.mocap_pos[0] = rng.normal(0, 0.1, 3)
        away = rng.normal(size=3)
        data.qpos[:3] = data.mocap_pos[0] + 0.8 * away / np.linalg.norm(away)
        mujoco.mj_kinematics(model, data)
        ends = np.zeros(6)
        distance = mujoco.mj_geomDistance(model, data, 0, 1, 5, ends)
        wanted = 0.01 - 10 ** rng.uniform(-2.5, -1)
        data.qpos[:3] += (ends[3:] - ends[:3]) * (wanted / distance - 1)
        collide_in_c(model, data)
        yield model, data


def numbers_of(model, data):
    """Each geom's position, rotation and size, then the margin."""
    geoms = np.hstack([data.geom_xpos, data.geom_xmat, model.geom_size])
    return np.append(geoms, model.geom_margin.sum())


def candidates(types, numbers):
    """A row for each: ambiguous, distance, position, normal and tangents."""
    geoms = (Geom(x[:3], x[3:12].reshape(3, 3), x[12:]) for x in numbers[:-1].reshape(2, -1))
    return np.stack([
        vector([one.ambiguous, one.distance, *one.position, *one.normal, *np.ravel(one.tangents)])
        for one in COLLIDERS[types](*geoms, numbers[-1])
    ])  # fmt: skip


def on_floats(types, numbers):
    return candidates(types, numbers.astype(object)).astype(float)


def touching(rows, margin):
    """The candidates that are contacts, or None if they are left to C."""
    closed = rows[rows[:, 1] < margin]
    return None if len(closed) and rows[:, 0].any() else closed


def contacts_of(model, data):
    types = (mujoco.mjtGeom(kind).name.removeprefix("mjGEOM_").lower() for kind in model.geom_type)
    return touching(on_floats(tuple(types), numbers_of(model, data)), model.geom_margin.sum())


def assert_same_contacts(rows, data, tolerance=1e-9):
    assert len(rows) == data.ncon
    unmatched = list(rows)
    for contact in data.contact:
        nearest = np.argmin([abs(row[2:5] - contact.pos).max() for row in unmatched])
        row = unmatched.pop(nearest)
        assert abs(row[1:8] - np.r_[contact.dist, contact.pos, contact.frame[:3]]).max() < tolerance
        # A friction pyramid is the same after a quarter turn.
        cosines = abs(row[8:].reshape(2, 3) @ contact.frame[3:].reshape(2, 3).T)
        assert abs(np.sort(cosines) - [0, 1]).max() < 2 * tolerance


@pytest.mark.parametrize("tilts", [None, (0, 1e-5, 1e-3, 1e-2, 1e-1)], ids=["any", "aligned"])
@pytest.mark.parametrize("types", MATCHED, ids="-".join)
def test_contacts_are_those_of_c(types, tilts):
    count = 300
    compared = 0
    for model, data in poses(types, count, tilts):
        rows = contacts_of(model, data)
        if rows is not None:
            assert_same_contacts(rows, data, TOLERANCES.get(types, 1e-9))
            compared += data.ncon > 0
    assert compared > count * (0.4 if tilts else 0.6)


def test_a_capsule_deep_in_a_cylinder_is_near_where_c_stops_by_default():
    rng = np.random.default_rng(1)
    default = mujoco.MjOption()
    errors = []
    for model, data in poses(("capsule", "cylinder"), 500):
        data.qpos[:3] = data.mocap_pos[0] + rng.normal(0, 0.07, 3)
        collide_in_c(model, data)
        rows = contacts_of(model, data)
        if rows is not None and data.ncon:
            assert_same_contacts(rows, data, 1e-4)
            hasty = copy.copy(model)
            hasty.opt.ccd_tolerance = default.ccd_tolerance
            hasty.opt.ccd_iterations = default.ccd_iterations
            collide_in_c(hasty, data)
            errors.append(abs(rows[0, 5:8] - data.contact[0].frame[:3]).max())
    assert len(errors) > 300
    assert np.percentile(errors, 90) < 0.002
    assert max(errors) < 0.1


FLOOR = 'type="plane" size="1 1 1"'
RAMP = f'{FLOOR} euler="20 30 0"'
TABLE = 'type="box" size=".3 .2 .1"'
POST = 'type="cylinder" size=".1 .2"'
ROD = 'type="capsule" size=".05 .1"'


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        (FLOOR, f'{TABLE} pos="0 0 .099"', 4),
        (FLOOR, f'{TABLE} pos="0 0 -1" euler="10 20 30"', 4),
        (FLOOR, f'{POST} pos="0 0 .199" euler="0 0 40"', 3),
        (FLOOR, f'{POST} pos="0 0 .099" euler="90 0 0"', 2),
        (RAMP, f'{POST} pos="0 0 .2" euler="20 30 0"', 3),
        (RAMP, f'{ROD} pos="0 0 .15" euler="20 30 0"', 1),
        (f'{FLOOR} zaxis="1 0 0"', f'{ROD} pos=".14 0 0" zaxis="1 0 0"', 1),
        (ROD, f'{ROD} pos=".09 0 0"', 2),
        (ROD, f'{ROD} pos=".09 0 .05" euler="180 0 0"', 2),
        (ROD, f'{ROD} pos="0 0 .29"', 2),
        (f'{ROD} pos="0 0 .149" euler="90 20 0"', TABLE, 2),
        (f'{ROD} pos="0 0 .249"', TABLE, 1),
        (f'{ROD} pos=".149 0 0" euler="90 0 0"', POST, 1),
        (f'{ROD} pos=".02 0 .349"', POST, 1),
        (f'{ROD} pos=".02 0 0" euler="90 0 0"', POST, 1),
        (TABLE, 'type="box" size=".1 .1 .1" pos="0 0 .199"', 4),
        (TABLE, f'{TABLE} pos=".1 .1 .199"', 4),
        (TABLE, f'{TABLE} pos="0 0 .199" euler="0 0 30"', 8),
    ],
)
def test_geoms_at_rest_get_the_contacts_of_c(first, second, count):
    model, data = scene(first, second)
    collide_in_c(model, data)
    assert data.ncon == count
    assert_same_contacts(contacts_of(model, data), data, 1e-4 if POST in second else 1e-9)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (FLOOR, 'type="box" size=".1 .1 .1" pos="0 0 -.01" euler="45 0 0"'),
        (FLOOR, f'{POST} pos="0 0 -.06" euler="90 0 0"'),
        ('size=".05"', POST),
        (ROD, f'{ROD} euler="90 0 0"'),
        (f'{ROD} pos="0 0 .249" euler="88 0 0"', POST),
        (f'{ROD} pos=".149 0 0"', POST),
        (f'{ROD} euler="90 0 0"', POST),
        (f'{ROD} pos=".11 0 0" euler="0 90 0"', POST),
        (f'{ROD} pos=".3 0 .149" euler="0 90 0"', TABLE),
        (f'{ROD} pos="0 0 .1" euler="10 20 0"', TABLE),
        (TABLE, f'{TABLE} pos="0 0 .199"'),
        (TABLE, f'{TABLE} pos=".59 .39 .05"'),
    ],
)
def test_contacts_that_rounding_or_iteration_decides_are_left_to_c(first, second):
    model, data = scene(first, second)
    collide_in_c(model, data)
    assert data.ncon
    assert contacts_of(model, data) is None


@pytest.mark.parametrize("tilts", [None, (0, 1e-3)], ids=["any", "aligned"])
def test_cylinders_that_may_touch_are_left_to_c(tilts):
    for model, data in poses(BOUNDED, 300, tilts):
        assert contacts_of(model, data) is None or not data.ncon


@pytest.mark.parametrize("place", [".201 0 0", "0 0 .401", ".15 .15 .1"])
def test_cylinders_that_are_just_apart_are_not(place):
    model, data = scene(POST, f'{POST} pos="{place}"')
    collide_in_c(model, data)
    assert len(contacts_of(model, data)) == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ccd_iterations", 5),
        ("ccd_tolerance", 1e-3),
        ("disableflags", int(mujoco.mjtDisableBit.mjDSBL_NATIVECCD)),
    ],
)
def test_another_convex_solver_is_refused_where_it_matters(name, value):
    options = mujoco.MjOption()
    assert not list(colliders.lacks(options, ("capsule", "cylinder")))
    setattr(options, name, value)
    assert list(colliders.lacks(options, ("capsule", "cylinder")))
    assert not list(colliders.lacks(options, ("box", "box")))


def compiled(types, dtype):
    graph = Graph(np.dtype(dtype))
    numbers = graph.inputs("numbers", np.ones(31, bool))
    function = as_function(graph, candidates(types, numbers))
    return lambda lanes: function({"numbers": lanes})[0]


@pytest.mark.slow
@pytest.mark.parametrize("types", MATCHED, ids="-".join)
def test_kernels_match_in_float32_and_have_finite_derivatives(types):
    lanes = np.array([numbers_of(*pose) for pose in poses(types, 64)])
    aligned = np.array([numbers_of(*pose) for pose in poses(types, 64, (0,))])
    concentric = aligned.copy()
    concentric[:, 15:18] = concentric[:, :3]
    everything = jnp.asarray(np.vstack([lanes, aligned, concentric]), jnp.float32)
    found, backward = jax.vjp(compiled(types, np.float32), everything)
    assert np.isfinite(found).all()
    assert np.isfinite(backward(jnp.ones_like(found))[0]).all()
    for numbers, rows in zip(lanes, np.asarray(found), strict=False):
        expected = touching(on_floats(types, numbers), numbers[-1])
        if expected is not None:
            np.testing.assert_allclose(touching(rows, numbers[-1]), expected, atol=1e-4)


@pytest.mark.slow
def test_searched_points_on_a_cylinder_have_the_derivatives_of_the_true_ones():
    types = ("capsule", "cylinder")
    lanes = np.array([numbers_of(*pose) for pose in poses(types, 64)])
    rng = np.random.default_rng(0)
    lanes[::2, 15:18] = lanes[::2, :3] + rng.normal(0, 0.07, (32, 3))  # deep
    change = rng.normal(size=lanes.shape)
    with jax.enable_x64():
        function = compiled(types, np.float64)
        rows, slopes = map(np.asarray, jax.jvp(function, [jnp.array(lanes)], [jnp.array(change)]))
        ahead, behind = (np.asarray(function(lanes + step * change)) for step in (1e-6, -1e-6))
    clear = (rows[:, 0, 0] == 0) & (rows[:, 0, 1] < 0)
    assert clear.sum() > 30
    np.testing.assert_allclose(slopes[clear], (ahead - behind)[clear] / 2e-6, rtol=0.01, atol=0.01)


@pytest.mark.slow
def test_shapes_that_fall_on_a_ramp_and_a_block_step_as_in_c():
    model = mujoco.MjModel.from_xml_string("""<mujoco><worldbody>
        <body euler="0 10 0"><geom type="plane" size="1 1 1" euler="5 0 0"/></body>
        <geom type="box" size=".1 .1 .1" euler="0 0 20" contype="2" conaffinity="0"/>
        <body pos="0 0 .4"><freejoint/>
          <geom type="box" size=".1 .08 .05" conaffinity="3"/>
          <geom type="cylinder" size=".05 .06" pos=".15 0 0"/>
          <geom type="capsule" size=".03 .1" pos="-.15 0 0" conaffinity="3"/>
        </body></worldbody></mujoco>""")
    data = mujoco.MjData(model)
    rng = np.random.default_rng(0)
    starts = []
    expected = []
    touched = set()
    for _ in range(8):
        mujoco.mj_resetData(model, data)
        data.qvel = rng.normal(0, [0.4, 0.4, 0, 5, 5, 5])
        for _ in range(400):
            starts.append(np.r_[data.qpos, data.qvel])
            mujoco.mj_step(model, data)
            expected.append(data.qvel.copy())
            touched |= {frozenset(contact.geom) for contact in data.contact}
    assert len(touched) == 5
    with jax.enable_x64():
        engine = FastEngine(model, {}, np.dtype(np.float64))
        state = engine.start(*jnp.split(jnp.array(np.array(starts)), [model.nq], axis=1))
        lanes = len(starts)
        ends, doubts = engine.step({}, state, jnp.zeros((lanes, 0)), jnp.ones(lanes, int))
    sure = np.asarray(doubts) == Doubt.NONE
    assert sure.mean() > 0.99
    np.testing.assert_allclose(np.asarray(ends.qvel)[sure], np.array(expected)[sure], atol=1e-6)
