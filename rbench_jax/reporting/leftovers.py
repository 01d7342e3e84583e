"""Remove an earlier report's tables and figures, so that a paper cannot include a stale one."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from rbench_jax.files.atomic import replacing

#: A line for each table and figure of the latest report.
_WRITTEN = ".written"


def _line(path: Path) -> str:
    return f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.parent.name}/{path.name}"


def clear_leftovers(out: Path, written: Collection[Path]) -> None:
    """Remove what the last report wrote and this one did not. A file that was edited stays."""
    listing = out / _WRITTEN
    earlier = listing.read_text("utf-8", "replace").splitlines() if listing.exists() else []
    for path in [*out.glob("tables/*"), *out.glob("figures/*")]:
        if path not in written and path.is_file() and _line(path) in earlier:
            path.unlink()
    with replacing(listing) as file:
        file.writelines(f"{_line(path)}\n" for path in written)
