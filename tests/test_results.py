"""Checkpoint rules, the result file, and the command that writes it."""

import errno
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import command, make_run

import rbench_jax
from rbench_jax import InputError, Result
from rbench_jax.config.run_directory import Run
from rbench_jax.evaluation.record import summarise
from rbench_jax.results import store
from rbench_jax.tasks.card import load_card

QUICK = {"grid": "nominal", "episodes": 2}


def test_statistics_follow_the_protocol():
    entry = summarise(np.arange(11.0) * 720, np.full(11, 10), load_card("hopper").score)
    assert entry["score"] == pytest.approx(111.2, abs=0.05)
    assert (entry["return_mean"], entry["return_min"], entry["cvar"], entry["n_episodes"]) == (
        3600,
        0,
        360,
        11,
    )
    assert entry["return_std"] == pytest.approx(720 * 10**0.5)
    assert "score" not in summarise(np.ones(30), np.ones(30), None)


def test_checkpoint_rules(npz):
    run = Run.open(make_run("run", npz(), steps=(9, 100, 20, "best_step_500")))
    Path("run/ckpt/vecnorm.pkl").touch()
    Path("run/ckpt/step_200.orbax-checkpoint-tmp").mkdir()
    picked = {
        rule: [path.stem for path in run.checkpoints(rule)] for rule in ("last", "last:2", "best")
    }
    assert picked == {
        "last": ["step_100"],
        "last:2": ["step_20", "step_100"],
        "best": ["best_step_500"],
    }
    with pytest.raises(InputError, match="needs 4"):
        run.checkpoints("last:4")


@pytest.mark.slow
def test_last_k_pools_the_same_seeds_in_training_order(npz):
    run = make_run("run", npz(), steps=(9, 100), algorithm={"checkpoint": "last:2"})
    pooled = rbench_jax.evaluate(run, **QUICK)
    singles = [
        rbench_jax.evaluate(run, ckpt=run / f"ckpt/step_{step}.npz", **QUICK) for step in (9, 100)
    ]
    assert (
        pooled["nominal"]["returns"]
        == singles[0]["nominal"]["returns"] + singles[1]["nominal"]["returns"]
    )
    assert (
        pooled.data["checkpoint_rule"],
        pooled.data["diagnostic"],
        len(pooled.data["checkpoint"]),
    ) == (
        "last:2",
        False,
        2,
    )
    assert (singles[0].data["checkpoint_rule"], singles[0].data["diagnostic"]) == ("file", True)
    assert rbench_jax.evaluate(run, horizon=5, **QUICK).data["diagnostic"]
    assert not (run / "eval").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed"),
        ({"episodes": 3}, "episodes"),
        ({"horizon": 9}, "horizon"),
        ({"engine": "mujoco"}, "engine"),
        ({"checkpoint": "best"}, "policy, checkpoint rule"),
        ({"task": {"env_id": "Hopper-v5"}}, "task"),
        ({"grid": {"name": "nominal", "grid": [{"name": "other"}]}}, "grid"),
    ],
)
def test_a_result_is_replaced_only_by_its_like(change, named, npz):
    run = make_run("run", npz(), steps=(1, "best"))
    for _ in range(2):
        saved = rbench_jax.evaluate(run, out="out", **QUICK).path.read_bytes()
    with pytest.raises(InputError, match=f"differs in {named}.*--overwrite"):
        rbench_jax.evaluate(run, out="out", **QUICK | change)
    assert Path("out/nominal.json").read_bytes() == saved
    assert (
        rbench_jax.evaluate(run, out="out", overwrite=True, **QUICK | change).path.read_bytes()
        != saved
    )


@pytest.mark.parametrize(
    "content",
    ['{"run": "x", "conditions": {}}', "notes", '{"format_version": 99, "conditions": {}}'],
)
def test_another_tools_file_is_kept(content, npz, compiles):
    Path("part3_hopper.json").write_text(content)
    with pytest.raises(InputError, match="did not write"):
        rbench_jax.evaluate(npz(), task="hopper", grid="part3", out=".")
    assert not compiles
    assert Path("part3_hopper.json").read_text() == content


def test_a_path_that_json_cannot_hold_is_refused_before_the_rollout(npz, compiles):
    policy = Path(os.fsdecode(b"caf\xe9.npz"))
    policy.write_bytes(npz().read_bytes())
    with pytest.raises(InputError, match="not UTF-8 text"):
        rbench_jax.evaluate(policy, task="hopper", out="out")
    assert not compiles


def test_a_grids_name_cannot_leave_the_folder(npz):
    result = rbench_jax.evaluate(
        npz(),
        task="hopper",
        grid={"name": "../up", "episodes": 1, "grid": [{"name": "n"}]},
        out="out",
    )
    assert result.path.parent == Path("out")


