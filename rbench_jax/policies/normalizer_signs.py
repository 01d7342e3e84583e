"""Signs that a policy had an observation normaliser: a config's settings, and files like one."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.formats.archive import read_file, reading
from rbench_jax.policies.formats.normalizers import TABLE_SUFFIXES, read_tree
from rbench_jax.policies.formats.tensors import walk

_SETTINGS_SUFFIXES = {".yaml", ".yml", ".toml"}
_DATA_SUFFIXES = {"", ".pkl", ".pickle", ".p", ".joblib", ".npz", ".npy", ".pt", ".pth", ".json"}
_OTHER_SUFFIXES = {".py", ".pyc", ".ipynb", ".sh", ".md", ".log", ".html", ".onnx"}
_OTHER_SUFFIXES |= {".png", ".jpg", ".svg", ".pdf", ".gif", ".mp4"}
_SURE_NAME = re.compile(
    r"vec_?(env_?)?norm|normali[sz]er|scaler|z_?filter|(?<![a-z])rms(?![a-z])|"
    r"(?<![a-z])(obs?|observations?|states?|running)[_-]?(norm|stat|rms|mean|std|var|filter)"
)
_LIKELY_NAME = re.compile(
    r"norm|stat(s|istics)|moments|filter|mean|std|var|whiten|"
    r"(?<![a-z])(mu|sigma|avg|scal(e|es|ing))(?![a-z])"
)
_REWARD_NAME = re.compile(r"(?<![a-z])(ret|returns?|rew|rewards?|value)[_-]?(rms|norm|scaler|stat)")
_MEAN_KEY = re.compile(
    r"(^|\.)((obs?|observations?|states?|running|input)?_?(means?|mu)_?|mean_(obs|states?)|_M)$"
)
_SIGN_OF_MEAN = re.compile(rb"mean|_mu|RunningStat")
_SIGN_OF_WEIGHTS = re.compile(rb"\.weight|nn\.modules\.linear|w0\.npy|kernel|policy\.pth")
_SIGN_OF_LOG = re.compile(r"reward|return|score|loss|episode|epoch|step|eval", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])")
#: A file is opened to see what it is only up to this size.
_LARGEST_STATISTICS = 1 << 20
#: The names of a checkpoint's first layers lie within this many bytes.
_START_BYTES = 1 << 16
#: A table may give each input its index, mean, deviation, count and so on.
_MOST_COLUMNS = 6

_CONFIG_NAME = re.compile(
    r"(.*[_.-])?(config|cfg|args|params|hparams|hyperparam(eter)?s|variant|settings)"
    r"\.(ya?ml|json|toml)"
)
_INPUT = r"(obs?|observations?|states?|inputs?)"
_NORMALIZE_KEY = re.compile(
    r"(use_)?((vec_?|empirical_)?normali[sz](e|ation)|vec_?norm|"
    rf"(norm|(normali[sz]|standardi[sz])ed?|whiten)_?({_INPUT}|env)|"
    rf"(actor_)?{_INPUT}_?(norm|rms|running_stats|(normali[sz]|standardi[sz])(e[dr]?|ation)))"
)
#: Classes that normalise, as a list of wrappers or a filter setting names them.
_NORMALIZING_CLASS = re.compile(
    r"normali[sz]e_?obs|obs(ervation)?_?norm|vec_?norm|mean_?std|z_?filter"
)
_OTHER_QUANTITY = re.compile(r"reward|return|advantage|score|value|action")


def says_normalized(name: str, value: object) -> bool:
    """Whether a setting, by its dotted name, says that observations were normalised."""
    name = name.lower().replace("-", "_")
    owner, _, key = name.rpartition(".")
    if _OTHER_QUANTITY.search(owner):
        return False
    if _NORMALIZE_KEY.fullmatch(key):
        return _is_on(value) or ("wrapper" in owner and value in (None, {}))
    is_class_setting = re.search(r"wrapper|filter|transform", name)
    if not is_class_setting or _OTHER_QUANTITY.search(key) or not isinstance(value, str):
        return False
    return bool(_NORMALIZING_CLASS.search(value.lower()))


def _is_on(value: object) -> bool:
    if isinstance(value, str):
        return not re.search(r"^(false|none|no|0|)$|^(layer|batch)|norm_obs\W+false", value.lower())
    if isinstance(value, dict):
        # Weights & Biases saves each setting under `value`.
        switches = [value[key] for key in ("norm_obs", "enabled", "value") if key in value]
        return _is_on(switches[0]) if switches else bool(value)
    return isinstance(value, int) and bool(value)


def due_by_config(files: Iterable[Path]) -> str | None:
    """Which config among these files says that observations were normalised, and by which key."""
    for config in files:
        if _CONFIG_NAME.fullmatch(config.name.lower()):
            for name, value in _settings(config):
                if says_normalized(name, value):
                    return f"{config} says `{name}`"
    return None


def _settings(config: Path) -> list[tuple[str, object]]:
    """Another tool's config is no input of ours, so one that cannot be read says nothing."""
    try:
        with reading(config):
            return list(walk(read_tree(config)))
    except InputError:
        return []


