"""Roll-ups, pooling over seeds, and the report's formats."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import make_run, scale

import rbench_jax
from rbench_jax import InputError, Result
from rbench_jax.comparison.comparison import Comparison
from rbench_jax.comparison.training import Checkpoint
from rbench_jax.config.grid import load_grid
from rbench_jax.report import main
from rbench_jax.reporting.report import Report
from rbench_jax.reporting.statistics import interquartile_mean, probability_of_improvement

# RobustRLlib's published PPO row for Hopper, from factor 0.6 to 1.4.
PUBLISHED = {
    "gear": [10.3, 11.2, 13.9, 27.9, 85.5, 51.6, 31.5, 16.5],
    "gravity": [42.3, 45.9, 50.6, 79.0, 59.2, 26.4, 19.5, 15.3],
    "morphology": [13.1, 17.2, 19.9, 25.9, 52.9, 40.1, 34.4, 28.2],
}
FACTORS = [0.6, 0.7, 0.8, 0.9, 1.1, 1.2, 1.3, 1.4]


def part1(added=0.0):
    conditions = {"nominal": {"score": 100.0}}
    for condition in load_grid("part1").conditions[1:]:
        score = PUBLISHED[condition.labels["axis"]][FACTORS.index(condition.labels["severity"])]
        conditions[condition.name] = {"score": score + added, "return_std": 999, **condition.labels}
    return conditions


def upstream(method, train_seed, conditions, env_id="Hopper-v5", grid="part1_mujoco", **header):
    """A run as RobustRLlib's evaluator leaves it."""
    name = f"{method}_{env_id[:-3].lower()}"
    run = Path("runs", name.replace("/", ""), f"seed{train_seed}")
    (run / "eval").mkdir(parents=True)
    (run / "config.yaml").write_text(json.dumps({"name": name, "task": {"env_id": env_id}}))
    data = {
        "run": name,
        "checkpoint_rule": "last",
        "checkpoint": str(run / "ckpt/step_1"),
        "seed": 10000,
        "episodes": 20,
        "conditions": conditions,
    }
    (run / f"eval/{grid}.json").write_text(json.dumps(data | header))
    return run


def sheet(title, task="Hopper-v5"):
    return next(
        sheet.rows
        for sheet in Report.of(["runs"]).sheets
        if (sheet.title, sheet.task) == (title, task)
    )


def test_the_published_row_is_reproduced():
    overall = Result({"conditions": part1()}).rollups["axis"]["All"]
    assert {name: round(mean.value, 1) for name, mean in overall.items()} == {
        "Q1": 55.1,
        "Q2": 33.8,
        "Q3": 26.6,
        "Q4": 20.9,
        "All": 34.1,
    }


def test_retention_channels_and_area():
    scores = {"nominal": 80, "a": 40, "b": 20, "compound": 8}
    kept = Result(
        {"conditions": {name: {"score": score} for name, score in scores.items()}}
    ).rollups["retention"]
    assert [row["retention %"].value for row in kept.values()] == [50, 25, 10, 12.5]
    line = {
        f"c{x}": {"score": y, "axis": "a", "severity": x, "channel": "o"}
        for x, y in ((3, 0), (0, 60), (1, 30))
    }
    tables = Result({"conditions": line | {"mad": {"skipped": "why", "channel": "o"}}}).rollups
    assert tables["channel"]["o"]["mean"] == (30, ("mad",), ())
    assert {name: mean.value for name, mean in tables["across"]["a"].items()} == {
        "mean": 30,
        "worst": 0,
        "area": 25,
    }


def test_spread_is_over_seeds_and_tasks_weigh_equally():
    for seed in range(3):
        upstream("ppo", seed, part1(2.0 * seed))
    upstream("ppo", 0, part1(22), "Walker2d-v5")
    upstream("iql", 0, part1(100))
    table = sheet("by quartile")
    assert table["ppo"]["All"][:3] == pytest.approx((36.1, 3, 2.0), abs=0.05)
    assert table["iql"]["All"].sd is sheet("interquartile mean")["iql"]["IQM"].interval is None
    assert sheet("by quartile", "all tasks")["ppo"]["All"].value == pytest.approx(46.1, abs=0.05)
    assert sheet("probability of improvement")["iql"]["ppo"].value == 1
    assert "iql" in Report.of(["runs"]).notes[0]


