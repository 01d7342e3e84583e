"""Runs as the training libraries leave them, and policies without --task."""

import json
import shutil
from pathlib import Path

import pytest
from checkpoint_files import placed, write_zip
from helpers import FIXTURES

import rbench_jax
from rbench_jax import InputError, inspect
from rbench_jax.config.options import Options
from rbench_jax.config.run_directory import Run
from rbench_jax.eval import main
from rbench_jax.evaluation.sources import find_policies, find_policy_files, find_runs
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.load import load_policy
from rbench_jax.reporting.collect import collect
from rbench_jax.reporting.pooling import pool

ZOO_ARGUMENTS = """!!python/object/apply:collections.OrderedDict
- [[algo, tqc], [env, Hopper-v3], [env_kwargs, null], [seed, {seed}]]
"""
MONITOR = '#{"t_start": 1.5, "env_id": "Hopper-v4"}\nr,l,t\n'
CLEANRL = "runs/Hopper-v4__td3_continuous_action__2__1700000000"
RSL_RL = "logs/rsl_rl/go1_flat/2025-03-01_10-20-30"


def write(folder, names, seed=None):
    """The names are of zips and empty files, or have the files' text."""
    for name in names:
        if name.endswith(".zip"):
            write_zip(f"{folder}/{name}", "sb3_td3.zip", seed=seed)
        else:
            placed(f"{folder}/{name}").write_text(names[name] if isinstance(names, dict) else "")


def write_zoo(folder, seed):
    steps = ["rl_model_900_steps.zip", "rl_model_1000_steps.zip"]
    write(folder, ["Hopper-v3.zip", "best_model.zip", "evaluations.npz", *steps])
    write(folder, {"Hopper-v3/args.yml": ZOO_ARGUMENTS.format(seed=seed)})
    write(folder, {"Hopper-v3/config.yml": "n_timesteps: 1000"})


def described(run):
    rule = run.config.algorithm.checkpoint
    (checkpoint,) = run.checkpoints(rule)
    return run.method, run.config.task, run.config.train["seed"], checkpoint.name


def test_an_rl_zoo_tree():
    write_zoo("logs/tqc/Hopper-v3_1", seed=7)
    write("logs/ppo/Walker2d-v4_2", ["Walker2d-v4.zip", "Walker2d-v4/config.yml"], seed=3)
    write("logs/sac/Ant-v4_1", ["Ant-v4/config.yml"])
    ppo, crashed, tqc = find_runs(["logs"])
    assert described(Run.open(ppo)) == ("ppo", "Walker2d-v4", 3, "Walker2d-v4.zip")
    with pytest.raises(InputError, match="Ant-v4_1: holds no checkpoint"):
        Run.open(crashed)
    run = Run.open(tqc)
    assert described(run) == ("tqc", "Hopper-v3", 7, "Hopper-v3.zip")
    assert [path.name for path in run.checkpoints("best")] == ["best_model.zip"]
    assert [path.stem for path in run.checkpoints("last:2")] == [
        "rl_model_900_steps",
        "rl_model_1000_steps",
    ]
    assert list(run.steps().values()) == [900, 1000, None, None]


@pytest.mark.parametrize(
    ("folder", "names", "expected"),
    [
        (
            "hub",
            {"tqc-Hopper-v3.zip": "", "train_eval_metrics.zip": ""}
            | {"args.yml": ZOO_ARGUMENTS.format(seed=0), "tqc-Hopper-v3/policy.pth": ""},
            ("tqc", "Hopper-v3", 0, "tqc-Hopper-v3.zip"),
        ),
        (
            "sac_seed4",
            ["rl_model_90_steps.zip", "rl_model_100_steps.zip", "rl_model_replay_buffer_100.pkl"],
            ("sac", None, 4, "rl_model_100_steps.zip"),
        ),
        (
            "td3/seed1",
            {"checkpoints/a_5_steps.zip": "", "best/best_model.zip": "", "0.monitor.csv": MONITOR},
            ("td3", "Hopper-v4", 1, "a_5_steps.zip"),
        ),
        ("logs", ["mine_5_steps.zip", "mine.zip"], ("mine", None, None, "mine.zip")),
        (
            "a",
            {"best_model.zip": "", "evaluations.npz": "", "config.yaml": "algorithm: sac"},
            ("a", None, None, "best_model.zip"),
        ),
        (
            CLEANRL,
            ["td3_continuous_action.cleanrl_model", "events.out.tfevents.17.host"],
            ("td3_continuous_action", "Hopper-v4", 2, "td3_continuous_action.cleanrl_model"),
        ),
        (
            RSL_RL,
            {"model_950.pt": "", "model_1499.pt": "", "exported/policy.pt": ""}
            | {"params/agent.yaml": "seed: 42"},
            ("go1_flat", None, 42, "model_1499.pt"),
        ),
        (f"{RSL_RL}_rough_seed3", ["model_0.pt"], ("go1_flat_rough", None, 3, "model_0.pt")),
    ],
)
def test_what_a_log_folder_records(folder, names, expected):
    write(f"top/{folder}", names)
    assert described(Run.open(Path("top", folder))) == expected
    assert find_runs(["top"]) == [Path("top") if folder == "logs" else Path("top", folder)]


