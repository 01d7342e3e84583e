"""Observation normalisers that are saved apart from their policies."""

from pathlib import Path
from typing import Any

import numpy as np

from rbench_jax.errors import InputError, located
from rbench_jax.policies.formats.archive import damage_reported
from rbench_jax.policies.formats.npz import read_arrays
from rbench_jax.policies.formats.pickles import read_pickle
from rbench_jax.policies.policy import Normalizer

# The defaults of VecNormalize, and of CleanRL's wrappers.
_EPSILON, _CLIP = 1e-8, 10.0


def from_moments(moments: dict[str, Any], source: str) -> Normalizer:
    variance, clip = np.asarray(moments["var"], float) + moments.get("epsilon", _EPSILON), moments.get("clip", _CLIP)
    return Normalizer(
        np.asarray(moments["mean"], float), np.sqrt(np.maximum(variance, 0)), np.inf if clip is None else clip, source
    )


def read_normalizer(path: Path) -> Normalizer | None:
    """None if the file says that only rewards were normalised."""
    with located(path), damage_reported(), path.open("rb") as file:
        content = read_arrays(path) if path.suffix.lower() == ".npz" else read_pickle(file)
        keys = set(content if isinstance(content, dict) else ())
        if "norm_obs" in keys and not content["norm_obs"]:
            return None
        if "obs_rms" in keys:
            settings = {"epsilon": content.get("epsilon", _EPSILON), "clip": content.get("clip_obs", _CLIP)}
            return from_moments(content["obs_rms"] | settings, str(path))
        if {"mean", "var"} <= keys:
            return from_moments(content, str(path))
        if {"obs_mean", "obs_std"} <= keys:
            return Normalizer(content["obs_mean"], content["obs_std"], content.get("obs_clip", np.inf), str(path))
        raise InputError(
            "not a normaliser. Expected a pickled VecNormalize, or `mean` and `var`, or `obs_mean` and `obs_std`"
        )
