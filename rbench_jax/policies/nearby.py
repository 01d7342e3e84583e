"""The files that lie around a checkpoint, and what their names say."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path

from rbench_jax.policies.normalizer_signs import has_likely_name, holds_weights

# A folder with only these words and numbers in its name holds checkpoints, and the rest of the
# run lies further up.
_CHECKPOINT_WORD = re.compile(
    r"(saved?|best|final|trained)?(ckpts?|checkpoints?|snapshots?|models?|weights|polic(y|ies)"
    r"|actors?|agents?|networks?|export(s|ed)?|deploy|onnx|nn)?|last|latest"
    r"|global|steps?|epoch|iter(ation)?|update|[km]|\d+"
)
_ENV_ID = re.compile(r"[A-Za-z][A-Za-z0-9]*-v\d")
_COUNT_OR_HASH = re.compile(r"[0-9a-f]{8,}|\d+")
#: Where more names than this differ only in their numbers, a few of them stand for the rest.
_LONGEST_SERIES = 16
_EXTENSIONS = re.compile(
    r"(\.(zip|pt|pth|tar|onnx|npz|npy|pkl|pickle|p|joblib|json|ya?ml|toml|csv|tsv|txt|\w*model))+$"
)
_STATISTICS_WORD = re.compile(
    r"vec(env)?|(vec|obs|state)?(norm|normali[sz](e|er|ation)|rms|stats)|statistics|scaler|"
    r"obs?|observations?|state|reward|running|mean|std|z?filter"
)
_FILLER_WORDS = {"model", "policy", "actor", "agent", "rl", "ckpt", "checkpoint", "env"}
_FILLER_WORDS |= {"step", "steps"}
_STAGE_WORDS = {"best", "final", "last", "latest", "update", "epoch", "iter", "k", "m"}


class Surroundings:
    """The folders around a checkpoint. Each is listed once, however many files it has."""

    def __init__(self, checkpoint: Path) -> None:
        self.checkpoint = checkpoint
        self._listings: dict[Path, dict[Path, bool]] = {}
        self._levels = _run_levels(checkpoint)
        self._zoo_folders = [folder for folder in map(self._zoo_folder, self._levels) if folder]

    def files_in(self, folder: Path) -> list[Path]:
        """Its files, but for hidden ones such as macOS's `._` copies."""
        return [path for path, is_folder in self._listing(folder).items() if not is_folder]

    def folders_in(self, folder: Path) -> list[Path]:
        """Its subfolders, but for hidden ones."""
        return [path for path, is_folder in self._listing(folder).items() if is_folder]

    @functools.cached_property
    def near(self) -> list[Path]:
        """Where the files that go with the checkpoint may lie, nearest first."""
        path = self.checkpoint
        folders = [path.parent / path.stem]
        for level in self._levels:
            folders += [folder for folder in self._zoo_folders if folder.parent == level]
            folders.append(level)
        if path.is_symlink():
            folders.append(path.resolve().parent)
        for level in self._levels:
            folders += self._statistics_folders(level)
        distinct: dict[Path, Path] = {}
        for folder in filter(Path.is_dir, folders):
            distinct.setdefault(folder.resolve(), folder)
        return list(distinct.values())

    @functools.cached_property
    def further(self) -> list[Path]:
        """Folders that may be part of its run, though their names do not show it."""
        folders = [
            folder
            for level in self._levels
            for folder in self.folders_in(level)
            if not re.search(r"\d", _ENV_ID.sub("", folder.name))
            and any(map(has_likely_name, self.files_in(folder)))
            and not self._holds_a_policy(folder)
        ]
        for level in self._levels:
            for folder in self._statistics_folders(level):
                folders += self.folders_in(folder)
        if len(self._levels) == 1:
            above = _above(self.checkpoint.parent)
            folders += [above, *self._env_folders(above), *self._statistics_folders(above)]
        return [folder for folder in folders if folder not in self.near]

    def is_its_folder(self, folder: Path) -> bool:
        """Whether a folder's name shows that what it holds goes with the checkpoint."""
        path = self.checkpoint
        if folder == path.parent / path.stem:
            return True
        return folder in self._zoo_folders and series(path) <= series(folder)

    def _listing(self, folder: Path) -> dict[Path, bool]:
        """Whether each entry is a folder."""
        if folder not in self._listings:
            _, folders, files = next(os.walk(folder), ("", [], []))  # none if it may not be read
            subfolders = [folder / name for name in _thinned(folders, self.checkpoint)]
            others = [folder / name for name in _thinned(files, self.checkpoint)]
            regular = [path for path in others if os.path.isfile(path)]
            self._listings[folder] = dict.fromkeys(subfolders, True) | dict.fromkeys(regular, False)
        return self._listings[folder]

    def _holds_a_policy(self, folder: Path) -> bool:
        """Then the statistics in it are that policy's."""
        inner = filter(_is_checkpoint_folder, self.folders_in(folder))
        return any(map(holds_weights, self.files_in(folder))) or any(
            not subfolder.is_symlink() and self._holds_a_policy(subfolder) for subfolder in inner
        )

    def _statistics_folders(self, level: Path) -> list[Path]:
        """Such as `stats/`. One with a policy in it, as `norm/` may be, is another run."""
        return [
            folder
            for folder in self.folders_in(level)
            if words(folder)
            and all(map(_STATISTICS_WORD.fullmatch, words(folder)))
            and not self._holds_a_policy(folder)
        ]

    def _env_folders(self, level: Path) -> list[Path]:
        """RL Zoo keeps a run's settings in `<env>/`, beside `<env>.zip` and its other saves."""
        named = _ENV_ID.search(self.checkpoint.name)
        return [
            folder
            for folder in self.folders_in(level)
            if _ENV_ID.search(folder.name)
            and (not named or named[0].lower() in folder.name.lower())
            and (folder / "config.yml" in self.files_in(folder) or not self._holds_a_policy(folder))
        ]

    def _zoo_folder(self, level: Path) -> Path | None:
        folders = self._env_folders(level)
        return folders[0] if len(folders) == 1 else None


