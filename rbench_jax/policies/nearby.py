"""The files that lie around a checkpoint, and what their names say."""

import re
from pathlib import Path

# A folder of this name holds checkpoints only, and the rest of the run lies one level up.
_CHECKPOINT_FOLDER = re.compile(
    r"(saved?_?)?(ckpts?|checkpoints?|models?|weights|policy|policies|exported|onnx|nn|best(_?model)?)",
    re.IGNORECASE,
)
_EXTENSIONS = re.compile(r"(\.(zip|pt|pth|tar|onnx|npz|npy|pkl|pickle|p|joblib|json|\w*model))+$")
_STATISTICS_WORDS = re.compile(
    r"vec(env)?|(vec|obs|state)?(norm|normali[sz](e|er|ation)|rms|stats)|statistics|scaler|"
    r"obs?|observations?|state|running|mean|std|z?filter"
)
_FILLER_WORDS = {"model", "policy", "actor", "agent", "rl", "ckpt", "checkpoint", "step", "steps", "env"}
_STAGE_WORDS = {"best", "final", "last", "latest", "update", "epoch", "iter", "k", "m"}


def settings_folder(path: Path) -> Path | None:
    """RL Zoo keeps a run's settings in `<env>/`, beside `<env>.zip`, `best_model.zip` and the rest."""
    if path.suffix and path.with_suffix("").is_dir():
        return path.with_suffix("")
    folders = [config.parent for config in path.parent.glob("*-v[0-9]*/config.yml")]
    if len(folders) != 1:
        return None
    has_own_name = bool(series(path) - series(folders[0]))
    return None if has_own_name and path.suffix == ".zip" else folders[0]


def folders_around(path: Path) -> list[Path]:
    """Where the files that go with a checkpoint may lie, nearest first."""
    folders = [settings_folder(path), path.parent]
    holder = path.absolute().parent
    if _CHECKPOINT_FOLDER.fullmatch(holder.name):
        folders.append(holder.parent)
    return [folder for folder in folders if folder]


def files_in(folder: Path) -> list[Path]:
    """Its files, but for hidden ones such as macOS's `._` copies."""
    return sorted(path for path in folder.glob("[!.]*") if path.is_file())


def name_words(path: Path) -> frozenset[str]:
    """The words and numbers of a name that tell one checkpoint, or its statistics, from another."""
    stem = _EXTENSIONS.sub("", path.name.lower())
    stem = re.sub(r"seed[_-]", "seed", stem)
    words = re.findall(r"seed\d+|(?<![a-z])v\d+|[^\W\d_]+|\d+", stem)
    telling = (word for word in words if word not in _FILLER_WORDS and not _STATISTICS_WORDS.fullmatch(word))
    return frozenset(str(int(word)) if word.isdecimal() else word for word in telling)


def series(path: Path) -> frozenset[str]:
    """The words of a name that stay the same from one checkpoint of a training run to the next."""
    return frozenset(word for word in name_words(path) - _STAGE_WORDS if not word.isdecimal())
