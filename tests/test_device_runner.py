"""The accelerators' runner on the CPU, against the threaded one."""

import json
import os
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import command, grid_of, make_run, returns, scale, shift

import rbench_jax
from rbench_jax.config.grid import load_grid
from rbench_jax.evaluation.plan import Plan
from rbench_jax.metrics.tracker import MetricsTracker
from rbench_jax.physics.fast.engine import FastEngine
from rbench_jax.policies.load import load_policy
from rbench_jax.rollout.device import launch
from rbench_jax.rollout.device.scheduler import DeviceScheduler
from rbench_jax.rollout.request import Request
from rbench_jax.rollout.runner import Runner
from rbench_jax.tasks.card import load_card

pytestmark = pytest.mark.slow

CONDITIONS = {
    "nominal": [],
    "weak": [scale("actuator_gear", 0.3, index="all")],
    "noisy": [shift("observation/gauss"), shift("dynamics/push", interval=20)],
    "late": [shift("latency/buffer", high=3)],
    "ice": [scale("geom_friction", 1e-3, index="all")],
}


def played(runner, policies, scenarios, seeds):
    """Returns, lengths, doubts and final statistics, by policy, condition and episode."""
    requests = [
        Request(
            policy,
            scenarios,
            range(len(scenarios)),
            seeds,
            tracker_for=lambda _: MetricsTracker(()),
        )
        for policy in policies
    ]
    table = np.full((len(policies), len(scenarios), len(seeds), 4), -1.0)
    completed = []
    for batch in runner.run(requests):
        rows = table[requests.index(batch.request)]
        assert (rows[batch.condition, batch.episode] == -1).all()
        columns = batch.returns, batch.lengths, batch.doubt, batch.summary.sums.latest[:, -1]
        rows[batch.condition, batch.episode] = np.stack(columns, axis=1)
        if batch.completes_request:
            completed.append(batch.request)
    assert completed == requests
    return table


def test_refilled_lanes_and_stacked_weights_over_several_launches(npz, monkeypatch, compiles):
    monkeypatch.setattr(launch, "_MOST_LANES_PER_DEVICE", 48)
    paths = sorted((make_run("run", npz(), steps=(1, 20, 40)) / "ckpt").iterdir())
    policies = list(map(load_policy, paths))
    conditions = {name: shifts for name, shifts in CONDITIONS.items() if name != "ice"}
    scenarios = Plan.bind(load_card("hopper"), load_grid(grid_of(conditions)), 100).scenarios
    threads = Runner.choose(FastEngine, precision="float64")
    device = replace(threads, scheduler=DeviceScheduler(tuple(jax.devices("cpu")), width=16))
    expected = played(threads, policies, scenarios, range(7, 32))
    assert expected[..., 1].min() < 64 < expected[..., 1].max()
    assert not np.allclose(expected[0], expected[1], rtol=1e-4)
    compiles.clear()
    got = played(device, policies, scenarios, range(7, 32))
    assert len(compiles) == 2
    # The policy runs in float32, and its products may round otherwise when they are stacked.
    assert np.isclose(got, expected, rtol=1e-4, atol=1e-3).all(axis=-1).mean() > 0.98


def test_a_study_on_three_host_devices_matches_the_threads(npz):
    for seed in range(3):
        make_run(f"runs/ppo/seed{seed}", npz(), steps=(10 * seed,))
    Path("grid.yaml").write_text(json.dumps(grid_of(CONDITIONS, 6)))
    flags = ["--run", "runs", "--grid", "grid.yaml", "--horizon", 70, "--save_step_metrics"]
    for out, devices in (("threads", "1"), ("devices", "3")):
        done = command(
            "eval", *flags, "--out", out, env=os.environ | {"JAX_NUM_CPU_DEVICES": devices}
        )
        assert done.returncode == 0, done.stderr
    for seed in range(3):
        expected, got = (
            rbench_jax.Result.load(f"{out}/ppo/seed{seed}/grid.json")
            for out in ("threads", "devices")
        )
        assert got["ice"] == expected["ice"]
        close = [
            np.isclose(values, returns(expected)[name], rtol=1e-3)
            for name, values in returns(got).items()
        ]
        assert np.mean(close) > 0.9
        for ours, theirs in zip(got.episodes(), expected.episodes(), strict=True):
            assert ours["drawn_shifts"] == theirs["drawn_shifts"]
            if ours["condition"] == "weak":
                assert ours["goal_success_trace"] == theirs["goal_success_trace"]
            name = f"env{ours['sim_env_idx']}_episode_{ours['episode_idx_for_sim_env']:04d}.csv"
            trace = Path(f"devices/ppo/seed{seed}/grid/step_metrics", name).read_text()
            assert len(trace.splitlines()) == 1 + ours["episode_len"]
