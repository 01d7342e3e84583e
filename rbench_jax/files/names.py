"""Users' text as a file name, or as a cell of a spreadsheet."""

import re

from rbench_jax.files.digest import digest

_LONGEST = 120  # bytes, which leaves room for suffixes on any file system


def file_name(text: str) -> str:
    """The text itself where that is safe. Otherwise a safe likeness, kept distinct by a digest."""
    replaced = re.sub(r"[^\w.=+ ,()-]|^[. -]|[. ]$", "_", text)
    safe = replaced.encode()[:_LONGEST].decode(errors="ignore")
    return text if safe == text else f"{safe}-{digest(text)[:8]}"


def csv_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless it is marked as text."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def family(env_id: str) -> str:
    """A Gymnasium id without its version."""
    return re.sub(r"-v\d+\w*$", "", env_id)
