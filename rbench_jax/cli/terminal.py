"""Rich, set up for the commands: styled in a terminal, and plain in a pipe or a file."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rbench_jax.files.printable import printable

#: Rich wraps and cuts cells to fit its console. A number must stay whole, so nothing is too wide.
_UNLIMITED = 10**9
_RULE_UNDER_HEADING = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def table(rows: Sequence[Sequence[object]], left: Sequence[int] = (0,), plain: bool = False) -> str:
    """Lay out a table for standard output.

    The first row is the heading. Columns in `left` are aligned left, and the others right.
    A `plain` table has no styles, even in a terminal.
    """
    # Rich reads markup and emoji codes in a `str`, but not in a `Text`.
    heading, *body = ([Text(printable(cell)) for cell in row] for row in rows)
    layout = Table(box=_RULE_UNDER_HEADING, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for column, title in enumerate(heading):
        layout.add_column(title, justify="left" if column in left else "right", no_wrap=True)
    for row in body:
        layout.add_row(*row)
    console = Console(
        force_terminal=sys.stdout.isatty() and not plain,
        force_jupyter=False,
        width=_UNLIMITED,
        height=_UNLIMITED,
    )
    with console.capture() as captured:
        console.print(layout)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
