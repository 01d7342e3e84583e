"""A report's ranking, and the tables and figures that it gives a paper."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from test_report import part1, sheet, upstream

from rbench_jax import InputError
from rbench_jax.report import main
from rbench_jax.reporting import figures, latex, league_figures, paper
from rbench_jax.reporting.report import Report
from rbench_jax.reporting.statistics import performance_profile


def flat(score, **others):
    return {"nominal": {"score": 100}, "a": {"score": score}} | others


def study(method, env_id, *scores):
    for seed, score in enumerate(scores):
        upstream(method, seed, flat(score), env_id, "g")


def drawn(name):
    (league,) = Report.of(["runs"]).leagues
    looks = paper.looks_of(league.methods)
    found = league_figures.drawings(league, looks) | figures.drawings(league.panels[0], looks)
    return found[name]().axes[0]


def texts(labels):
    return [label.get_text() for label in labels]


def test_methods_are_ranked_across_tasks_with_the_spread_of_independent_seeds():
    study("a", "Hopper-v5", 7, 10, 13)
    study("a", "Walker2d-v5", 34, 30, 26)
    for method in ("b", "c"):
        study(method, "Hopper-v5", 50, 50)
        study(method, "Walker2d-v5", 10)
    first = Report.of(["runs"]).sheets[0]
    assert (first.title, first.task) == ("ranking", "all tasks")
    assert [(name, row["rank"]) for name, row in first.rows.items()] == [
        ("b", "1"),
        ("c", "1"),
        ("a", "3"),
    ]
    assert first.rows["a"]["shifted"][:3] == (20, 3, 2.5)  # the root of 3² + 4², over 2 tasks
    assert (first.rows["b"]["shifted"].sd, first.rows["b"]["seeds"]) == (None, "1 to 2")


def test_part_1_is_ranked_by_the_benchmarks_figure_and_its_tables_have_spread():
    uneven = part1() | {"extra": {"score": 0, "axis": "wind", "quartile": 1}}
    for env_id in ("Hopper-v5", "Walker2d-v5"):
        for seed in range(2):
            upstream(
                "ppo",
                seed,
                uneven | {"gear_0.6": uneven["gear_0.6"] | {"score": 64 * seed}},
                env_id,
            )
    overall = sheet("by quartile", "all tasks")["ppo"]["All"]
    assert sheet("ranking", "all tasks")["ppo"]["shifted"] == overall
    assert overall.sd == pytest.approx(1)  # each task's two seeds are 64 / 8 / 4 apart


def test_a_method_gains_no_rank_by_missing_a_hard_task():
    for method, score in (("a", 60), ("b", 50)):
        study(method, "Hopper-v5", score)
        study(method, "Walker2d-v5", 0)
    study("easy", "Hopper-v5", 55)
    everywhere, shared = Report.of(["runs"]).rankings
    assert [row["rank"] for row in everywhere.rows.values()] == ["1", "2", "none"]
    assert ("a", "shifted") in set(everywhere.best)
    assert (shared.task, list(shared.rows)) == ("Hopper-v5", ["a", "easy", "b"])


def test_a_method_gains_no_rank_by_skipping_or_diverging():
    upstream("mlp", 0, flat(60, attack={"score": 0}))
    upstream("rnn", 0, flat(50, attack={"skipped": "why"}))
    upstream("nan", 0, flat(None, attack={"score": 99}))
    rows = sheet("ranking")
    assert {name: row["rank"] for name, row in rows.items()} == {
        "mlp": "1",
        "rnn": "2",
        "nan": "none",
    }
    assert (rows["mlp"]["shifted"].value, rows["mlp"]["shifted"].skipped) == (60, ("attack",))
    across = next(s for s in Report.of(["runs"]).sheets if s.title == "across conditions")
    assert not any(method == "rnn" for method, _ in across.best)


def test_a_method_gains_no_interquartile_mean_by_skipping():
    attacks = [f"attack_{number}" for number in range(4)]
    upstream("mlp", 0, flat(60, **{name: {"score": 0} for name in attacks}))
    upstream("rnn", 0, flat(50, **{name: {"skipped": "why"} for name in attacks}))
    means = {name: row["IQM"] for name, row in sheet("interquartile mean").items()}
    assert (means["mlp"].value, means["rnn"].value) == (60, 50)
    assert means["mlp"].skipped == tuple(attacks)


@pytest.mark.slow
def test_a_new_report_removes_only_the_stale_files_of_the_last():
    study("a", "Hopper-v5", 60)
    Report.of(["runs"]).write(Path("out"))
    edited = Path("out/tables/g_Hopper-v5_ranking.tex")
    edited.write_text(edited.read_text() + "% mine")
    own = Path("out/figures/mine.png")
    own.write_bytes(Path("out/figures/g_Hopper-v5_iqm.png").read_bytes())
    study("a", "Walker2d-v5", 50)
    Report.of(["runs/a_walker2d"]).write(Path("out"))
    assert {path for path in Path("out").glob("*/*") if "Walker2d" not in path.name} == {
        edited,
        own,
    }
    assert Path("out/figures/g_Walker2d-v5_iqm.pdf").exists()


def test_methods_are_chosen_ordered_and_renamed():
    for method, score in (("a", 1), ("lr=1", 2), ("z", 3)):
        study(method, "Hopper-v5", score)
    upstream("unlike", 0, flat(0), grid="g", episodes=1)
    report = Report.of(["runs"], ["z=a", "lr=1", "a=Ours (k=2)"])
    table = next(sheet for sheet in report.sheets if sheet.title == "by condition")
    assert [(name, cell.value) for name, cell in table.rows["a"].items()] == [
        ("a", 3),
        ("lr=1", 2),
        ("Ours (k=2)", 1),
    ]


@pytest.mark.parametrize(
    ("methods", "problem"),
    [
        (["pppo=PPO"], "Did you mean 'ppo'"),
        (["ppo=sac", "sac"], "two methods would be called 'sac'"),
        (["ppo", "ppo=PPO"], "listed twice"),
        (["ppo="], "no new name"),
    ],
)
def test_a_bad_choice_of_methods_is_refused(methods, problem):
    study("ppo", "Hopper-v5", 1)
    study("sac", "Hopper-v5", 2)
    with pytest.raises(InputError, match=problem):
        Report.of(["runs"], methods)


def test_symbols_are_spelt_out_but_never_merged_with_a_word():
    channels = {"x": "theta_o", "y": "theta_a", "z": "action"}
    upstream("ppo", 0, {name: {"score": 1, "channel": c} for name, c in channels.items()})
    assert list(sheet("by channel")["ppo"]) == ["observation", "theta_a (action)", "action"]


def test_a_profile_weighs_tasks_equally_and_leaves_out_skipped_cells():
    tasks = [np.array([[0, 10, np.nan], [10, 10, np.nan]]), np.zeros((2, 9))]
    share, sd = performance_profile(tasks, np.array([-1, 0, 10]))
    assert list(share) == [1, 0.375, 0]
    assert sd == pytest.approx([0, np.std([0.5, 1], ddof=1) / 2, 0])


@pytest.mark.slow
def test_the_heat_map_goes_by_severity_within_each_axis():
    upstream("ppo", 0, part1())
    plot = drawn("heatmap")
    names = texts(plot.get_xticklabels())
    assert names[:9] == ["nominal", *(f"gravity_{f / 10}" for f in (6, 7, 8, 9, 11, 12, 13, 14))]
    assert list(plot.collections[0].get_array()[0]) == [part1()[name]["score"] for name in names]


@pytest.mark.slow
def test_the_figures_show_the_tables_numbers():
    for seed in range(5):
        shifts = {"theta_p": 40 + seed, "theta_a": 20, "compound": 8}
        cells = {name: {"score": score, "channel": name} for name, score in shifts.items()}
        upstream("ppo", seed, {"nominal": {"score": 80}} | cells)
    channels = drawn("channels")
    assert texts(channels.get_yticklabels()) == ["dynamics", "action", "compound"]
    assert [bar.get_width() for bar in channels.patches] == [42, 20, 8]
    assert [bar.get_width() for bar in drawn("retention").patches] == pytest.approx(
        [52.5, 25, 10, 13.125]
    )
    (interval,) = drawn("iqm").collections[0].get_segments()
    assert tuple(interval[:, 0]) == sheet("interquartile mean")["ppo"]["IQM"].interval
    profile = drawn("profile").lines[0]
    assert np.interp([10, 30], *profile.get_data()) == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.slow
def test_every_format_opens_with_the_ranking_and_the_csv_has_each_seed(capsys):
    for method, score in (("a", 10), ("b", 20)):
        for seed in (3, 4):
            upstream(method, seed, {"x": {"score": score + seed, "cvar": -seed}}, grid="my grid")
    assert main(["runs", "--out", "out", "--methods", "a", "b=Ours"]) == 0
    assert capsys.readouterr().out.splitlines()[4].split()[:5] == ["Ours", "1", "23.5", "±", "0.7"]
    assert re.search("<t[dh]>(a|Ours)<", Path("out/report.html").read_text())[1] == "Ours"
    assert "| Ours | 1 | **23.5 ± 0.7** |" in Path("out/report.md").read_text().split("## ")[1]
    table = Path("out/tables/my-grid_Hopper-v5_ranking.tex").read_text()
    assert r"\label{tab:my-grid_Hopper-v5_ranking}" in table
    assert r"Ours & 1 & \textbf{23.5 $\pm$ 0.7}" in table
    assert len(list(Path("out/tables").iterdir())) == len(Report.of(["runs"]).sheets)
    with Path("out/report.csv").open() as file:
        rows = [(r["method"], r["train_seed"], r["score"], r["cvar"]) for r in csv.DictReader(file)]
    assert rows == [
        ("a", "3", "13.0", "-3.0"),
        ("a", "4", "14.0", "-4.0"),
        ("Ours", "3", "23.0", "-3.0"),
        ("Ours", "4", "24.0", "-4.0"),
    ]


def large_tables():
    names = [*(f"method_{n}" for n in range(7)), "PPO (λ=0.9) & 5%", "[a]_very_long_name" * 4]
    for number, name in enumerate(names):
        for seed in range(2):
            cells = {f"c{n}": {"score": -1000 * number - 10 * n - seed} for n in range(45)}
            upstream(name, seed, cells)
    sheets = Report.of(["runs"]).sheets
    return {sheet.title: latex.table(sheet, f"t{place}") for place, sheet in enumerate(sheets)}


@pytest.mark.slow
def test_a_table_larger_than_a_page_is_split_and_loses_no_cell():
    table = large_tables()["by condition"]
    assert table.count(r"\begin{table*}") > 1
    assert table.count(r"\label") == 1
    assert len(set(re.findall(r"\d+\.5 \$\\pm", table))) == 9 * 45
    assert table.count(r"\textbf") == 45


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_tables_compile_and_fit_two_columns():
    body = "\\clearpage\n".join(large_tables().values())
    start = r"\documentclass[twocolumn,11pt]{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(rf"{start}{body}\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, check=True)
    assert not re.findall("Overfull.*|Float too large.*", Path("paper.log").read_text("latin-1"))
