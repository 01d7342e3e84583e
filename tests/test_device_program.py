"""Whole programs, compiled for an H100 and lowered for a TPU, on a machine that has neither."""

import re

import deviceless
import jax
import pytest
from common import random_npz

from rbench_jax.config.options import Options
from rbench_jax.evaluation.study import Study
from rbench_jax.rollout.device import program as on_device
from rbench_jax.rollout.device.launch import launches, size_for
from rbench_jax.rollout.packing import Shapes
from rbench_jax.rollout.program import program_for
from rbench_jax.rollout.request import Request

pytestmark = pytest.mark.slow


def segment_unit(policy, grid, checkpoints, devices):
    """The function that plays a segment of a study's last launch, and how many groups it has."""
    study = Study(Options(task="hopper"), [grid], saves=False)
    study.add(policy)
    (job,) = study.jobs
    (policy,) = job.policy_set.policies
    conditions = job.plan.scenarios
    requests = [
        Request(policy, conditions, range(len(conditions)), job.seeds, tracker_for=job.tracker)
        for _ in range(checkpoints)
    ]
    works = [work for work in job.runner.works(requests) if not work.costly_stages]
    program = program_for(works[0].layout, 256)
    size = size_for(works, program, len(devices), 60 << 30)
    (launch,) = launches(works, size)
    shapes = Shapes.of(launch.inputs()).tree()
    return on_device.units(program, shapes, tuple(devices))[-1], size.groups


def compiled_for_h100(policy, grid, checkpoints, cards):
    unit, groups = segment_unit(policy, grid, checkpoints, deviceless.h100(cards))
    lowered = jax.jit(unit.function, donate_argnums=unit.donated).lower(*unit.arguments)
    text = lowered.compile(deviceless.COMPILER_OPTIONS).as_text()
    collectives = re.findall(r" (all-gather|all-reduce|all-to-all|collective-permute)", text)
    return deviceless.loop_costs(text)[0], groups, collectives


@deviceless.needs_plugin
@pytest.mark.parametrize(
    ("checkpoints", "cards", "groups"), [(1, 1, 2), (100, 1, 256), (100, 4, 256)]
)
def test_a_control_step_of_part1_is_few_launches_and_no_round_trip(
    checkpoints, cards, groups, wide
):
    cost, *rest = deviceless.in_subprocess(compiled_for_h100, wide, "part1", checkpoints, cards)
    launches, round_trips, kernels = cost
    assert launches <= 25
    assert round_trips == 0
    assert kernels >= 1
    assert rest == [groups, []]


@deviceless.needs_plugin
@pytest.mark.parametrize(("grid", "round_trips"), [("part2", 1), ("part3", 0)])
def test_the_other_parts_compile(grid, round_trips, wide):
    """Only the attack asks the host, since its number of steps is data."""
    cost, *_ = deviceless.in_subprocess(compiled_for_h100, wide, grid, 3, 1)
    assert cost[1] == round_trips


def test_part2_lowers_for_a_tpu_with_products_in_full_precision(wide):
    unit, _ = segment_unit(wide, "part2", 2, jax.devices("cpu"))
    text = jax.export.export(jax.jit(unit.function), platforms=["tpu"])(
        *unit.arguments
    ).mlir_module()
    assert not re.search("custom_call @(?!Sharding|SPMD|xla.sdy)", text)
    products = re.findall(r"stablehlo.dot_general.*", text)
    assert products
    assert [product for product in products if "HIGHEST" not in product] == []


@pytest.fixture
def wide():
    """A policy of two layers of 256."""
    return str(random_npz("wide.npz", 11, 256, 256, 3))
