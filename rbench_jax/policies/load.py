"""Recognise a checkpoint by its content, and load it."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rbench_jax.errors import InputError
from rbench_jax.policies.formats import npz, onnx_graph, orbax, sb3, state_dicts
from rbench_jax.policies.formats.archive import reading
from rbench_jax.policies.formats.normalizers import read_statistics
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.nearby import Surroundings
from rbench_jax.policies.normalizer_search import with_normalizer
from rbench_jax.policies.normalizer_signs import says_normalized
from rbench_jax.policies.policy import Policy
from rbench_jax.policies.stacking import with_stack
from rbench_jax.policies.zoo import with_zoo_settings

_ZIP_MAGIC = b"PK"
_PICKLE_MAGIC = b"\x80"
_ONNX_MAGIC = b"\x08"
_ENV_ID = re.compile(r"[A-Z][A-Za-z0-9]+-v\d")


def _reader(path: Path) -> Callable[[Path, Hints], Policy]:
    if path.is_dir():
        return orbax.load
    with path.open("rb") as file:
        magic = file.read(2)
    if magic == _ZIP_MAGIC:
        with zipfile.ZipFile(path) as archive:
            return _zip_reader(archive)
    if magic.startswith(_PICKLE_MAGIC):
        return state_dicts.load
    if magic.startswith(_ONNX_MAGIC):
        return onnx_graph.load
    raise InputError(
        "not a Stable-Baselines3 zip, an .npz, a PyTorch file or an ONNX model. "
        "Check that it is whole, "
        "and not a Git LFS pointer"
    )


def _zip_reader(archive: zipfile.ZipFile) -> Callable[[Path, Hints], Policy]:
    names = archive.namelist()
    if "policy.pth" in names:
        return sb3.load
    if any(name.endswith("data.pkl") for name in names):
        return state_dicts.load
    if names and all(name.endswith(".npy") for name in names):
        return npz.load
    raise InputError(
        "this zip holds no Stable-Baselines3 model, "
        "PyTorch file or NumPy arrays at its top level. Unpack it first"
    )


def _with_run_settings(policy: Policy, hints: Hints) -> Policy:
    """A run's `hparams.normalize` says whether a normaliser is due, unless the file settles it."""
    declared = hints.hparams.get("normalize")
    evidence = policy.evidence
    if declared is None or evidence.settled:
        return policy
    if says_normalized("normalize", declared):
        evidence = evidence._replace(due="its config says `normalize`")
    else:
        evidence = evidence._replace(absent="its config says not to normalise observations")
        if isinstance(declared, str | dict) and "norm_obs" in declared:
            evidence = evidence._replace(due=None)  # the VecNormalize was for rewards only
    return replace(policy, evidence=evidence)


def load_policy(path: str | Path, hints: Hints = Hints()) -> Policy:  # noqa: B008
    """The policy in a file or an Orbax folder, with all that the files around it say about it."""
    path = Path(path).expanduser()
    with reading(path):
        policy = _reader(path)(path, hints)
        in_path = _ENV_ID.findall("/".join(path.parts[-3:]))
        policy = replace(
            policy, time_feature=hints.time_feature, path_env_id=in_path[-1] if in_path else None
        )
        around = Surroundings(path)
        policy = with_stack(with_zoo_settings(policy, around), hints)
        if hints.normalizer is None:
            policy = with_normalizer(_with_run_settings(policy, hints), around)
        elif str(hints.normalizer).lower() == "none":
            policy = replace(policy, normalizer=None)
        else:
            statistics = read_statistics(Path(hints.normalizer).expanduser())
            policy = replace(policy, normalizer=statistics.normalizer)
        return policy.validated()
