"""The fast engine's stages against C, field by field. They run on plain floats, uncompiled."""

import copy
import re
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest

from rbench_jax.physics.fast.algebra import Factored
from rbench_jax.physics.fast.constants import derive_constants
from rbench_jax.physics.fast.dynamics import make_dynamics
from rbench_jax.physics.fast.engine import FastEngine
from rbench_jax.physics.fast.integrate import INTEGRATORS
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.readings import READINGS, read
from rbench_jax.physics.fast.solver import Solution
from rbench_jax.physics.named_readings import take_reading

MACHINE = (Path(__file__).parent / "fixtures" / "machine.xml").read_text()
FLAGS = [
    *("constraint", "equality", "frictionloss", "limit", "spring", "damper", "spring damper"),
    *("gravity", "clampctrl", "actuation", "sensor", "eulerdamp", "refsafe", "warmstart island"),
]
SMOOTH_READINGS = [name for name in READINGS if name not in ("cfrc_ext", "qfrc_constraint")]


def machine(integrator="Euler", flags=""):
    model = mujoco.MjModel.from_xml_string(MACHINE.replace("Euler", integrator))
    for flag in flags.split():
        model.opt.disableflags |= int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}"))
    return model


def random_data(model, rng):
    data = mujoco.MjData(model)
    data.qpos += rng.normal(0, rng.choice([0.02, 0.3, 2]), model.nq)
    data.qvel = rng.normal(0, 2, model.nv)
    data.act = rng.normal(0, 0.3, model.na)
    data.ctrl = rng.normal(size=model.nu)
    return data


def state_of(data):
    return np.concatenate([data.qpos, data.qvel, data.act])


def assert_close(ours, theirs, name):
    ours = np.asarray(ours, float).ravel()
    np.testing.assert_allclose(ours, np.ravel(theirs), rtol=1e-7, atol=1e-7, err_msg=name)


def row_force(row, qacc):
    force = row.weight * (row.target - row.direction @ qacc)
    if row.dry_friction is not None:
        return np.clip(force, -row.dry_friction, row.dry_friction)
    return force if row.two_sided else max(force, 0)


def assert_stages_match(model, data):
    """C's qacc is given. If our forces at that qacc are C's too, it solves our problem."""
    assert FastEngine.lacks(model, ("sensordata",)) == []
    symbolic = SymbolicModel(model, {}, np.dtype(float))
    state = state_of(data).astype(object)
    mujoco.mj_forward(model, data)
    dynamics = make_dynamics(symbolic, state, data.ctrl.astype(object))
    problem = dynamics.problem
    qacc = data.qacc.astype(object)
    solution = Solution(*(qacc for _ in Solution._fields))
    for name in SMOOTH_READINGS:
        assert_close(read(name, dynamics, solution), take_reading(model, data, name), name)
    for name in (f"sensor:{model.sensor(number).name}" for number in range(model.nsensor)):
        assert_close(read(name, dynamics, solution), take_reading(model, data, name), name)
    forces = dynamics.pose.joint_forces(problem.wrenches) + problem.joint_forces
    assert_close(forces, data.qfrc_smooth, "qfrc_smooth")
    inertia = Factored(dynamics.pose.joint_inertia(problem.inertias))
    assert_close(inertia.solve(forces), data.qacc_smooth, "qacc_smooth")
    pushes = [row.direction * row_force(row, qacc) for row in problem.constraints.joint_rows]
    assert_close(sum(pushes, np.zeros(model.nv)), data.qfrc_constraint, "qfrc_constraint")
    advance = INTEGRATORS[model.opt.integrator].advance
    end, _ = advance(dynamics, qacc, model.opt.timestep, 0.0, state, state[:0])
    mujoco.mj_step(model, data)
    assert_close(end, state_of(data), "the next state")


@pytest.mark.parametrize("integrator", ["Euler", "implicitfast"])
@pytest.mark.parametrize("seed", range(8))
def test_each_stage_matches_c(integrator, seed):
    model = machine(integrator)
    assert_stages_match(model, random_data(model, np.random.default_rng(seed)))


@pytest.mark.parametrize("integrator", ["Euler", "implicitfast"])
@pytest.mark.parametrize("flags", FLAGS)
def test_disable_flags_act_as_in_c(flags, integrator):
    model = machine(integrator, flags)
    if integrator == "Euler":
        model.opt.density = 100
    assert_stages_match(model, random_data(model, np.random.default_rng(FLAGS.index(flags))))


