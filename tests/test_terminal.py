"""Tables and progress, in a pipe and in a terminal."""

import sys
from pathlib import Path

import pytest

from rbench_jax import Result
from rbench_jax.cli import tables
from rbench_jax.cli.progress import ShownProgress
from rbench_jax.cli.terminal import table

STORED = Path(__file__).parent / "fixtures/stored/ppo_hopper/seed0/eval/sample.json"


@pytest.fixture(autouse=True)
def narrow_colour_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("FORCE_COLOR", "1")


def test_a_piped_table_is_plain_and_aligned(capsys):
    assert table([["name", "score"], ["重力", 1.5], ["a", 100.25]]).splitlines() == [
        "name   score",
        "------------",
        "重力     1.5",
        "a     100.25",
    ]


@pytest.mark.parametrize(
    "name", ["[bold]a[/bold]", "[/]", ":smile:", "a\\", "long name " * 50 + "!"]
)
def test_a_name_is_neither_markup_nor_cut(name, capsys):
    heading, _, row = table([[name, "score"], [name, 1]]).splitlines()
    assert heading == f"{name}  score"
    assert row == f"{name}      1"


def test_control_characters_are_spelled_out(capsys):
    assert table([["name"], ["a\x1b[2J\nb"]]).splitlines()[-1] == r"a\x1b[2J\nb"


def test_a_result_shows_skipped_and_diverged_conditions(capsys):
    data = Result.load(STORED).data
    data["conditions"]["attack"] = {"skipped": "why"}
    data["conditions"]["light"] |= {"score": None, "diverged": 1, "n_episodes": 2}
    lines = "\n".join(tables.describe(Result(data))).splitlines()
    rows = [line.split() for line in lines]
    assert ["attack", "skipped"] in rows
    assert ["light", "1/2", "diverged"] in rows
    assert ["nominal", f"{data['conditions']['nominal']['score']:.1f}"] in [row[:2] for row in rows]
    assert "* leaves out attack, which was skipped: why" in lines


def show_a_rollout():
    progress = ShownProgress()
    progress.compiling()
    for done in (0, 2000, 2000):
        progress.episodes(done, 2000)
    return progress


def test_progress_in_a_log_is_a_few_plain_lines(capsys):
    show_a_rollout().clear()
    assert capsys.readouterr() == ("", "compiling\nepisodes 0/2,000\nepisodes 2,000/2,000\n")


def test_progress_in_a_terminal_never_leaves_the_cursor_hidden(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    progress = show_a_rollout()
    drawn = capsys.readouterr().err
    progress.clear()
    assert "episodes 2,000/2,000" in drawn
    assert "\n" not in drawn
    assert drawn.rfind("\x1b[?25h") > drawn.rfind("\x1b[?25l")
