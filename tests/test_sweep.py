"""Every parameter from 1e-4 to 1e4 times nominal: `fast` matches C or says that it may not."""

import copy
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import rbench_jax
from rbench_jax.files import bundled
from rbench_jax.physics.fast.engine import FastEngine
from rbench_jax.shifts import consistent, parameters
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import is_hosted, task_of

pytestmark = pytest.mark.slow

# These have the robots of `humanoid` and `pusher`.
REPEATS = {"humanoidstandup", "pusher_stock"}
ONLY_ON_C = {"door_expert", "fetchreach"}
COMPILED = {name for name in bundled.names(bundled.TASKS) if not is_hosted(load_card(name))}
TASKS = sorted(COMPILED - REPEATS - ONLY_ON_C)
SWEPT = {
    name: parameter for name, parameter in parameters.PARAMETERS.items() if name != parameters.START
}
STEPS = 30
ICE = "a fifth of the friction"


class Sample(NamedTuple):
    edit: int
    qpos: np.ndarray
    qvel: np.ndarray
    ctrl: np.ndarray
    next_qvel: np.ndarray  # NaN where C gave up


def selections(model, name, rng):
    """All of a parameter's entries, and one of its rows."""
    try:
        whole = parameters.selected(model, name, "z" if name == "gravity" else "all")
    except rbench_jax.InputError:  # this model has no such part
        return
    if name == "body_com":  # C cannot move that of a body that it compiled as simple
        whole[model.body_simple > 0] = False
    yield whole
    rows = np.flatnonzero(whole.reshape(len(whole), -1).any(axis=1))
    if len(rows) > 1:
        one = np.zeros_like(whole)
        row = rng.choice(rows[1:])
        one[row] = whole[row]
        yield one


def edits(model, rng):
    """(label, fields), starting with the nominal model. A value of zero is set to the factor."""
    names = consistent.fields_for({parameter.field for parameter in SWEPT.values()})
    nominal = {name: parameters.nominal(model, name) for name in names}
    yield "nominal", consistent.real_fields(model, nominal)
    slippery = {"contact_friction": nominal["contact_friction"] * 0.2}
    yield ICE, consistent.real_fields(model, nominal | slippery)
    for name, parameter in SWEPT.items():
        for selected in selections(model, name, rng):
            for factor in [1e-4, 1e4, *10 ** (np.arange(-4, 4, 0.5) + rng.uniform(0, 0.5, 16))]:
                values = nominal[parameter.field].copy()
                may_be_set = parameter.sign != "positive" and parameter.field != "body_pos"
                values[selected] = (
                    factor
                    if may_be_set and not values[selected].any()
                    else values[selected] * factor
                )
                label = f"{name}{np.unique(np.nonzero(selected)[0]).tolist()} x {factor:.3g}"
                yield label, consistent.real_fields(model, nominal | {parameter.field: values})


def samples_from_c(task, number, fields, rng):
    model = copy.copy(task.model)
    # Under some of these edits C stops short of the answer: Humanoid's PGS runs out of iterations,
    # and the tolerance, which scales with the mean inertia, is met at once beside one vast link.
    model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    model.opt.tolerance = 1e-14
    for name, values in fields.items():
        operator.attrgetter(name)(model)[:] = values
    data = mujoco.MjData(model)
    mujoco.mj_setConst(model, data)
    mujoco.mj_resetData(model, data)
    data.qpos, data.qvel = np.split(task.start(number % 8)[: model.nq + model.nv], [model.nq])
    for step in range(STEPS):
        if step % 5 == 0:
            data.ctrl = rng.uniform(task.action_low, task.action_high)
        before = (data.qpos.copy(), data.qvel.copy(), data.ctrl.copy())
        try:
            mujoco.mj_step(model, data, task.frame_skip)
        except mujoco.FatalError:
            data.warning.number[0] = 1
        if data.warning.number.any():
            yield Sample(number, *before, data.qvel * np.nan)
            return
        yield Sample(number, *before, data.qvel.copy())


@pytest.mark.parametrize(
    ("name", "precision"),
    [*((name, "float32") for name in TASKS), ("halfcheetah", "float64"), ("hopper", "float64")],
)
def test_fast_matches_c_wherever_it_has_no_doubt(name, precision):
    task = task_of(load_card(name))
    rng = np.random.default_rng(0)
    labels, fields = zip(*edits(task.model, rng), strict=True)
    rows = [
        sample
        for number, edit in enumerate(fields)
        for sample in samples_from_c(task, number, edit, rng)
    ]
    samples = Sample(*map(np.array, zip(*rows, strict=True)))
    params = {field: np.array([edit[field] for edit in fields]) for field in fields[0]}
    with jax.enable_x64(precision == "float64"):
        pattern = {field: (np.abs(values) > 1e-12).any(axis=0) for field, values in params.items()}
        engine = FastEngine(task.model, pattern, np.dtype(precision))

        def step(params, qpos, qvel, ctrl):
            params = engine.set_const(params)
            after, doubt = engine.step(
                params, engine.start(qpos, qvel), ctrl, jnp.full(len(ctrl), task.frame_skip)
            )
            return after.qvel, (doubt == 0) & ~engine.is_ill_conditioned(params, len(ctrl))

        inputs = ({field: values[samples.edit] for field, values in params.items()}, *samples[1:4])
        qvel, trusted = map(
            np.asarray, rbench_jax.jit(step)(*jax.tree.map(lambda x: x.astype(precision), inputs))
        )

    assert trusted[samples.edit == 0].all()
    on_ice = samples.edit == labels.index(ICE)
    assert trusted[on_ice].all()
    assert trusted.mean() > 0.8
    only_c_diverged = trusted & np.isnan(samples.next_qvel).any(axis=1)
    assert [labels[number] for number in samples.edit[only_c_diverged]] == []
    speed = np.abs(samples.next_qvel).max(axis=1)
    error = np.abs(qvel - samples.next_qvel).max(axis=1) / (speed + 0.1)
    # A contact that closes one substep apart spoils a step now and then, so each edit is judged by
    # its 9th decile.
    deciles = {
        label: np.quantile(errors, 0.9)
        for number, label in enumerate(labels)
        if len(errors := error[trusted & (samples.edit == number)]) == STEPS
    }
    assert {label: decile for label, decile in deciles.items() if not decile < 5e-3} == {}
