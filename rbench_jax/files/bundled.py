"""The cards, grids and runs that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent

TASKS = _ROOT / "configs" / "tasks"
GRIDS = _ROOT / "configs" / "grids"
RUNS = _ROOT / "checkpoints"


def names(folder: Path) -> list[str]:
    """The names of the cards or grids in one of these folders."""
    return sorted(path.stem for path in folder.glob("*.yaml"))