def holds_weights(file: Path) -> bool:
    """Whether a file is a policy or part of an Orbax one, to judge by its name or its start."""
    if file.suffix in (".zip", ".onnx") or file.name == "_CHECKPOINT_METADATA":
        return True
    if file.suffix == ".json" or file.suffix not in _DATA_SUFFIXES:
        return False
    try:
        with file.open("rb") as opened:
            return bool(_SIGN_OF_WEIGHTS.search(opened.read(_START_BYTES)))
    except PermissionError:
        return False


def has_likely_name(file: Path) -> bool:
    """Whether the name alone makes a file worth opening."""
    return _has_sure_name(file) or bool(_LIKELY_NAME.search(file.name.lower()))


def _has_sure_name(file: Path) -> bool:
    name = file.name.lower()
    return bool(_SURE_NAME.search(name)) and not _REWARD_NAME.search(name)


def looks_like_statistics(file: Path, input_size: int, trust_name: bool = True) -> bool:
    """By a mean of the observation's size in it or, with `trust_name`, by its name."""
    suffix = file.suffix.lower()
    is_named = trust_name and _has_sure_name(file)
    is_text = suffix in _SETTINGS_SUFFIXES | TABLE_SUFFIXES
    if suffix in _OTHER_SUFFIXES or not (is_named or is_text or suffix in _DATA_SUFFIXES):
        return False
    try:
        if file.stat().st_size > _LARGEST_STATISTICS:
            return is_named and suffix == ".pkl"
        with reading(file):
            raw = read_file(file)
            if not is_text and _SIGN_OF_WEIGHTS.search(raw):
                return False
            return is_named or _holds_mean(file, raw, input_size)
    except InputError:
        return is_named


def _holds_mean(file: Path, raw: bytes, size: int) -> bool:
    suffix = file.suffix.lower()
    is_likely = has_likely_name(file)
    if not (is_likely or _SIGN_OF_MEAN.search(raw)):
        return False
    if suffix in TABLE_SUFFIXES:
        return _is_table_of_inputs(file.name, raw.decode(errors="replace"), size)
    # In a config or a grid, a list may have the observation's size by chance.
    any_key_counts = is_likely and suffix not in _SETTINGS_SUFFIXES
    keys = _vectors(read_tree(file), size)
    return any(any_key_counts or not key or _MEAN_KEY.search(key) for key in keys)


def _vectors(content: object, size: int) -> Iterator[str]:
    """The names of the entries that have one number, or two, for each input."""
    for name, value in walk(content):
        is_list = isinstance(value, list) and len(value) == size and float in map(type, value)
        is_array = isinstance(value, np.ndarray) and value.shape in ((size,), (1, size), (2, size))
        if is_list or is_array:
            yield name


def _is_table_of_inputs(name: str, text: str, size: int) -> bool:
    """Whether it has a column or a row for each input, and is no log of training."""
    lines = text.splitlines()
    if len(lines) > _MOST_COLUMNS * size or _SIGN_OF_LOG.search(" ".join([name, *lines[:1]])):
        return False
    widths = [len(numbers) for numbers in map(_NUMBER.findall, lines) if numbers]
    is_by_column = size in widths and len(widths) <= _MOST_COLUMNS
    is_by_row = len(widths) in (size, 2 * size) and max(widths) <= _MOST_COLUMNS
    return is_by_column or is_by_row
