"""The CUDA back end without a card: it compiles for one, and its check is tried on stand-ins."""

import re
from functools import partial
from types import SimpleNamespace

import deviceless
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import scale
from jax import lax
from symbolic_programs import kernels_of, random_kernel, random_rows

import rbench_jax
from rbench_jax.physics.fast.engine import FastEngine
from rbench_jax.symbolic import backends, card_check, cuda, jax_backend, llvm_ir, store
from rbench_jax.symbolic.apart import run_apart
from rbench_jax.symbolic.cpu import CpuKernel
from rbench_jax.tasks.card import load_card
from rbench_jax.tasks.registry import task_of

LANES = 100


def control_step(name, dtype="float32"):
    """A function of qpos, with masses and dry friction shifted, and a value for it."""
    task = task_of(load_card(name))
    model = task.model
    fields = {"body_mass": model.body_mass, "dof_frictionloss": np.ones(model.nv)}
    pattern = {field: values != 0 for field, values in fields.items()}
    engine = FastEngine(model, pattern, np.dtype(dtype), task.reads)

    def step(qpos):
        params = {field: jnp.tile(values, (LANES, 1)) for field, values in fields.items()}
        start = engine.start(qpos, jnp.zeros((LANES, model.nv)))
        ctrl = jnp.zeros((LANES, model.nu))
        return engine.step(engine.set_const(params), start, ctrl, jnp.full(LANES, 4), 4)[0].qpos

    return step, np.tile(model.qpos0, (LANES, 1)).astype(dtype)


def routines(name, dtype="float32"):
    """All that a step and its gradient run."""
    step, qpos = control_step(name, dtype)
    kernels = [*kernels_of(step, qpos), *kernels_of(jax.grad(lambda x: step(x).sum()), qpos)]
    return [kernel.routine for kernel in dict.fromkeys(kernels)]


def costs_of_loops():
    step, qpos = control_step("hopper")
    programs = {
        "known": lambda x: lax.fori_loop(0, 10, lambda _, x: step(x), x),
        "unknown": partial(lax.while_loop, lambda x: x[0, 1] > 1, step),
        "branching": lambda x: lax.fori_loop(
            0, 10, lambda _, x: lax.cond(x[0, 1] > 1, step, jnp.sin, x), x
        ),
    }
    compiled = {name: deviceless.compile_for_h100(each, qpos) for name, each in programs.items()}
    return {name: deviceless.loop_costs(text)[0] for name, text in compiled.items()}


@pytest.mark.slow
@deviceless.needs_plugin
def test_a_step_is_a_few_launches_on_an_h100_and_needs_no_round_trip():
    found = deviceless.in_subprocess(costs_of_loops)
    costs = {name: deviceless.Cost(*cost) for name, cost in found.items()}
    assert costs["known"].kernels == 2
    # Six more fill the constant inputs, one counts, and one copies. None gathers or transposes.
    assert costs["known"].launches <= 10
    assert [cost.round_trips for cost in costs.values()] == [0, 1, 1]


def costs_of_a_gradient():
    rollout = rbench_jax.differentiable_rollout(
        task="hopper", shifts=[scale("gravity", 1.1)], steps=5, episodes=LANES
    )
    gradient = jax.grad(lambda inputs: rollout(inputs).sum())
    return deviceless.loop_costs(deviceless.compile_for_h100(gradient, rollout.inputs))


@pytest.mark.slow
@deviceless.needs_plugin
def test_a_gradient_compiles_for_an_h100_with_no_round_trip():
    costs = [deviceless.Cost(*cost) for cost in deviceless.in_subprocess(costs_of_a_gradient)]
    assert len(costs) >= 2
    assert not any(cost.round_trips for cost in costs)


@pytest.mark.slow
@deviceless.needs_plugin
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nvidias_assembler_takes_a_step_and_its_gradient(dtype):
    with jax.enable_x64(dtype == "float64"):
        for routine in routines("hopper", dtype):
            assert "registers" in deviceless.ptxas(cuda.CudaKernel(routine).ptx)


def test_ptx_rounds_each_operation_as_the_cpu_does():
    ptx = cuda.CudaKernel(random_kernel(1, np.float32).routine).ptx
    arithmetic = set(re.findall(r"\b(?:add|sub|mul|div|sqrt|rcp|fma|mad)\.\S*f32", ptx))
    assert {"add.rn.f32", "mul.rn.f32", "div.rn.f32", "sqrt.rn.f32"} <= arithmetic
    assert all(re.fullmatch(r"(?!fma|mad)\w+\.rn\.f32", name) for name in arithmetic)


def test_a_tpu_gets_plain_operations():
    traced = jax.jit(random_kernel(1, np.float32)).trace(random_rows(0, 8, np.float32))
    assert "custom_call" not in traced.lower(lowering_platforms=("tpu",)).as_text()