def test_part_1_spans_all_of_a_methods_tasks_each_on_its_own_grid():
    maze = {"gear_0.4": {"score": 70, "axis": "gear", "quartile": 1}}
    upstream("ppo", 0, part1())
    upstream("ppo", 0, part1(10), "Walker2d-v5")
    upstream("ppo", 0, maze, "PointMaze_Open-v3", "part1_pointmaze_open")
    upstream("iql", 0, part1(1))
    table = sheet("by quartile", "all tasks")
    assert table["ppo"]["All"].value == pytest.approx((34.1 + 44.1 + 70) / 3, abs=0.05)
    assert table["iql"]["All"].value == pytest.approx(35.1, abs=0.05)
    assert sheet("methods", "all tasks")["iql"]["tasks"] == "Hopper-v5"
    assert sheet("probability of improvement", "all tasks")["iql"]["ppo"].value == 1


def test_the_overall_figure_takes_in_every_task_of_the_benchmark():
    def run(method, name, env_id, score, **env_kwargs):
        cell = {"gear_2": {"score": score, "axis": "gear", "quartile": 1}}
        folder = upstream(method, 0, cell, env_id, f"part1_{name}")
        card = {"env_id": env_id, "env_kwargs": env_kwargs}
        (folder / "config.yaml").write_text(json.dumps({"name": f"{method}_{name}", "task": card}))

    upstream("ppo", 0, part1())
    run("ppo", "door", "AdroitHandDoor-v1", 10)
    run("ppo", "fetchreach", "FetchReachDense-v3", 20)
    run("ppo", "lunarlander", "LunarLanderContinuous-v3", 30)
    run("ppo", "carracing", "CarRacing-v2", 40, continuous=False)
    run("sac", "carracing", "CarRacing-v2", 60, continuous=True)
    run("sac", "fetchreach", "FetchReachDense-v3", 90)
    overall = {name: row["All"].value for name, row in sheet("by quartile", "all tasks").items()}
    assert overall == pytest.approx({"ppo": (34.1 + 100) / 5, "sac": 75}, abs=0.01)
    assert sheet("by quartile", "CarRacing-v2").keys() == {"ppo", "sac"}
    run("iql", "carracing", "CarRacing-v2", 60, domain_randomize=True)
    with pytest.raises(InputError, match="differ in env_kwargs"):
        Report.of(["runs"])


def test_retention_is_a_ratio_of_means():
    for seed, scores in enumerate([(100, 50, 40, 20), (10, 10, 10, 10), (-2, 0, 4, -3)]):
        names = ("nominal", "a", "b", "compound")
        upstream(
            "ppo", seed, {name: {"score": score} for name, score in zip(names, scores, strict=True)}
        )
    kept = sheet("retention, % of nominal")["ppo"]
    assert [cell.value for cell in kept.values()] == pytest.approx([6000 / 108, 50, 25, 3000 / 108])


def test_spellings_of_one_quartile_are_one_column():
    cells = {
        f"c{score}": {"score": score, "axis": "a", "quartile": q}
        for score, q in enumerate((1, "Q1", "q1"))
    }
    assert Result({"conditions": cells}).rollups["axis"]["a"]["Q1"].value == 1


def test_upstream_results_outside_their_runs_are_still_seeds():
    for seed in range(3):
        Path(f"runs/copies/{seed}").mkdir(parents=True)
        (upstream("ppo", seed, part1(seed)) / "eval/part1_mujoco.json").rename(
            f"runs/copies/{seed}/part1.json"
        )
    assert sheet("methods")["ppo"]["seeds"] == "3"


def test_upstream_runs_on_other_arguments_are_not_pooled():
    upstream("ppo", 0, part1())
    config = {
        "name": "ppo_hopper",
        "task": {"env_id": "Hopper-v5", "env_kwargs": {"frame_skip": 8}},
    }
    (upstream("ppo", 1, part1(1)) / "config.yaml").write_text(json.dumps(config))
    with pytest.raises(InputError, match="env_kwargs"):
        Report.of(["runs"])