@pytest.mark.parametrize("other", ["sac_7_steps.zip", "finished.zip", "models/ppo_5_steps.zip"])
def test_a_folder_whose_latest_checkpoint_is_in_doubt_is_refused(other):
    write("run", ["ppo_4_steps.zip", "ppo_5_steps.zip", other])
    with pytest.raises(InputError, match="--ckpt"):
        Run.open(Path("run")).checkpoints("last")


def test_a_config_of_ours_is_never_passed_over():
    config = {"config.yaml": "task: walker2d"}
    write("runs/own", config | {"ckpt/rl_model_5_steps.zip": "", "old/best_model.zip": ""})
    write("runs/Hopper-v4", config | {"rl_model_5_steps.zip": ""})
    runs = list(map(Run.open, find_runs(["runs"])))
    assert [run.config.task for run in runs] == ["walker2d"] * 2
    assert [run.checkpoints("last")[0].name for run in runs] == ["rl_model_5_steps.zip"] * 2
    with pytest.raises(InputError, match=r"config\.yaml"):
        Run.open(Path("runs/own/ckpt"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env_id"),
    [("ppo_Hopper-v2.zip", "Hopper-v2"), ("Hopper-v4/seed0/models/last.zip", "Hopper-v4")],
)
def test_a_lone_policy_is_scored_on_the_version_in_its_path(name, env_id):
    write(".", [name])
    assert find_policies(name, None, Options(), None).card.env_id == env_id


def test_a_task_that_nothing_records_is_asked_for():
    write("hopper-medium-v2", ["best_model.zip"])
    for source in ("hopper-medium-v2", "hopper-medium-v2/best_model.zip"):
        with pytest.raises(InputError, match="Pass --task"):
            find_policies(source, None, Options(), None)


@pytest.mark.parametrize("section", ["policy", "actor"])
def test_rsl_rls_activation_is_read_from_its_settings(section):
    path = shutil.copy(FIXTURES.parent / "layouts/rsl_rl.pt", "model_5.pt")
    expected = load_policy(path, Hints(activation="leaky_relu"))
    write(".", {"params/agent.yaml": f"{section}: {{activation: lrelu}}"})
    assert load_policy(path).digest == expected.digest
    with pytest.raises(InputError, match="Leave the flag out"):
        load_policy(path, Hints(activation="elu"))


def test_a_glob_takes_only_policies_and_each_once():
    write("a", ["one.zip", "two.pt", "vecnormalize.pkl", "notes.txt", "evaluations.npz"])
    assert find_policy_files(["a/*", "a/one.zip", "zero"]) == ["a/one.zip", "a/two.pt", "zero"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*near random")
def test_library_folders_are_scored_resumed_and_reported():
    write_zoo("logs/tqc/Hopper-v3_1", seed=7)
    shutil.copy(FIXTURES / "cleanrl_td3", placed(f"logs/{CLEANRL}/td3.cleanrl_model"))
    for _ in range(2):
        results, failures = rbench_jax.evaluate_runs("logs", grids="nominal", episodes=1)
        assert (len(results), failures) == (2, [])
    panels, _ = pool(collect(["logs"]))
    assert [
        (one.task, one.method, one.train_seed) for panel in panels for one in panel.entries
    ] == [
        ("Hopper-v3", "tqc", "7"),
        ("Hopper-v4", "td3_continuous_action", "2"),
    ]


@pytest.mark.slow
def test_several_policies_of_one_name_keep_their_results_apart():
    write(".", ["ppo/Hopper-v3.zip", "sac/Hopper-v3.zip"])
    line = ["--policy", "*/*.zip", "--grid", "nominal", "--episodes", "1"]
    assert main(line) == main([*line, "--out", "out"]) == 0
    for method in ("ppo", "sac"):
        for folder in (f"{method}_Hopper-v3_eval", f"out/{method}/Hopper-v3"):
            stored = json.loads(Path(folder, "nominal.json").read_text())
            assert stored["checkpoint"] == f"{method}/Hopper-v3.zip"


def test_inspect_takes_the_task_that_a_folder_does_not_record(capsys):
    write("logs", ["best_model.zip"])
    with pytest.raises(InputError, match="Pass --task"):
        inspect.main(["logs"])
    inspect.main(["logs", "--task", "hopper"])
    assert "on Hopper-v5" in capsys.readouterr().out