def _above(folder: Path) -> Path:
    """The parent, as a relative path if the folder's is one and shows it."""
    return folder.parent if folder.name not in ("", "..") else folder.resolve().parent


def _run_levels(checkpoint: Path) -> list[Path]:
    """The checkpoint's folder and those above it, up to the first that is not for checkpoints."""
    levels = [checkpoint.parent]
    if (checkpoint.parent / "_stable_baselines3_version").is_file():  # an unpacked zip
        levels.append(_above(levels[-1]))
    while _is_checkpoint_folder(levels[-1]):
        levels.append(_above(levels[-1]))
        # Above a run's own config lie other runs, even if their folder is called `models`.
        if (levels[-1] / "config.yaml").is_file():
            break
    return levels


def _is_checkpoint_folder(folder: Path) -> bool:
    """A bare number is a step in `ckpt/1000`, but a run in `runs/1`."""
    folder = folder if folder.name not in ("", "..") else folder.resolve()
    if folder.name.isdecimal():
        return _is_checkpoint_folder(_above(folder))
    return bool(words(folder)) and all(map(_CHECKPOINT_WORD.fullmatch, words(folder)))


def _numbers(name: str) -> list[str]:
    return [number.lstrip("0") for number in _COUNT_OR_HASH.findall(name)]


def _thinned(names: list[str], checkpoint: Path) -> list[str]:
    """Of a long series, only the first, the last and those with the checkpoint's numbers."""
    by_pattern = defaultdict(list)
    for name in names:
        if not name.startswith("."):
            by_pattern[_COUNT_OR_HASH.sub("#", name)].append(name)
    ours = set(_numbers("/".join(checkpoint.parts[-2:])))
    kept = set()
    for alike in by_pattern.values():
        if len(alike) <= _LONGEST_SERIES:
            kept.update(alike)
            continue
        # Of two names of one pattern, the longer has the larger number.
        in_order = sorted(sorted(alike), key=len)
        kept.update(in_order[:1], in_order[-1:])
        kept.update(name for name in alike if ours.issuperset(_numbers(name)))
    return sorted(kept)


def words(path: Path) -> frozenset[str]:
    """The words and numbers of a name. A seed or a version keeps its number."""
    stem = re.sub(r"seed[_-]", "seed", _EXTENSIONS.sub("", path.name.lower()))
    found = re.findall(r"seed\d+|v\d+|[^\W\d_]+|\d+", stem)
    return frozenset(str(int(word)) if word.isdecimal() else word for word in found)


def label(statistics: Path) -> frozenset[str]:
    """The words of a statistics file's name that say whose it is."""
    telling = words(statistics) - _FILLER_WORDS
    return frozenset(word for word in telling if not _STATISTICS_WORD.fullmatch(word))


def is_named_after(statistics: Path, checkpoint: Path) -> bool:
    """As `ppo_vecnorm.pkl` is after `ppo.zip`, and `rms_100.npz` after `model_100.pt`."""
    whose = label(statistics)
    if whose and whose == words(checkpoint) - _FILLER_WORDS:
        return True
    return whose <= words(checkpoint) <= words(statistics)


def series(checkpoint: Path) -> frozenset[str]:
    """The words of a name that stay the same from one checkpoint of a run to the next."""
    telling = words(checkpoint) - _FILLER_WORDS - _STAGE_WORDS
    return frozenset(word for word in telling if not word.isdecimal())


def stage(checkpoint: Path) -> float:
    """How far training had come, to judge by a name. One without a number is the final save."""
    numbers = [int(word) for word in words(checkpoint) if word.isdecimal()]
    return 0 if "best" in words(checkpoint) else max(numbers, default=float("inf"))
