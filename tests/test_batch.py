"""Many runs at once: one compile, resuming, failures and several processes."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import command, make_run

import rbench_jax
from rbench_jax.files.atomic import claimed

GRIDS = ["--grid", "nominal", "part1", "--episodes", "12"]


@pytest.fixture
def runs(npz):
    return [
        make_run(f"runs/method{number // 2}/seed{number % 2}", npz(), steps=(number + 1,))
        for number in range(6)
    ]


def start(*arguments):
    line = [sys.executable, "-m", "rbench_jax.eval", "--run", "runs", *GRIDS, *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def stored(folder):
    paths = [
        path for name in ("nominal", "part1_mujoco") for path in Path(folder).rglob(f"{name}.json")
    ]
    return {
        str(path.relative_to(folder)): json.loads(path.read_text())["conditions"] for path in paths
    }


@pytest.mark.slow
def test_runs_share_one_program_and_score_as_they_do_alone(runs, compiles):
    batch = rbench_jax.evaluate_runs("runs/*/seed*", grids=["part3"], episodes=2)
    assert (len(batch.results), batch.failures, len(compiles)) == (6, [], 2)
    assert batch.results[3].path == runs[3] / "eval/part3_hopper.json"
    assert (
        batch.results[3].conditions
        == rbench_jax.evaluate(runs[3], grid="part3", episodes=2).conditions
    )


@pytest.mark.slow
@pytest.mark.parametrize("interruption", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_batch_carries_on(interruption, runs):
    assert command("eval", "--run", "runs", *GRIDS, "--out", "calm").stdout.endswith(
        "12 scored, 0 up to date, 0 failed\n"
    )
    process = start("--out", "disturbed")
    assert process.stdout.readline().startswith("wrote")
    process.send_signal(interruption)
    assert "Traceback" not in process.communicate()[1]
    finished = len(stored("disturbed"))
    assert 0 < finished < 12
    assert (
        f"{12 - finished} scored, {finished} up to date"
        in start("--out", "disturbed").communicate()[0]
    )
    assert stored("disturbed") == stored("calm")
    assert not list(Path("disturbed").rglob("*.partial"))


@pytest.mark.slow
def test_what_a_killed_batch_left_is_cleared_but_not_what_a_live_one_holds(runs):
    def resume():
        return rbench_jax.evaluate_runs(runs[0], grids=["nominal"], episodes=1)

    out = resume().results[0].path.parent
    with claimed(out):
        (out / ".steps.abc.partial").mkdir()
        for folder in (out, out / "nominal"):
            (folder / f".{'0' * 32}.partial").touch()
        resume()
        assert sorted(path.name[:7] for path in out.rglob("*.partial")) == [".claim.", ".steps."]
    (out / ".steps.dead.partial").mkdir()
    (out / ".claim.dead.partial").touch()
    (out / ".mine.partial").touch()
    resume()
    assert [path.name for path in out.rglob("*.partial")] == [".mine.partial"]


@pytest.mark.slow
@pytest.mark.parametrize("library", ["version", "mujoco", "jax"])
def test_a_new_release_replaces_nothing_unasked(library, runs):
    settings = {"grids": ["nominal"], "episodes": 1}
    (old,) = rbench_jax.evaluate_runs(runs[0], **settings).results
    old.provenance[library] = "0.0.1"
    old.path.write_text(text := json.dumps(old.data))
    (failure,) = rbench_jax.evaluate_runs(runs[0], **settings).failures
    assert "version (0.0.1, now" in str(failure)
    assert old.path.read_text() == text
    assert not rbench_jax.evaluate_runs(runs[0], overwrite=True, **settings).failures


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        "import slow",
        "try: press()\n    except KeyboardInterrupt: raise RuntimeError",
        "type('Garbage', (), {'__del__': lambda _: press()})()",
    ],
    ids=["in an import", "turned into another error", "in a destructor"],
)
def test_ctrl_c_is_one_line_wherever_it_lands(body):
    Path("slow.py").write_text(
        "import os, __main__\ntry: __main__.press()\nexcept BaseException: os.abort()"
    )
    script = (
        "import signal\nfrom rbench_jax.cli import command\n"
        "def press(): signal.raise_signal(signal.SIGINT)\n"
        f"def main():\n    {body}\n    print('went on')\n"
        "command.run(main)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (
        130,
        "",
        "interrupted; what had finished is saved\n",
    )


@pytest.mark.slow
def test_a_bad_run_stops_no_other(runs):
    (runs[2] / "ckpt/step_3.npz").write_bytes(b"PK")
    (runs[4] / "config.yaml").unlink()
    done = command("eval", "--run", "runs/method*/*", "--grid", "nominal")
    assert done.returncode == 2
    assert "4 scored, 0 up to date, 2 failed" in done.stdout
    assert [
        str(run) in line
        for run, line in zip(runs[2::2], done.stderr.splitlines()[-2:], strict=True)
    ] == [
        True,
        True,
    ]


@pytest.mark.slow
def test_two_processes_writing_one_folder_lose_nothing(runs):
    processes = [start("--out", "out"), start("--out", "out")]
    assert [process.communicate() and process.returncode for process in processes] == [0, 0]
    assert len(stored("out")) == 12
    assert not list(Path("out").rglob("*.partial"))


@pytest.mark.slow
def test_a_cluster_shares_the_runs(runs):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = [start("--cluster", address, 2, rank) for rank in (0, 1)]
    for process in processes:
        printed, complaints = process.communicate(timeout=200)
        assert process.returncode == 0, complaints
        assert "6 scored, 0 up to date" in printed
    assert len(stored("runs")) == 12


def test_a_seed_without_checkpoints_is_named_and_the_layout_is_stable(runs):
    rbench_jax.evaluate_runs("runs/method0", grids=["nominal"], episodes=1, out="out")
    (runs[3] / "ckpt").rename(runs[3] / "checkpoints")
    batch = rbench_jax.evaluate_runs("runs", grids=["nominal"], episodes=1, out="out")
    assert [str(runs[3]) in str(failure) for failure in batch.failures] == [True]
    assert sorted(stored("out"))[0] == "method0/seed0/nominal.json"
    assert len(stored("out")) == 5