def configured(folder, added, **config):
    """An upstream run of `ppo` in this folder, with these entries in its config."""
    run = Path("runs", folder)
    run.parent.mkdir(parents=True, exist_ok=True)
    upstream("ppo", 99, part1(added)).rename(run)
    config = {"name": "ppo", "task": {"env_id": "Hopper-v5"}} | config
    (run / "config.yaml").write_text(json.dumps(config))


@pytest.mark.parametrize("arguments", [{"frame_skip": 4}, {"render_mode": None}])
def test_arguments_that_repeat_the_defaults_are_no_difference(arguments):
    configured("seed0", 0)
    configured("seed1", 1, task={"env_id": "Hopper-v5", "env_kwargs": arguments})
    assert sheet("methods")["ppo"]["seeds"] == "2"


@pytest.mark.parametrize(
    ("folder", "config"),
    [
        ("lr{}/seed-0", {}),
        ("lr{}_seed0", {}),
        ("seed0/lr{}", {}),
        ("lr{}", {"seed": 0}),
        ("lr{}", {"algorithm": {"hparams": {"seed": 0}}}),
        ("lr{}", {"train": {"random_seed": 0}}),
    ],
)
def test_a_shared_seed_is_found_wherever_it_is_written(folder, config):
    for number in (1, 2):
        configured(folder.format(number), number, **config)
    with pytest.raises(InputError, match=r"one training seed \(0\)"):
        Report.of(["runs"])


def test_unknown_seeds_are_said_and_other_seeds_do_not_stand_in():
    for number in (1, 2):
        configured(f"try{number}", number, eval={"seed": 5}, dataset={"seed": 0})
    assert sheet("methods")["ppo"]["seeds"] == "2"
    assert "2 of the 2 results of ppo" in Report.of(["runs"]).notes[0]


def scored(folder, policy, step, **config):
    run = make_run(folder, policy, steps=(step,), **config)
    return rbench_jax.evaluate(run, grid="nominal", episodes=1, out=run / "eval")


def hopper_with_gear(path, gear):
    model = Path(gymnasium.__file__).parent / "envs/mujoco/assets/hopper.xml"
    Path(path).write_text(model.read_text().replace("200.0", gear))
    return {"env_id": "Hopper-v5", "env_kwargs": {"xml_file": str(Path(path).resolve())}}


@pytest.mark.slow
def test_a_model_counts_by_its_content_and_not_its_path(npz):
    scored("runs/ppo/seed0", npz(), 1, task=hopper_with_gear("a.xml", "200.0"))
    scored("runs/ppo/seed1", npz(), 2, task=hopper_with_gear("b.xml", "200.0"))
    assert sheet("methods")["ppo"]["seeds"] == "2"
    scored("runs/sac/seed0", npz(), 3, task=hopper_with_gear("a.xml", "40.0"))
    with pytest.raises(InputError, match="differ in model"):
        Report.of(["runs"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("section", "change", "named"),
    [
        ("task", {"collision": "off"}, "collision mode: end against off"),
        ("provenance", {"model_digests": ["edited in site-packages"]}, "differ in model"),
        ("provenance", {"algorithm": "sac"}, "algorithm: ppo against sac"),
    ],
)
def test_our_unlike_results_are_not_pooled(section, change, named, npz):
    _, second = (
        scored(f"runs/m/seed{seed}", npz(), seed, algorithm={"name": "ppo"}) for seed in (1, 2)
    )
    second.data[section] |= change
    second.path.write_text(json.dumps(second.data))
    with pytest.raises(InputError, match=named):
        Report.of(["runs"])


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "config"), [("trial", {"train": {"seed": 0}}), ("seed0", {})])
def test_two_policies_of_one_seed_are_not_two_seeds(folder, config, npz):
    for step in (1, 2):
        scored(f"runs/rate{step}/{folder}", npz(), step, name="ppo", **config)
    with pytest.raises(InputError, match=r"one training seed \(0\)"):
        Report.of(["runs"])


