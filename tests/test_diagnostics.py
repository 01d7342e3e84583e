"""Scoring every checkpoint, and adding episodes until a standard error."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import grid_of, make_run, scale, shift

import rbench_jax
from rbench_jax import InputError, ProtocolWarning, Result
from rbench_jax.comparison.training import Checkpoint, TrainingCurves
from rbench_jax.config import checkpoint_names
from rbench_jax.eval import main
from rbench_jax.evaluation import until_se
from rbench_jax.results.rollup import Mean

GRID = grid_of({"nominal": [], "low": [scale("gravity", 0.8)], "high": [scale("gravity", 1.2)]})
for condition in GRID["grid"][1:]:
    condition["axis"] = condition["name"]


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        ("step_9 step_20 step_100", [9, 20, 100]),
        ("model_0.zip model_500k.zip model_1.5M.zip", [0, 500_000, 1_500_000]),
        ("step_500 step_900_000 step_1_000_000", [500, 900_000, 1_000_000]),
        ("td3_100.pt td3_900.pt best.pt td3_final.pt", [100, 900, None, None]),
        ("ret3100_step1000 ret2900_step2000", [1000, 2000]),
        ("Hopper-v5_50000_steps.zip", [50_000]),
        ("td3_seed7_step_5 final", [5, None]),
        ("epoch_1_step_500 epoch_2_step_1000", [500, 1000]),
        ("step_500_epoch_1 step_1000_epoch_2", [500, 1000]),
        ("20240101_step_5 20240102_step_9", [5, 9]),
        ("epoch=1-step=900 epoch=2-step=10 epoch=2-step=20", [None] * 3),
        ("model.zip", [None]),
    ],
)
def test_the_steps_in_checkpoints_names(names, steps):
    paths = list(map(Path, names.split()))
    assert checkpoint_names.steps(paths[::-1]) == dict(zip(paths, steps, strict=True))


@pytest.mark.slow
def test_seeds_are_averaged_only_where_all_have_checkpoints():
    def run(scores):
        return [Checkpoint("", step, {"nominal": Mean(score)}) for step, score in scores.items()]

    runs = {"seed0": run({0: 0, 10: 20, 30: 60, None: 99}), "seed1": run({5: 0, 20: 30})}
    (plot,) = TrainingCurves("task", "grid", "score", {"ppo": runs}).plot().axes
    *seeds, mean = (line.get_xydata().tolist() for line in plot.get_lines())
    assert seeds == [[[0, 0], [10, 20], [30, 60]], [[5, 0], [20, 30]]]
    assert mean == [[5, 5], [10, 15], [20, 35]]


@pytest.mark.slow
def test_every_checkpoint_is_scored_once_and_drawn(npz, capsys):
    make_run("runs/ppo/seed0", npz(), steps=(9, 100, "best"))
    make_run("runs/ppo/seed1", npz(), steps=(10, 200))
    Path("g.yaml").write_text(json.dumps(GRID))
    settings = {"horizon": 60, "track_metrics": False}
    line = "--run runs --grid g.yaml --horizon 60 --no-track_metrics --checkpoint all"
    assert main(line.split()) == 0
    assert "Not drawn, since the name gives no training step: best.npz" in capsys.readouterr().out
    assert Path("rbench_curves/g_Hopper-v5.png").read_bytes().startswith(b"\x89PNG")
    rows = list(csv.DictReader(Path("rbench_curves/g_Hopper-v5.csv").read_text().splitlines()))
    assert [row["step"] for row in rows] == ["9", "100", "", "10", "200"]
    alone = rbench_jax.evaluate(ckpt="runs/ppo/seed0/ckpt/step_9.npz", grid=GRID, **settings).scores
    expected = alone | {"all shifted": (alone["low"] + alone["high"]) / 2}
    assert {name: float(rows[0][name]) for name in expected} == pytest.approx(expected)

    path = Path("runs/ppo/seed0/eval/checkpoints/step_9.npz/g.json")
    written = path.stat().st_mtime_ns
    results, _ = rbench_jax.evaluate_runs("runs", grids="g.yaml", checkpoint="all", **settings)
    assert path.stat().st_mtime_ns == written
    (curves,) = rbench_jax.training_curves(results)
    assert [plot.get_title() for plot in curves.plot().axes] == ["all shifted", "low", "high"]


def test_all_is_no_rule_for_a_single_result(npz):
    run = make_run("runs/ppo/seed0", npz(), algorithm={"checkpoint": "all"})
    with pytest.raises(InputError, match="a result for each checkpoint"):
        rbench_jax.evaluate(run, checkpoint="all")
    with pytest.raises(InputError, match="unknown checkpoint rule 'all'"):
        rbench_jax.evaluate(run)


@pytest.mark.slow
def test_added_episodes_are_those_of_a_longer_run(npz, monkeypatch):
    noise = shift("action/gauss", sigma=0.3)
    grid = grid_of({"nominal": [], "noisy": [noise], "broken": [scale("gravity", 1e25)]})
    settings = {"task": "hopper", "grid": grid, "horizon": 60, "track_metrics": False}
    longer = rbench_jax.evaluate(npz(), episodes=400, **settings)
    target = longer["noisy"]["return_std"] / 32.5457 / 14
    rbench_jax.evaluate(npz(), until_se=target, out="out", **settings)
    result = Result.load("out/eval_until_se.json")
    counts = {name: entry.n_episodes for name, entry in result.entries.items()}
    assert 3 == counts["broken"] < 20 <= counts["nominal"] < counts["noisy"] <= 400
    noisy = result.entries["noisy"]
    assert noisy.returns == longer["noisy"]["returns"][: counts["noisy"]]
    assert noisy.return_mean == pytest.approx(np.mean(noisy.returns))
    error = np.std(noisy.returns, ddof=1) / np.sqrt(counts["noisy"]) / 32.5457
    assert noisy.standard_error == pytest.approx(error) and error <= target
    seeds = [episode["seed"] for episode in result.episodes() if episode["condition"] == "noisy"]
    assert seeds == list(range(10000, 10000 + counts["noisy"]))
    assert result.metrics("noisy")["return"]["count"] == counts["noisy"]
    assert "standard error" in str(result)

    monkeypatch.setattr(until_se, "MAX_UNTIL_SE_EPISODES", 25)
    with pytest.warns(ProtocolWarning, match="still has a standard error .* 25 episodes"):
        rbench_jax.evaluate(npz(), until_se=target, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"until_se": 1, "checkpoint": "last:2"}, "takes one checkpoint"),
        ({"until_se": 1, "verify": True}, "--verify needs a fixed number"),
        ({"until_se": 0}, "greater than 0"),
    ],
)
def test_what_until_se_cannot_do(npz, settings, message):
    with pytest.raises(InputError, match=message):
        rbench_jax.evaluate(make_run("run/seed0", npz(), steps=(1, 2)), grid="nominal", **settings)
