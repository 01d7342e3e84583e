"""Observation normalisers that are saved apart from their policies."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.policies import budget
from rbench_jax.policies.formats.archive import parse_json, read_file, reading
from rbench_jax.policies.formats.npz import parse_array, read_arrays
from rbench_jax.policies.formats.pickles import read_pickle
from rbench_jax.policies.policy import Normalizer, Numbers

# The defaults of VecNormalize, and of CleanRL's wrappers.
_EPSILON = 1e-8
_CLIP = 10.0

#: Plain tables of numbers, which do not say what is a mean, a deviation or a variance.
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".dat"}

_EPSILON_KEYS = ("epsilon", "eps")
_CLIP_KEYS = ("clip", "clip_obs", "obs_clip", "clip_max")
_SETTING = re.compile(r"clip(?!_rew)|eps|scale|cent(er|re)|demean|destd")


class Statistics(NamedTuple):
    """What a normaliser's file holds."""

    #: None if only rewards were normalised.
    normalizer: Normalizer | None
    is_vec_normalize: bool = False
    #: How many observations went into it, and the raw ones that it saw last.
    samples: float | None = None
    last_observation: np.ndarray | None = None


def _setting(entries: Mapping[str, float], names: tuple[str, ...], default: float) -> float:
    return next((entries[name] for name in names if name in entries), default)


def _clip(entries: Mapping[str, float], default: float) -> Numbers:
    for name in map(str, entries):
        if _SETTING.match(name) and name not in (*_EPSILON_KEYS, *_CLIP_KEYS):
            raise InputError(
                f"the normaliser's setting {name!r} is not understood, and could change the "
                "actions. Save `obs_mean`, `obs_std` and `obs_clip` in an .npz"
            )
    clip = _setting(entries, _CLIP_KEYS, default)
    return np.inf if clip is None else np.asarray(clip, float).ravel()


def from_moments(moments: dict[str, Any], source: str) -> Normalizer:
    """From `mean` and `var`, and perhaps an epsilon and a clip."""
    mean = np.asarray(moments["mean"], float).ravel()
    epsilon = float(_setting(moments, _EPSILON_KEYS, _EPSILON))
    variance = np.asarray(moments["var"], float).ravel() + epsilon
    return Normalizer(mean, np.sqrt(np.maximum(variance, 0)), _clip(moments, _CLIP), source)


def _vec_normalize(content: dict[str, Any], source: str) -> Statistics:
    moments = content["obs_rms"]
    settings = {name: content[name] for name in (*_EPSILON_KEYS, *_CLIP_KEYS) if name in content}
    is_vec_normalize = "norm_obs" in content
    if "mean" in moments:
        normalizer = from_moments(moments | settings, source)
        count = float(moments["count"]) if "count" in moments else None
        return Statistics(
            normalizer, is_vec_normalize, samples=count, last_observation=content.get("old_obs")
        )
    # A dict observation has moments for some of its entries, which the network joins in this order.
    parts = []
    for key, space in content["observation_space"]["spaces"].items():
        part = (
            from_moments(moments[key] | settings, source)
            if key in moments
            else Normalizer(0.0, 1.0)
        )
        parts.append([np.broadcast_to(values, np.size(space["low"])) for values in part.numbers])
    mean, std, clip = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Statistics(Normalizer(mean, std, clip, source), is_vec_normalize)


def read_tree(path: Path) -> Any:
    """The content of an .npz, an .npy, a JSON, YAML, TOML or PyTorch file, or a pickle."""
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_arrays(path)
    if suffix in (".yaml", ".yml"):
        content = read_yaml(path)
        budget.require_unshared(content)
        return content
    if suffix == ".toml":
        budget.spend(budget.OBJECT_BYTES * path.stat().st_size)
        return tomllib.loads(read_file(path).decode("utf-8-sig"))
    parse = {".npy": parse_array, ".json": parse_json}.get(suffix, read_pickle)
    return parse(read_file(path))


def read_statistics(path: Path) -> Statistics:
    """A pickled VecNormalize, or a file of `mean` and `var`, or of `obs_mean` and `obs_std`."""
    with reading(path):
        is_table = path.suffix.lower() in TABLE_SUFFIXES
        content = {} if is_table else read_tree(path)
        keys = set(content if isinstance(content, dict) else ())
        if "norm_obs" in keys and not content["norm_obs"]:
            return Statistics(None, is_vec_normalize=True)
        if "obs_rms" in keys:
            return _vec_normalize(content, str(path))
        if {"mean", "var"} <= keys:
            return Statistics(from_moments(content, str(path)))
        if {"obs_mean", "obs_std"} <= keys:
            mean, std = (
                np.asarray(content[name], float).ravel() for name in ("obs_mean", "obs_std")
            )
            return Statistics(Normalizer(mean, std, _clip(content, np.inf), str(path)))
        raise InputError(
            "not a normaliser. "
            "Expected a pickled VecNormalize, or `mean` and `var`, or `obs_mean` and `obs_std`"
        )
