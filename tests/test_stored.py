"""What release 0.2.0 stored opens whole, and reports beside what this one stores."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import make_run

import rbench_jax
from rbench_jax import InputError, Result
from rbench_jax.reporting.report import Report

SAMPLE = Path(__file__).parent / "fixtures/stored/ppo_hopper"
AS_STORED = {"engine": "mujoco", "track_metrics": False}


@pytest.fixture
def old():
    shutil.copytree(SAMPLE, "runs/ppo_hopper")
    return Result.load("runs/ppo_hopper/seed0/eval/sample.json")


def read(name):
    return json.loads((SAMPLE / "seed0/eval" / name).read_text())


def seeds_reported():
    (panel,) = Report.of(["runs"]).panels
    return {method: len(entries) for method, entries in panel.seeds.items()}


def test_the_result_and_its_metric_files_open_whole(old):
    metrics = read("sample/eval_results.json")
    assert old.data == read("sample.json")
    assert old.source == "ppo_hopper/seed0"
    assert old.rollups["axis"]["gravity"]["Q2"].value == old["light"]["score"]
    assert old.metrics() == metrics["metrics"]
    assert {name: old.metrics(name) for name in old.conditions} == metrics["metrics_per_condition"]
    assert list(old.episodes()) == read("sample/eval_episodes.json")


@pytest.mark.slow
def test_the_checkpoint_scores_as_it_did_and_counts_once(old):
    again = rbench_jax.evaluate("runs/ppo_hopper/seed0", out="runs/again", **AS_STORED)
    for name, entry in old.conditions.items():
        np.testing.assert_allclose(again[name]["returns"], entry["returns"], rtol=1e-4)
    assert seeds_reported() == {"ppo": 1}


@pytest.mark.slow
def test_an_old_seed_pools_with_a_new_one_but_not_with_its_twin(old, npz):
    config = json.loads((SAMPLE / "seed0/config.yaml").read_text())
    for folder, seed in (("runs/ppo_hopper/seed1", 1), ("twin", 0)):
        run = make_run(folder, npz(), steps=(seed,), **config | {"train": {"seed": seed}})
        rbench_jax.evaluate(run, out=run / "eval", **AS_STORED)
    assert seeds_reported() == {"ppo": 2}
    with pytest.raises(InputError, match="one training seed"):
        Report.of(["runs", "twin"])


def test_a_batch_keeps_the_old_result_and_its_traces(old):
    (failure,) = rbench_jax.evaluate_runs("runs", **AS_STORED).failures
    assert "--overwrite" in str(failure)
    assert Result.load(old.path) == old
    assert len(list(Path("runs").rglob("*.csv"))) == 1


def test_the_typed_model_holds_the_whole_file_in_its_order(old):
    assert json.dumps(old.record.as_written()) == json.dumps(old.data)
    assert old.entries["light"].labels == {"axis": "gravity", "quartile": 2}
    assert old.record.provenance.grid.name == "sample"


def test_the_typed_model_keeps_another_tools_keys_and_names_a_bad_value():
    data = {"task": 3, "conditions": {"a": {"score": None, "wall": [1]}, "b": {"skipped": "why"}}}
    result = Result(data)
    assert result.content.as_written() == data
    assert [entry.has("score") for entry in result.entries.values()] == [True, False]
    with pytest.raises(InputError, match="another tool"):
        assert result.record
    with pytest.raises(InputError, match=r"'conditions\.a\.score' should be a valid number"):
        assert Result({"conditions": {"a": {"score": "high"}}}).entries


def test_a_stored_parquet_file_opens_whole():
    shutil.copytree(SAMPLE.parent / "parquet", "out")
    result = Result.load("out/sample.json")
    assert list(result.episodes()) == json.loads(Path("out/expected_episodes.json").read_text())
    stated = [result.metrics(), result.metrics("drawn")]
    Path("out/sample/eval_results.json").unlink()
    for expected, found in zip(stated, [result.metrics(), result.metrics("drawn")], strict=True):
        assert found == {name: pytest.approx(row, abs=1e-12) for name, row in expected.items()}
