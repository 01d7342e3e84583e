"""Users' text as a file name."""

import re

from rbench_jax.files.digest import digest

_LONGEST = 120  # bytes, which leaves room for suffixes on any file system


def file_name(text: str) -> str:
    """The text itself where that is safe. Otherwise a safe likeness, kept distinct by a digest."""
    safe = re.sub(r"[^\w.=+ ,()-]|^[. -]|[. ]$", "_", text).encode()[:_LONGEST].decode(errors="ignore")
    return text if safe == text else f"{safe}-{digest(text)[:8]}"
