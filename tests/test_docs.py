"""The manual's examples run and print what it shows, and its links lead somewhere."""

import argparse
import re
import shlex
from pathlib import Path

import pytest

from rbench_jax.__main__ import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def commands(code):
    """The arguments of each call of rbench. A synopsis, which has brackets, is none."""
    for line in code.replace("\\\n", "").replace("&&", "\n").splitlines():
        if call := re.match(r"\s*(?:rbench |python -m rbench_jax\.)([^\[>]*)$", line):
            yield shlex.split(call[1], comments=True)


def shape(line):
    """Digits, and with them the causes of falls, vary from one processor to another."""
    line = re.sub(r"\(\w+ \d+%.*\)", "", line)
    return re.sub(r"-+", "-", re.sub(r"[-+]?\d+(\.\d+)?(?![\w.])", "0", line)).split()


def follow(text, capsys):
    """Do what a page says, and find each line of output that it shows."""
    names = {}
    printed = []
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "yaml":
            Path(re.findall(r"`(\w+\.yaml)`", text[: block.start()])[-1]).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for arguments in commands(code):
                assert main(arguments) == 0, arguments
        else:
            for line in set(code.splitlines()) - {"", "..."}:
                assert shape(line) in printed, line
        printed = [shape(line) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.slow
def test_the_readmes_first_screen_and_the_tutorial(capsys):
    Path("checkpoints").symlink_to(ROOT / "checkpoints")
    follow((ROOT / "README.md").read_text().split("## Install")[0], capsys)
    follow((ROOT / "docs/tutorial.md").read_text(), capsys)
    assert Path("rbench_report/report.html").exists()
    assert Path("hopper.png").exists()


class Parsed(Exception):
    pass


@each_page
def test_every_command_has_real_flags_and_all_python_compiles(page, monkeypatch):
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(*arguments):
        raise Parsed(parse(*arguments))

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            compile(code, page.name, "exec")
        for arguments in commands(code) if language == "sh" else ():
            with pytest.raises(Parsed):
                main(arguments)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
