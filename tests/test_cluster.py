"""One run across several processes, and each process's share of a node's GPUs."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import command, grid_of, make_run, scale, shift

import rbench_jax
from rbench_jax.cli.cluster import slurm_gpus


@pytest.mark.parametrize(
    ("slurm", "gpus"),
    [
        ({"STEP_TASKS_PER_NODE": "1(x2)"}, [0, 1, 2, 3]),
        ({"STEP_TASKS_PER_NODE": "4,2(x3)", "NODEID": "2", "LOCALID": "1"}, [1, 3]),
        ({"STEP_TASKS_PER_NODE": "4", "LOCALID": "3"}, [3]),
        ({"STEP_TASKS_PER_NODE": "8", "LOCALID": "5"}, [1]),
        ({"STEP_TASKS_PER_NODE": "2", "LOCALID": "1", "GPUS_PER_TASK": "4"}, [0, 1, 2, 3]),
        ({"STEP_TASKS_PER_NODE": "2", "LOCALID": "1", "GPUS_ON_NODE": "8"}, [0, 1, 2, 3]),
    ],
)
def test_a_process_under_slurm_takes_all_its_gpus(slurm, gpus):
    environment = {f"SLURM_{name}": value for name, value in ({"LOCALID": "0"} | slurm).items()}
    assert slurm_gpus(environment) is None
    assert slurm_gpus(environment | {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}) == gpus


def in_cluster(*flags_by_rank):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    start = [sys.executable, "-m", "rbench_jax.eval", "--cluster", address, str(len(flags_by_rank))]
    processes = [
        subprocess.Popen([*start, str(rank), *flags], stderr=subprocess.PIPE, text=True)
        for rank, flags in enumerate(flags_by_rank)
    ]
    return [(process.communicate(timeout=200)[1], process.returncode) for process in processes]


@pytest.mark.slow
def test_one_run_spans_two_processes_and_gives_the_same_episodes(npz):
    conditions = {
        "noisy": [shift("observation/relative", frac=0.3)],
        "ice": [scale("geom_friction", 1e-3, index="all")],
    }
    Path("grid.yaml").write_text(json.dumps(grid_of(conditions, 5)))
    flags = ["--run", str(make_run("run", npz())), "--grid", "grid.yaml", "--horizon", "150"]
    flags += ["--save_step_metrics", "--out"]
    assert command("eval", *flags, "alone").returncode == 0
    for complaints, status in in_cluster([*flags, "together"], [*flags, "together"]):
        assert status == 0, complaints
    alone, together = (rbench_jax.Result.load(f"{out}/grid.json") for out in ("alone", "together"))
    assert together.conditions == alone.conditions
    assert list(together.episodes()) == list(alone.episodes())
    traces = [
        {path.name: path.read_text() for path in Path(out).rglob("*.csv")}
        for out in ("alone", "together")
    ]
    assert traces[0] == traces[1]
    assert len(traces[0]) == 10


@pytest.mark.slow
def test_processes_with_different_jobs_stop():
    for complaints, status in in_cluster(["--seed", "1"], ["--seed", "2"]):
        assert status == 2
        assert "see different runs" in complaints
