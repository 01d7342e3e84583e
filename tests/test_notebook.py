"""A result in a notebook, and the `rbench` command."""

import gc
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import scale

import rbench_jax
from rbench_jax import InputError, Result
from rbench_jax.__main__ import COMMANDS, main

STORED = Path(__file__).parent / "fixtures/stored/ppo_hopper/seed0/eval/sample.json"
ODD = r"<b>$\odd{$"
GRID = {
    "name": "g",
    "episodes": 2,
    "grid": [{"name": "nominal"}, {"name": ODD, "shifts": [scale("gravity", 1.5)]}],
}


def traced(npz, **settings):
    return rbench_jax.evaluate(
        npz(), task="hopper", grid=GRID, horizon=70, save_step_metrics=True, **settings
    )


def files(folder):
    return {path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file()}


def test_a_result_prints_plainly_even_in_a_terminal(monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    result = Result.load(STORED)
    rows = [line.split()[:2] for line in str(result).splitlines()]
    assert ["light", f"{result['light']['score']:.1f}"] in rows
    assert "\x1b" not in str(result)


def test_another_tools_result_prints_and_renders_with_its_names_as_text():
    result = Result({"conditions": {ODD: {"score": 12.34}, "theta_o": {"skipped": "why"}}})
    assert [ODD, "12.3"] in [line.split() for line in str(result).splitlines()]
    html = result._repr_html_()
    assert all(text in html for text in ("&lt;b&gt;", ">12.3</td>", "theta_o (observation)"))
    assert "<b>" not in html


@pytest.mark.slow
def test_frames_hold_the_results_numbers():
    result = Result.load(STORED)
    conditions = result.to_pandas().set_index("condition")
    assert conditions["score"].to_dict() == result.scores
    assert conditions.loc["light", "axis"] == "gravity"
    assert list(result.to_pandas("episodes").query("condition == 'light'")["return"]) == (
        pytest.approx(result["light"]["returns"])
    )
    with pytest.raises(InputError, match="Did you mean 'episodes'"):
        result.to_pandas("episode")


@pytest.mark.slow
def test_a_plot_shows_the_scores():
    line = {f"c{x}": {"score": 10 * x, "axis": "a", "severity": x} for x in (3, 1, 2)}
    result = Result({"conditions": line | {ODD: {"score": 5}}})
    (curve,) = result.plot().axes[0].lines
    assert curve.get_xydata().tolist() == [[1, 10], [2, 20], [3, 30]]
    bars = result.plot("bars")
    assert [bar.get_width() for bar in bars.axes[0].patches] == [10, 20, 30, 5]
    assert bars._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="Choose from: bars, curves, heatmap"):
        result.plot("x")


@pytest.mark.slow
def test_traces_need_no_folder_and_go_with_the_result(npz):
    result = traced(npz, step_episodes=[1])
    assert not files(".")
    steps = result.steps(ODD, 1)
    record = list(result.episodes())[-1]
    assert list(steps["step"]) == list(range(int(record["episode_len"])))
    assert steps["ee_pos_z"].max() == pytest.approx(record["stats/ee_pos_z/max"])
    frame = result.to_pandas("steps")
    np.testing.assert_array_equal(frame[frame.condition == ODD]["ee_pos_z"], steps["ee_pos_z"])
    with pytest.raises(InputError, match="no step trace"):
        result.steps(ODD, 0)
    folder = result.trace_files[ODD, 1].parent
    del result
    gc.collect()
    assert not folder.exists()


@pytest.mark.slow
def test_saving_later_writes_what_out_would(npz):
    direct = traced(npz, out="direct")
    result = traced(npz)
    assert result.save("later") == Path("later/g.json")
    copy = Result.load(Result.load("later/g.json").save("copy/g.json"))
    assert files("direct") == files("later") == files("copy")
    assert list(copy.episodes()) == list(direct.episodes())
    assert copy.to_pandas("steps").equals(result.to_pandas("steps"))


def test_saving_replaces_no_other_result_unless_asked():
    shutil.copytree(STORED.parent, "eval")
    result = Result.load("eval/sample.json")
    result.save("eval")
    assert files("eval") - {Path(".lock")} == files(STORED.parent) - {Path(".lock")}
    assert Result.load("eval/sample.json").metrics() == Result.load(STORED).metrics()
    other = json.dumps(result.data | {"seed": 1})
    Path("other.json").write_text(other)
    with pytest.raises(InputError, match="differs in seed"):
        result.save("other.json")
    assert Path("other.json").read_text() == other
    assert Result.load(result.save("other.json", overwrite=True)).data == result.data


def test_rbench_lists_every_command(capsys):
    modules = Path(rbench_jax.__file__).parent.glob("[a-z]*.py")
    assert set(COMMANDS) == {path.stem for path in modules if "command.run(" in path.read_text()}
    assert main([]) == 0
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line]
    assert set(COMMANDS) <= set(listed)


def test_rbench_hands_its_arguments_to_the_command(capsys):
    with pytest.raises(InputError, match="absent"):
        main(["report", "absent"])
    with pytest.raises(SystemExit, match="2"):
        main(["reprot", "runs"])
    assert "maybe you meant 'report'" in capsys.readouterr().err
