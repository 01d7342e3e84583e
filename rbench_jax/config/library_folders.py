"""The log folders of RL Zoo, Stable-Baselines3's callbacks, CleanRL and rsl_rl, read as runs."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rbench_jax.config.checkpoint_names import checkpoints_among
from rbench_jax.config.recorded_task import recorded_env_id
from rbench_jax.errors import InputError
from rbench_jax.files.training_seed import SEED_FOLDER, seed_in_config, seed_in_path
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.policies import rsl_rl
from rbench_jax.policies.formats.archive import parse_json, read_member, reading
from rbench_jax.policies.zoo import read_settings

_ENV_ID = r"[\w-]+-v\d+"
_CALLBACK_FILE = re.compile(r"(?P<prefix>.+)_\d+_steps\.zip")
_CLEANRL_FILE = re.compile(r".+\.cleanrl_model|\w+_continuous_action\w*(\.pth?)?")
_CHECKPOINT = re.compile(
    rf"{_CALLBACK_FILE.pattern}|best_model\.zip|{_CLEANRL_FILE.pattern}|model_\d+\.pt"
)
_ZOO_FOLDER = re.compile(rf"(?P<env_id>{_ENV_ID})_\d+(_[\da-f-]{{36}})?")
_CLEANRL_FOLDER = re.compile(rf"{_ENV_ID}__(?P<method>.+)__(?P<seed>\d+)__\d+")
_RSL_RL_FOLDER = re.compile(r"(\d{4}-\d\d-\d\d|[A-Z][a-z]{2}\d\d)_\d\d-\d\d-\d\d_?(?P<label>.*)")
_PART_OF_A_RUN = re.compile(
    r"(saved_|best_|final_)?(checkpoints?|ckpts?|models?)|best|eval|logs?", re.IGNORECASE
)


@dataclass(frozen=True)
class LibraryFolder:
    """A training run as a library left it."""

    folder: Path
    #: The checkpoints that were saved during training.
    saved: list[Path]
    #: The one that was saved after it, if its name does not say so.
    final: Path | None

    @property
    def files(self) -> list[Path]:
        """All its checkpoints."""
        return [*self.saved, self.final] if self.final else self.saved

    def config(self) -> dict[str, object]:
        """What the files record, as a run's config would say it."""
        if not self.files:
            raise InputError("holds no checkpoint. Training may have stopped before it saved one")
        has_only_best = [path.stem for path in self.files] == ["best_model"]
        return {
            "name": self._method(),
            "algorithm": {"checkpoint": "best" if has_only_best else "last"},
            "task": recorded_env_id(self.files[-1]),
            "train": {"seed": self._seed()},
        }

    def _method(self) -> str:
        """The algorithm or the experiment, without what tells its seeds apart."""
        folder = self.folder.resolve()
        if algorithm := self._zoo_arguments().get("algo"):
            return str(algorithm)
        if _ZOO_FOLDER.fullmatch(folder.name):
            return folder.parent.name
        if named := _CLEANRL_FOLDER.fullmatch(folder.name):
            return named["method"]
        if named := _RSL_RL_FOLDER.fullmatch(folder.name):
            return _without_seed(f"{folder.parent.name}_{named['label']}")
        names = [folder.name, *(parent.name for parent in folder.parents)]
        if is_part_of_a_run(folder):
            names = [*sorted(_prefixes(self.saved) - {"rl_model"}), *names]
        telling = (name for name in map(_without_seed, names) if not _PART_OF_A_RUN.fullmatch(name))
        return next(filter(None, telling), folder.name)

    def _seed(self) -> int | None:
        """The training seed, from the library's settings or else from the folder's name."""
        folder = self.folder.resolve()
        if named := _CLEANRL_FOLDER.fullmatch(folder.name):
            return int(named["seed"])
        seeds = map(seed_in_config, self._settings())
        return next((seed for seed in seeds if seed is not None), seed_in_path(folder))

    def _zoo_arguments(self) -> dict[str, object]:
        """They lie in `<env>/`, or at the top in the Hub's layout."""
        paths = [*self.folder.glob("*-v[0-9]*/args.yml"), self.folder / "args.yml"]
        return read_settings(paths[0])

    def _settings(self) -> Iterator[object]:
        yield self._zoo_arguments()
        yield from map(read_yaml, self.folder.glob(rsl_rl.SETTINGS))
        if self.files[-1].suffix == ".zip":
            with reading(self.files[-1]), zipfile.ZipFile(self.files[-1]) as archive:
                data = parse_json(read_member(archive, "data"))
            yield data


def is_part_of_a_run(folder: Path) -> bool:
    """Whether its name, such as `checkpoints`, shows that it belongs to the folder above."""
    return bool(_PART_OF_A_RUN.fullmatch(folder.name))


def _without_seed(name: str) -> str:
    return re.sub(rf"[-_]*{SEED_FOLDER.pattern}", "", name, flags=re.IGNORECASE).strip("-_")


def _prefixes(paths: list[Path]) -> set[str]:
    return {named["prefix"] for path in paths if (named := _CALLBACK_FILE.fullmatch(path.name))}


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in folder.walk():
        folders[:] = filter(_PART_OF_A_RUN.fullmatch, folders)
        yield from (parent / name for name in files)


def _is_zoo_model(path: Path) -> bool:
    """`<env>.zip` has its settings in `<env>/`. On the Hub, `<algo>-<env>.zip` lies beside them."""
    settings = [path.with_suffix("") / "config.yml", path.parent / "args.yml"]
    return bool(re.fullmatch(rf"{_ENV_ID}\.zip", path.name)) and any(map(Path.is_file, settings))


def _is_named_as_a_run(folder: Path) -> bool:
    """Such a folder is a run even if training stopped before it saved anything."""
    if named := _ZOO_FOLDER.fullmatch(folder.name):
        return (folder / named["env_id"]).is_dir()
    return bool(_CLEANRL_FOLDER.fullmatch(folder.name))


def library_folder(folder: Path) -> LibraryFolder | None:
    """The run in a folder, if its names are those that one of the libraries gives."""
    files = sorted(_files_in(folder))
    known = [path for path in files if _CHECKPOINT.fullmatch(path.name) or _is_zoo_model(path)]
    if not (known or _is_named_as_a_run(folder.resolve())):
        return None
    # Any other file of their kind may be a later checkpoint, so it must not be passed over.
    suffixes = {path.suffix for path in known}
    saved = checkpoints_among([path for path in files if path.suffix in suffixes])
    prefixes = _prefixes(saved)
    finals = [path for path in saved if _is_zoo_model(path) or {path.stem} == prefixes]
    final = finals[0] if len(finals) == 1 else None
    return LibraryFolder(folder, [path for path in saved if path != final], final)
