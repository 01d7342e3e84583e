"""A sheet as a booktabs table that fits a paper of two columns. Names stay text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from rbench_jax.files.printable import printable
from rbench_jax.reporting.formats import best_places, caption, heading, text_rows
from rbench_jax.reporting.sheets import Sheet

#: Widths in points: those of ACL's style, which is among the narrowest.
_COLUMN = 219
_PAGE = 455
#: Of \footnotesize, in an 11-point paper.
_FONT_SIZE = 9
_GAP = 8
#: A float cannot run over the page.
_MOST_LINES = 40
_LONGEST_LINE = 32
#: LaTeX can hold back only some 50 floats, so a \clearpage follows this many tables or parts.
FLOATS_HELD = 6

_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # At the start of a row, these would modify the \\ that ends the row before.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        # pdfLaTeX has Greek only as mathematics. Unicode spells lambda without the b.
        **{
            letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
            for letter in "αβγδεζηθικλμνξπρστυφχψω"
        },
    }
)


class _Cell(NamedTuple):
    lines: list[str]
    is_best: bool

    @property
    def width(self) -> float:
        """An estimate in points, on the wide side for Computer Modern."""
        ems = max(sum(map(_ems, line)) for line in self.lines)
        return _FONT_SIZE * ems * (1.15 if self.is_best else 1)

    def source(self, side: str) -> str:
        text = r"\\".join(map(_escaped, self.lines))
        if len(self.lines) > 1:
            text = rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"
        return rf"\textbf{{{text}}}" if self.is_best else text


#: The rows of one tabular, with the heading first.
_Block = list[list[_Cell]]


@cache
def _ems(character: str) -> float:
    if character in " .,:;'()[]-fijlrt":
        return 0.36
    if character in "MW@":
        return 1.05
    return 0.54 if re.match("[a-ln-vx-z0-9_*]", character) else 0.82


def _escaped(text: str) -> str:
    escaped = printable(text).translate(_ESCAPES)
    return re.sub(r"(?<![^\s\]}])-(?=\d)", "$-$", escaped)


def _cells(sheet: Sheet) -> _Block:
    best = best_places(sheet)
    return [
        [
            _Cell(textwrap.wrap(printable(text), _LONGEST_LINE) or [""], (row, column) in best)
            for column, text in enumerate(texts)
        ]
        for row, texts in enumerate(text_rows(sheet, sheet.columns))
    ]


def _width(block: _Block) -> float:
    columns = zip(*block, strict=True)
    return sum(max(cell.width for cell in column) + _GAP for column in columns) - _GAP


def _height(block: _Block) -> int:
    """In lines, with two for the rules and the space after."""
    return 2 + sum(max(len(cell.lines) for cell in row) for row in block)


def _by_columns(block: _Block) -> Iterator[_Block]:
    """Parts that are no wider than the page. Each has the rows' names."""
    first = 1
    for end in range(2, len(block[0])):
        if _width([[row[0], *row[first : end + 1]] for row in block]) > _PAGE:
            yield [[row[0], *row[first:end]] for row in block]
            first = end
    yield [[row[0], *row[first:]] for row in block]


def _by_rows(block: _Block) -> Iterator[_Block]:
    """Parts that are no higher than the page. Each has the heading."""
    head, *body = block
    part = [head]
    for row in body:
        if len(part) > 1 and _height([*part, row]) > _MOST_LINES:
            yield part
            part = [head]
        part.append(row)
    yield part


def _floats(blocks: Sequence[_Block]) -> list[list[_Block]]:
    """As many blocks in each as fit on a page."""
    floats = [[blocks[0]]]
    for block in blocks[1:]:
        if sum(map(_height, [*floats[-1], block])) > _MOST_LINES:
            floats.append([])
        floats[-1].append(block)
    return floats


def _tabular(block: _Block) -> str:
    sides = "l" + "r" * (len(block[0]) - 1)
    head, *body = (" & ".join(map(_Cell.source, row, sides)) + r" \\" for row in block)
    begin = rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}"
    return "\n".join(
        [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def table(sheet: Sheet, label: str) -> str:
    """One float or, for a table that is larger than a page, several. The first has the label."""
    blocks = [block for part in _by_columns(_cells(sheet)) for block in _by_rows(part)]
    environment = "table" if max(map(_width, blocks)) <= _COLUMN else "table*"
    title = _escaped(heading(sheet))
    captions = (
        rf"\caption{{{title}. {_escaped(caption(sheet))}}}" + "\n" + rf"\label{{tab:{label}}}"
    )
    lines = []
    for number, members in enumerate(_floats(blocks), 1):
        lines += [
            rf"\begin{{{environment}}}[tp]",
            r"\centering",
            captions,
            rf"\smallskip\footnotesize\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}",
            "\n\\par\\medskip\n".join(map(_tabular, members)),
            rf"\end{{{environment}}}",
        ]
        if number % FLOATS_HELD == 0:
            lines.append(r"\clearpage")
        captions = rf"\caption{{{title}, continued.}}"
    return "\n".join(lines) + "\n"