@pytest.mark.slow
def test_the_main_job_and_a_damaged_or_unusable_cache(tmp_path):
    def score(cache):
        done = command(
            "eval",
            "--grid",
            "part1",
            "--episodes",
            2,
            env=os.environ | {"RBENCH_JAX_CACHE": str(cache)},
        )
        assert done.returncode == 0, done.stderr
        assert "Warning" not in done.stderr
        return done, json.loads(Path("hopper_ppo_seed0_eval/part1_mujoco.json").read_text())

    done, data = score(tmp_path / "cache")
    assert "bundled run hopper_ppo" in done.stderr
    assert all(text in done.stdout for text in ("morphology_0.6", "Q4", "All"))
    assert {
        "run",
        "checkpoint_rule",
        "checkpoint",
        "seed",
        "episodes",
        "format_version",
        "task",
        "horizon",
    } < data.keys()
    assert data["timing"]["env_steps"] == sum(
        2 * entry["episode_length_mean"] for entry in data["conditions"].values()
    )
    assert data["provenance"]["mujoco"].startswith("4.")
    (program,) = (tmp_path / "cache").rglob("*.program")
    program.write_bytes(program.read_bytes()[:999])
    for _ in ("mends it", "loads it"):
        assert score(tmp_path / "cache")[1]["conditions"] == data["conditions"]
        assert program.stat().st_size > 999
    Path("file").touch()
    assert score(tmp_path / "file")[1]["conditions"] == data["conditions"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--grid", "prat1"], "Did you mean 'part1'?"),
        (["--grid", "absent.yaml"], "absent.yaml: No such file"),
        (["--task", "hoper"], "Did you mean 'hopper'?"),
        (["--run", "absent"], "absent: no such folder"),
        (["--policy", __file__], "Pass --task"),
        (["--policy", __file__, "--task", "hopper"], "none of the formats that can be read"),
        (["--episodes", "0"], "'episodes' should be greater"),
        (["--checkpoint", "first"], "unknown checkpoint rule"),
        (["--device", "tpu"], "no device 'tpu'"),
        (["--out", __file__], "Choose another --out"),
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, message):
    done = command("eval", *arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.slow
def test_importing_changes_no_jax_setting():
    script = (
        "import jax; before = dict(jax.config.values); import rbench_jax.api\n"
        "assert before.items() <= jax.config.values.items()"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_an_infinite_bound_is_saved_and_read_back(npz):
    open_ended = {"healthy_z_range": [1.0, float("inf")]}
    grid = {"episodes": 1, "grid": [{"name": "c", "env_kwargs": open_ended}]}
    first = rbench_jax.evaluate(
        npz(), task={"env_id": "Hopper-v5", "env_kwargs": open_ended}, grid=grid, out="out"
    )
    stored = json.loads(first.path.read_text(), parse_constant=pytest.fail)
    assert (
        rbench_jax.evaluate(
            npz(), task=stored["task"], grid=stored["provenance"]["grid"], episodes=1
        ).scores
        == first.scores
    )


@pytest.mark.slow
def test_traces_go_when_their_episodes_are_replaced(npz):
    settings = {"task": "hopper", "out": "out", **QUICK}
    rbench_jax.evaluate(npz(), save_step_metrics=True, engine="mujoco", **settings)
    rbench_jax.evaluate(npz(), engine="mujoco", **settings)
    assert len(list(Path("out").rglob("*.csv"))) == 2
    rbench_jax.evaluate(npz(), overwrite=True, **settings)
    assert not list(Path("out").rglob("*.csv"))


@pytest.mark.slow
def test_traces_are_not_lost_unasked(npz):
    settings = {"task": "hopper", "out": "out", "engine": "mujoco", **QUICK}
    result = rbench_jax.evaluate(npz(), save_step_metrics=True, **settings)
    result["nominal"]["returns"][0] += 1  # as another machine might have rounded
    result.path.write_text(json.dumps(result.data))
    with pytest.raises(InputError, match=r"would be lost.*The new result is in"):
        rbench_jax.evaluate(npz(), **settings)
    result.path.unlink()
    with pytest.raises(InputError, match="a result that is gone"):
        rbench_jax.evaluate(npz(), **settings)
    assert len(list(Path("out").rglob("*.csv"))) == 2


def test_run_is_the_configs_name(npz):
    result = rbench_jax.evaluate(
        make_run("runs/x/seed0", npz(), name="iql_hopper"), name="IQL", **QUICK
    )
    assert (result.data["run"], result.data["method"], result.source) == (
        "iql_hopper",
        "IQL",
        "runs/x/seed0",
    )


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.*") if path.name != ".lock"}


@pytest.mark.parametrize("failing", range(4))
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_failed_save_never_mixes_two_results(call, failing, npz, monkeypatch):
    settings = {"task": "hopper", "out": "out", "overwrite": True, **QUICK}
    rbench_jax.evaluate(npz(), **settings)
    before, calls, real = contents("out"), itertools.count(), getattr(os, call)

    def until_the_disk_is_full(*arguments):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, call, until_the_disk_is_full)
    with pytest.raises(InputError, match="No space"):
        rbench_jax.evaluate(npz(), seed=1, **settings)
    if call == "fsync":
        assert contents("out") == before
    else:
        assert not Path("out/nominal/eval_results.json").exists()
        if Path("out/nominal/eval_episodes.json").exists():
            assert [record["seed"] for record in Result.load("out/nominal.json").episodes()] == [
                1,
                2,
            ]


def test_a_result_refuses_the_metrics_of_another(npz):
    first = rbench_jax.evaluate(npz(), task="hopper", out="out", **QUICK)
    rbench_jax.evaluate(npz(), task="hopper", out="out", seed=1, overwrite=True, **QUICK)
    for read in (first.metrics, lambda: first.metrics("nominal"), lambda: list(first.episodes())):
        with pytest.raises(InputError, match="does not hold the episodes"):
            read()


@pytest.mark.parametrize(
    ("layout", "encoding"),
    [({}, "utf-8"), ({"indent": 8, "sort_keys": True}, "utf-8-sig"), ({"indent": "\t"}, "utf-16")],
)
def test_reformatted_files_read_the_same(layout, encoding, npz):
    grid = {"episodes": 2, "grid": [{"name": "nominal"}, {"name": "été"}, {"name": "again"}]}
    make_run("run", npz())
    (first,) = rbench_jax.evaluate_runs("run", grids=[grid]).results

    def whole(result):
        return (
            list(result.conditions.items()),
            result.metrics(),
            result.metrics("été"),
            list(result.episodes()),
        )

    expected = whole(first)
    for path in sorted(Path("run/eval").rglob("*.json")):
        path.write_text(
            json.dumps(json.loads(path.read_bytes()), ensure_ascii=False, **layout), encoding
        )
    reformatted = contents("run/eval")
    (again,) = rbench_jax.evaluate_runs("run", grids=[grid]).results
    assert whole(again) == expected
    assert contents("run/eval") == reformatted
    store.link_video(again, 1, 0, Path("a.mp4"))
    assert [record["video_path"] for record in again.episodes()] == [
        None,
        None,
        "a.mp4",
        None,
        None,
        None,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "actions"), [("hopper", 3), ("reacher", 2)])