def fusing(routine, monkeypatch):
    """A sound card that rounds otherwise: it fuses, reorders, and divides by reciprocals."""
    with monkeypatch.context() as patch:
        loose = {op: f"{name} contract arcp" for op, name in llvm_ir._INSTRUCTIONS.items()}
        del loose[llvm_ir.Op.LESS]
        patch.setattr(llvm_ir, "_INSTRUCTIONS", llvm_ir._INSTRUCTIONS | loose)
        return CpuKernel(routine).on_host


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("hopper", "float32"),
        *(
            pytest.param(name, dtype, marks=pytest.mark.slow)
            for name, dtype in [
                ("hopper", "float64"),
                ("walker2d", "float32"),
                ("halfcheetah", "float32"),
                ("ant", "float32"),
                ("swimmer", "float32"),
                ("pointmaze_umaze", "float32"),
            ]
        ),
    ],
)
def test_other_rounding_raises_no_alarm(name, dtype, monkeypatch):
    with jax.enable_x64(dtype == "float64"):
        for routine in routines(name, dtype):
            reference = CpuKernel(routine).on_host
            assert card_check.stray_lanes(routine, reference, fusing(routine, monkeypatch)) <= 3


@pytest.fixture(scope="module")
def hopper():
    return kernels_of(*control_step("hopper"))[-1].routine


def never_branching(routine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(llvm_ir._Emitter, "_if_any", lambda _, flags, compute, otherwise: otherwise)
        return CpuKernel(routine).on_host


def spoiling(spoil):
    def make(routine, _):
        run = CpuKernel(routine).on_host
        return lambda *operands: [spoil(result) for result in run(*operands)]

    return make


FAULTS = {
    "no contacts": never_branching,
    "nothing written": spoiling(np.zeros_like),
    "NaN": spoiling(lambda result: result * np.nan),
    "lanes out of place": spoiling(lambda result: np.roll(result, 1, axis=0)),
    "the last block missing": spoiling(lambda result: np.vstack([result[:480], 0 * result[480:]])),
    "half precision": spoiling(lambda result: result.astype(jnp.bfloat16).astype(np.float32)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_card_is_stopped_with_a_remedy(fault, hopper, monkeypatch):
    candidate = FAULTS[fault](hopper, monkeypatch)
    with pytest.raises(rbench_jax.InputError, match=r"Card 9: .*--device cpu"):
        card_check.check_once(hopper, "", "Card 9", lambda: CpuKernel(hopper).on_host, candidate)


def test_samples_that_blow_up_vouch_for_nothing(hopper):
    blown_up = FAULTS["NaN"](hopper, None)
    with pytest.raises(ValueError, match="vouch for no kernel"):
        card_check.stray_lanes(hopper, blown_up, blown_up)


@pytest.fixture
def card(monkeypatch):
    """A stand-in that runs plain JAX on the CPU, adds its `error`, and counts its `runs`."""
    client = SimpleNamespace(platform_version="cuda 13")
    card = SimpleNamespace(device_kind="Card 9", client=client, error=0, runs=0)
    entries = {}

    def on_card(kernel, _card, *operands):
        card.runs += 1
        plain = jax.jit(partial(jax_backend.evaluate, kernel._routine))
        results = run_apart(lambda: plain(*operands))
        return [np.asarray(result) + card.error for result in results]

    monkeypatch.setattr(cuda, "local_cards", lambda: [card])
    monkeypatch.setattr(cuda, "is_available", lambda _: True)
    monkeypatch.setattr(cuda.CudaKernel, "on_card", on_card)
    monkeypatch.setattr(
        store, "_store", SimpleNamespace(read=entries.get, write=entries.setdefault)
    )
    return card


def lowered_for_cuda(seed=0):
    kernel = random_kernel(seed, np.float32, smooth=True)
    traced = jax.jit(kernel).trace(random_rows(0, 8, np.float32))
    return traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.slow
def test_each_kernel_is_checked_once_on_each_kind_of_card(card):
    assert "xla.gpu.ptx" in lowered_for_cuda()
    lowered_for_cuda()
    assert card.runs == 1
    lowered_for_cuda(seed=1)
    card.device_kind = "Card 10"
    lowered_for_cuda()
    assert card.runs == 3


@pytest.mark.slow
def test_a_mismatch_stops_every_compile_and_its_remedy_works(card, monkeypatch):
    card.error = 0.01
    for _ in range(2):
        with pytest.raises(rbench_jax.InputError, match="RBENCH_JAX_KERNELS=jax"):
            lowered_for_cuda()
    monkeypatch.setenv("RBENCH_JAX_KERNELS", "jax")
    assert "custom_call" not in lowered_for_cuda()
    monkeypatch.setenv("RBENCH_JAX_KERNELS", "jacks")
    with pytest.raises(rbench_jax.InputError, match="Choose from: jax, native"):
        backends.kernel_choice()


def test_a_device_without_the_ptx_entry_gets_plain_operations(monkeypatch):
    monkeypatch.setattr(cuda, "local_cards", lambda: jax.local_devices(backend="cpu"))
    with pytest.warns(UserWarning, match="cannot call native kernels on cuda"):
        assert "custom_call" not in lowered_for_cuda()