def test_derived_constants_follow_edits_as_in_c():
    model = machine()
    rng = np.random.default_rng(0)
    for field in ("body_mass", "body_inertia", "body_pos", "body_ipos", "jnt_pos", "dof_armature"):
        getattr(model, field)[:] *= rng.uniform(0.8, 1.2, getattr(model, field).shape)
    symbolic = SymbolicModel(copy.copy(model), {}, np.dtype(float))
    derive_constants(symbolic)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    weights = ("dof_invweight0", "body_invweight0", "tendon_invweight0")
    for field in (*weights, "tendon_length0", "eq_data"):
        assert_close(symbolic[field], getattr(model, field), field)


@pytest.mark.parametrize(
    ("old", "new", "feature"),
    [
        ("<flag ", '<flag override="enable" ', 'the flag override="enable"'),
        ("<option ", '<option solver="CG" ', 'set solver="Newton"'),
        ("<option ", '<option iterations="1" ', "for the converged solve, remove iterations"),
        ("<option ", '<option solver="PGS" iterations="20" ', "PGS solver that runs out"),
        ("<option ", '<option actuatorgroupdisable="1" ', "option disableactuator"),
        ('"Euler"', '"implicitfast" viscosity="1"', "fluid forces under implicitfast"),
        ('<fixed name="pair"', '<fixed armature="1" name="pair"', "tendon_armature"),
        ('<fixed name="pair"', '<fixed actuatorfrcrange="-1 1" name="pair"', "tendon_actfrc"),
        ('springlength=".2 .4"', 'springlength="0 .4"', "damping on cables"),
        (
            '<site site="palm"/>',
            '<site site="palm"/><geom geom="knob"/><site site="hook"/>',
            "wrap",
        ),
        ("</actuator>", '<position joint="shoulder"/></actuator>', "servos on ball joints"),
        ("</actuator>", '<motor site="palm" refsite="hook"/></actuator>', "refsite"),
        ("</actuator>", '<muscle joint="elbow" lengthrange="0 1"/></actuator>', "actuator_dyntype"),
        ("</sensor>", '<rangefinder site="palm"/></sensor>', "rangefinder sensors"),
        ("</sensor>", '<framepos objtype="camera" objname="eye"/></sensor>', "sensors on cameras"),
    ],
)
def test_variants_that_are_not_implemented_are_refused_by_name(old, new, feature):
    model = mujoco.MjModel.from_xml_string(MACHINE.replace(old, new))
    assert re.search(feature, ", ".join(FastEngine.lacks(model, ("sensordata",))))


@pytest.mark.parametrize("name", ["Humanoid-v5", "HumanoidStandup-v5"])
def test_the_humanoids_pgs_is_the_exact_solve_even_on_the_floor(name):
    model = gymnasium.make(name).unwrapped.model
    assert FastEngine.lacks(model, ("cinert", "cvel", "qfrc_actuator", "subtree_com")) == []
    exact = copy.copy(model)
    exact.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    data = mujoco.MjData(model)
    rng = np.random.default_rng(0)
    errors = []
    while len(errors) < 100:
        data.ctrl = rng.uniform(-0.4, 0.4, model.nu)
        solved = copy.copy(data)
        mujoco.mj_step(model, data, 5)
        mujoco.mj_step(exact, solved, 5)
        if data.qpos[2] < 0.3:
            errors.append(np.abs(data.qvel - solved.qvel).max())
    assert np.quantile(errors, 0.9) < 3e-5


def test_what_is_neither_read_nor_touched_refuses_nothing():
    mesh = '<asset><mesh name="shell" vertex="0 0 0  1 0 0  0 1 0  0 0 1"/></asset><worldbody>'
    xml = MACHINE.replace("<worldbody>", f'{mesh}<geom type="mesh" mesh="shell"/>')
    xml = xml.replace("</sensor>", '<rangefinder name="range" site="palm"/></sensor>')
    model = mujoco.MjModel.from_xml_string(xml)
    assert FastEngine.lacks(model, ("sensor:gyro",)) == []
    assert FastEngine.lacks(model, ("sensor:range",)) == ["rangefinder sensors"]