def test_a_policy_that_is_near_random_is_called_so(task, actions):
    with pytest.warns(rbench_jax.ProtocolWarning, match="near random"):
        result = rbench_jax.evaluate(
            lambda _: np.full(actions, 0.5), task=task, engine="mujoco", **QUICK
        )
    assert "near random" in result.data["warnings"][-1]


def test_a_trained_policy_or_a_short_episode_is_not_called_random(npz):
    for horizon in (None, 9):
        assert not rbench_jax.evaluate(npz(), task="hopper", horizon=horizon, **QUICK).data[
            "warnings"
        ]


@pytest.mark.slow
def test_wandb_takes_labels_of_mixed_type(npz):
    pytest.importorskip("wandb")
    labels = [{"severity": 0.5, "quartile": 1}, {"severity": "high", "quartile": "Q2"}, {}]
    grid = [{"name": f"c{number}", "axis": "a", **label} for number, label in enumerate(labels)]
    Path("g.yaml").write_text(json.dumps({"episodes": 1, "grid": grid}))
    offline = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    offline |= {
        f"WANDB_{name}_DIR": str(Path("client").resolve()) for name in ("CACHE", "CONFIG", "DATA")
    }
    done = command(
        "eval",
        "--run",
        make_run("run", npz(), steps=(9000,)),
        "--grid",
        "g.yaml",
        "--wandb",
        env=offline,
    )
    assert done.returncode == 0, done.stderr
    assert "near random" in done.stderr
    (logged,) = Path("wandb").rglob("scores*.table.json")
    table = json.loads(logged.read_text())
    assert [row[table["columns"].index("severity")] for row in table["data"]] == [
        "0.5",
        "high",
        None,
    ]


def test_what_contradicts_a_run_or_a_file_is_refused(npz):
    with pytest.raises(InputError, match="was trained on HalfCheetah-v5"):
        rbench_jax.evaluate(
            make_run("run", npz("halfcheetah"), task="halfcheetah"), task="walker2d"
        )
    with pytest.raises(InputError, match="squash is none"):
        rbench_jax.evaluate(npz(), task="hopper", squash="tanh")


@pytest.mark.slow
def test_a_damaged_entry_of_jaxs_own_cache_is_replaced(tmp_path):
    script = (
        "import jax, rbench_jax; from rbench_jax.rollout.compile_cache import mending_damage\n"
        "rbench_jax.enable_compile_cache('cache')\n"
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0)\n"
        "with mending_damage(): jax.jit(jax.numpy.cos).lower(1.0).compile()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    (entry,) = (tmp_path / "cache").rglob("*cos*-cache")
    entry.write_bytes(b"damaged")
    assert not subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True
    ).stderr
    assert not entry.exists()