@pytest.mark.slow
def test_a_run_scored_before_and_after_more_training_is_refused(npz):
    scored("runs/ppo/first", npz(), 1)
    (make_run("later", npz(), steps=(2,)) / "ckpt/step_2.npz").rename(
        "runs/ppo/first/ckpt/step_2.npz"
    )
    rbench_jax.evaluate("runs/ppo/first", grid="nominal", episodes=1, out="runs/again")
    with pytest.raises(InputError, match="two policies of one run"):
        Report.of(["runs"])


@pytest.mark.slow
def test_names_that_differ_stay_two_methods(npz):
    for step, name in enumerate(("ppo_hopper", "hopper_ppo")):
        scored(f"runs/{name}/seed{step}", npz(), step)
    assert set(sheet("methods")) == {"ppo_hopper", "hopper_ppo"}


def test_bootstrap_statistics():
    assert interquartile_mean([np.array([[0, 1, 2, 3], [4, 5, 6, 1000.0]])]).value == 3.5
    chance = probability_of_improvement([(np.array([[1.0], [3.0]]), np.array([[1.0], [2.0]]))])
    assert chance.value == 0.625
    # Seeds are resampled whole: a hundred identical conditions add no certainty.
    seeds = np.arange(30.0, 60, 5)[:, None]
    repeated = interquartile_mean([np.repeat(seeds, 100, axis=1)])
    assert repeated.interval == pytest.approx(interquartile_mean([seeds]).interval)


@pytest.mark.parametrize(
    ("header", "named"),
    [
        ({"seed": 1}, "seed: 10000 against 1"),
        ({"episodes": 5}, "episodes: 20 against 5"),
        ({"checkpoint_rule": "best"}, "checkpoint rule: last against best"),
        ({"conditions": part1() | {"extra": {"score": 1}}}, "only one has 'extra'"),
        ({"conditions": part1() | {"gear_0.6": {"skipped": "why"}}}, "skipped conditions"),
        (
            {"conditions": part1() | {"gear_0.6": {"score": 1, "axis": "other"}}},
            "labels of 'gear_0.6'",
        ),
    ],
)
def test_unlike_results_are_not_pooled(header, named):
    upstream("ppo", 0, part1())
    upstream("ppo", 1, **{"conditions": part1()} | header)
    with pytest.raises(InputError, match=named):
        Report.of(["runs"])


@pytest.mark.slow
def test_skipped_diverged_and_diagnostic_results_are_said(capsys):
    upstream("rnn", 0, part1() | {"gear_0.6": {"skipped": "why"}})
    upstream("nan", 0, part1())
    upstream("nan", 1, part1() | {"gear_0.6": part1()["gear_0.6"] | {"score": None, "diverged": 2}})
    upstream("peek", 0, part1(), checkpoint_rule="file")
    table = sheet("by quartile")
    assert main(["runs"]) == 0
    printed = capsys.readouterr().out
    assert table["nan"]["All"].value is None
    assert table["nan"]["Q1"].value is not None
    assert table["rnn"]["All"].skipped == ("gear_0.6",)
    assert "peek" not in table
    assert all(
        text in printed
        for text in ("Leaves out skipped cells: gear_0.6", "diverged", "it is a diagnostic")
    )


@pytest.mark.slow
def test_names_stay_text():
    name = r"=1+<b>x</b>|$\alpha{%"
    upstream(name, 0, part1())
    Report.of(["runs"]).write(Path("out"))
    page = Path("out/report.html").read_text()
    assert "<b>" not in page
    assert "=1+&lt;b&gt;x&lt;/b&gt;" in page
    assert r"\$\textbackslash{}alpha\{\%" in Path("out/report.tex").read_text()
    assert r"\<b\>x\</b\>\|\$" in Path("out/report.md").read_text()
    with Path("out/report.csv").open() as file:
        assert next(csv.DictReader(file))["method"] == f"'{name}"


