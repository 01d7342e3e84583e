"""Run directories, and the rules that say which of their checkpoints are scored."""

from dataclasses import dataclass
from pathlib import Path

from rbench_jax.config import checkpoint_names
from rbench_jax.config.grid import Grid, checked_grid, load_grid
from rbench_jax.config.library_folders import LibraryFolder, library_folder
from rbench_jax.config.run_config import RunConfig, parse_config, refuse_misplaced_keys
from rbench_jax.errors import InputError, located
from rbench_jax.files.training_seed import SEED_FOLDER
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.tasks.card import TaskCard, load_card, parse_card

CONFIG = "config.yaml"


@dataclass(frozen=True)
class Run:
    """A folder with a config, and checkpoints under `ckpt/`; or a library's log folder."""

    folder: Path
    #: None if the config was made from a library's own files.
    config_path: Path | None
    config: RunConfig
    written: dict[str, object]
    library: LibraryFolder | None = None

    @classmethod
    def open(cls, folder: Path, config_path: Path | None = None) -> Run:
        """The run as its config is read, which is all that a replay of its results needs."""
        if not folder.is_dir():
            if folder.exists():
                raise InputError("is a file. Score it with --policy and --task", str(folder))
            raise InputError("no such folder. Check the path", str(folder))
        library = as_library_folder(folder)
        if library and not (config_path or _names_a_task(folder / CONFIG)):
            with located(folder):
                written = library.config()
                return cls(folder, None, parse_config(written), written, library)
        config_path = config_path or folder / CONFIG
        with located(config_path):
            written = read_yaml(config_path)
            return cls(folder, config_path, parse_config(written), written, library)

    def checked(self) -> Run:
        """The same run, unless its config has a setting for scoring that would be passed over."""
        with located(self.place):
            refuse_misplaced_keys(self.written, self.config, self.card)
        return self

    @property
    def place(self) -> Path:
        """What a message about its settings points to."""
        return self.config_path or self.folder

    @property
    def method(self) -> str:
        """The config's name or else the folder's, passing over one such as `seed0`."""
        if self.config.name:
            return self.config.name
        folder = self.folder.resolve()
        return folder.parent.name if SEED_FOLDER.fullmatch(folder.name) else folder.name

    def card(self) -> TaskCard:
        """The task that the config gives."""
        if self.config.task is None and self.config_path is None:
            raise InputError("its files do not record their task. Pass --task", str(self.folder))
        with located(self.place), located("task"):
            if self.config.task is None:
                raise InputError("missing. Add a task card there, or pass --task")
            if isinstance(self.config.task, str):
                return load_card(self._beside_config(self.config.task))
            return parse_card(self.config.task, self.place.parent)

    def grid(self) -> Grid | None:
        """The grid that the config gives, if any."""
        with located(self.place), located("eval"):
            if not self.config.eval:
                return None
            if isinstance(self.config.eval, str):
                return load_grid(self._beside_config(self.config.eval))
            source = f"{self.place}, eval"
            return checked_grid(self.config.eval, source, self.place.parent)

    def _beside_config(self, name: str) -> str | Path:
        """A file that the config names is looked for beside it, before the working directory."""
        path = self.place.parent / name
        return path if path.suffix and path.is_file() else name

    @property
    def _checkpoint_folder(self) -> Path:
        return self.folder if self.library else self.folder / "ckpt"

    def _saved(self) -> list[Path]:
        if self.library:
            return self.library.saved
        return checkpoint_names.checkpoints_among(list((self.folder / "ckpt").iterdir()))

    def unnumbered(self) -> list[Path]:
        """What the rule `last` passes over as saved before training."""
        return list(filter(checkpoint_names.is_untrained, self._saved()))

    def steps(self) -> dict[Path, int | None]:
        """Every checkpoint, with the training step in its name."""
        with located(self._checkpoint_folder):
            steps = checkpoint_names.steps(self._saved())
        return steps | {self.library.final: None} if self.library and self.library.final else steps

    def checkpoints(self, rule: str) -> list[Path]:
        """The checkpoints that `rule` takes, in training order."""
        if self.library and self.library.final and rule in ("last", "last:1"):
            return [self.library.final]
        with located(self._checkpoint_folder):
            if rule == "best":
                return [checkpoint_names.best(self._saved())]
            return checkpoint_names.latest(self._saved(), int(rule.partition(":")[2] or 1))


def _names_a_task(config: Path) -> bool:
    """Other tools write a `config.yaml` too."""
    written = read_yaml(config) if config.is_file() else None
    return isinstance(written, dict) and "task" in written


def has_own_layout(folder: Path) -> bool:
    """Whether it has both a config and `ckpt/`."""
    return (folder / CONFIG).is_file() and (folder / "ckpt").is_dir()


def as_library_folder(folder: Path) -> LibraryFolder | None:
    """A run in our own layout is never read as a library's, since its config would be lost."""
    run = folder.parent if folder.name == "ckpt" else folder
    return None if has_own_layout(run) else library_folder(folder)


def is_run(path: Path) -> bool:
    """Whether the path looks like a run directory or a library's log folder."""
    return (path / CONFIG).is_file() or (path / "ckpt").is_dir() or bool(as_library_folder(path))
