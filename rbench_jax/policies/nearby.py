"""The files that lie around a checkpoint, and what their names say."""

import re
from pathlib import Path

# A folder of this name holds checkpoints only, and the rest of the run lies one level up.
_CHECKPOINT_FOLDER = re.compile(
    r"(saved?_?)?(ckpts?|checkpoints?|models?|weights|policy|exported|onnx|nn|best(_?model)?)",
    re.IGNORECASE,
)
_EXTENSIONS = re.compile(r"(\.(zip|pt|pth|tar|onnx|npz|npy|pkl|pickle|p|joblib|json|\w*model))+$")
_STATISTICS_WORD = re.compile(
    r"vec(env)?|(vec|obs|state)?(norm|normali[sz](e|er|ation)|rms|stats)|statistics|scaler|"
    r"obs?|observations?|state|reward|running|mean|std|z?filter"
)
_FILLER_WORDS = {"model", "policy", "actor", "agent", "rl", "ckpt", "checkpoint", "env"}
_FILLER_WORDS |= {"step", "steps"}
_STAGE_WORDS = {"best", "final", "last", "latest", "update", "epoch", "iter", "k", "m"}


def _zoo_folder(path: Path) -> Path | None:
    """RL Zoo keeps a run's settings in `<env>/`, beside `<env>.zip` and the run's other saves."""
    folders = [config.parent for config in path.parent.glob("*-v[0-9]*/config.yml")]
    return folders[0] if len(folders) == 1 else None


def is_own_folder(folder: Path, checkpoint: Path) -> bool:
    """Whether a folder's name shows that what it holds goes with this checkpoint."""
    if folder == checkpoint.parent / checkpoint.stem:
        return True
    return folder == _zoo_folder(checkpoint) and series(checkpoint) <= series(folder)


def folders_around(path: Path) -> list[Path]:
    """Where the files that go with a checkpoint may lie, nearest first."""
    folders = [path.parent / path.stem, _zoo_folder(path), path.parent]
    if path.is_symlink():
        folders.append(path.resolve().parent)
    holder = path.absolute().parent
    is_unpacked_zip = (holder / "_stable_baselines3_version").is_file()
    if is_unpacked_zip or _CHECKPOINT_FOLDER.fullmatch(holder.name):
        folders.append(holder.parent)
    for folder in sorted(path.parent.glob("*/")):
        if words(folder) and all(map(_STATISTICS_WORD.fullmatch, words(folder))):
            folders.append(folder)
    return [folder for folder in dict.fromkeys(folders) if folder and folder.is_dir()]


def files_in(folder: Path) -> list[Path]:
    """Its files, but for hidden ones such as macOS's `._` copies."""
    return sorted(path for path in folder.glob("[!.]*") if path.is_file())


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