@pytest.mark.slow
def test_our_results_from_scoring_to_figures(npz):
    shifts = [scale("gravity", "$g"), scale("actuator_gear", "$m", index="all")]
    grid = {
        "name": "g",
        "episodes": 1,
        "grid": [{"name": "map", "sweep": {"g": [0.9, 1.1], "m": [0.5, 1, 2]}, "shifts": shifts}],
    }
    for seed in (1, 2):
        make_run(f"runs/mine/seed{seed}", npz(), steps=(seed,))
    results = rbench_jax.evaluate_runs("runs", grids=[grid]).results
    rbench_jax.evaluate("runs/mine/seed1", grid=grid, out="runs/again")
    results[1].data["provenance"]["mujoco"] = "3.3.0"
    results[1].path.write_text(json.dumps(results[1].data))
    report = Report.of(["runs"])
    report.write(Path("out"))
    assert sheet("by condition")["map_g=0.9_m=2"]["mine"].sd == pytest.approx(
        np.std([r["map_g=0.9_m=2"]["score"] for r in results], ddof=1)
    )
    assert ["same policy" in report.notes[0], "MuJoCo versions" in report.notes[1]] == [True, True]
    assert sorted(path.name for path in Path("out/figures").iterdir()) == [
        f"g_Hopper-v5_{name}.{suffix}"
        for name in ("iqm", "map_map", "profile")
        for suffix in ("pdf", "png")
    ]
    assert "http" not in Path("out/report.html").read_text().split("base64")[0]
    results[1].data["provenance"]["grid_digest"] = "other"
    results[1].path.write_text(json.dumps(results[1].data))
    with pytest.raises(InputError, match="digest"):
        Report.of(["runs"])


@pytest.mark.slow
def test_an_unshifted_condition_of_another_name_is_nominal(npz):
    shifted = [{"name": f"g{g}", "shifts": [scale("gravity", g)]} for g in (1.2, 1.3)]
    grid = {"name": "g", "episodes": 1, "grid": [{"name": "clean"}, *shifted]}
    result = rbench_jax.evaluate(npz(), task="hopper", grid=grid, out="runs")
    clean, *others = result.scores.values()
    expected = pytest.approx(np.mean(others))
    assert result.rollups["across"]["all shifted"]["mean"].value == expected
    assert Comparison.of(result, result).differences["(all shifted)"].a == expected
    (ranked,) = sheet("ranking").values()
    assert (ranked["shifted"].value, ranked["nominal"].value) == (expected, clean)
    (row,) = sheet("interquartile mean").values()
    assert row["IQM"].value == expected
    scores = Checkpoint.of(result).scores
    assert (scores["all shifted"].value, scores["nominal"].value) == (expected, clean)


@pytest.mark.slow
def test_seeds_are_never_invented(npz):
    run = make_run("runs/ppo_hopper/seed0", npz())
    ours = rbench_jax.evaluate(run, grid="nominal", episodes=1, out=run / "ours")
    (run / "eval").mkdir()
    (run / "eval/nominal.json").write_text(
        json.dumps({key: ours.data[key] for key in ("run", "seed", "episodes", "conditions")})
    )
    (run / "config.yaml").write_text(
        json.dumps({"name": "ppo_hopper", "task": {"env_id": "Hopper-v5"}})
    )
    for step in (1, 2):
        policy = (make_run(f"zoo{step}", npz(), steps=(step,)) / f"ckpt/step_{step}.npz").rename(
            f"zoo{step}/Hopper-v3.npz"
        )
        rbench_jax.evaluate(
            policy, task="hopper", grid="nominal", episodes=1, out=f"runs/lone{step}"
        )
    assert {method: row["seeds"] for method, row in sheet("methods").items()} == {
        "ppo": "1",
        "zoo1/Hopper-v3.npz": "1",
        "zoo2/Hopper-v3.npz": "1",
    }


@pytest.mark.slow
def test_reporting_imports_neither_jax_nor_the_command_line():
    upstream("ppo", 0, {"nominal": {"score": 1}})
    script = (
        "import pathlib, sys; from rbench_jax.reporting.report import Report; "
        "Report.of(sys.argv[1:]).write(pathlib.Path(sys.argv[1], 'out')); print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, Path("runs").resolve()],
        capture_output=True,
        text=True,
        check=True,
        cwd=Path(rbench_jax.__file__).parent.parent,
    )
    assert not {"jax", "rbench_jax.cli"} & set(done.stdout.split())
