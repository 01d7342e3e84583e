"""Recognise a checkpoint by its content, and load it."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rbench_jax.errors import InputError, located
from rbench_jax.policies.formats import npz, onnx_graph, orbax, sb3, state_dicts
from rbench_jax.policies.formats.archive import damage_reported, open_zip
from rbench_jax.policies.formats.normalizers import read_normalizer
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.policy import Policy

_ZIP_MAGIC, _PICKLE_MAGIC, _ONNX_MAGIC = b"PK", b"\x80", b"\x08"
_ENV_ID = re.compile(r"[A-Z][A-Za-z0-9]+-v\d")


def _reader(path: Path) -> Callable[[Path, Hints], Policy]:
    if path.is_dir():
        return orbax.load
    with path.open("rb") as file:
        magic = file.read(2)
    if magic == _ZIP_MAGIC:
        with open_zip(path) as archive:
            return _zip_reader(archive)
    if magic.startswith(_PICKLE_MAGIC):
        return state_dicts.load
    if magic.startswith(_ONNX_MAGIC):
        return onnx_graph.load
    raise InputError(
        "not a Stable-Baselines3 zip, an .npz, a PyTorch file or an ONNX model. Check that it is whole, "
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
        "this zip holds no Stable-Baselines3 model, PyTorch file or NumPy arrays at its top level. Unpack it first"
    )


def load_policy(path: str | Path, hints: Hints = Hints()) -> Policy:  # noqa: B008
    path = Path(path).expanduser()
    with located(path), damage_reported():
        policy = _reader(path)(path, hints)
        if hints.normalizer is not None:
            named = (
                None
                if str(hints.normalizer).lower() == "none"
                else read_normalizer(Path(hints.normalizer).expanduser())
            )
            policy = replace(policy, normalizer=named)
        elif policy.normalizer is None and policy.normalizer_due:
            raise InputError(
                f"an observation normaliser is due ({policy.normalizer_due}), but none was found, "
                "and without it the score "
                "would be wrong. Name it with --normalizer PATH, or pass --normalizer none if observations were "
                "not normalised"
            )
        in_path = _ENV_ID.findall("/".join(path.parts[-3:]))
        time_feature = policy.time_feature or hints.time_feature
        return replace(policy, time_feature=time_feature, path_env_id=in_path[-1] if in_path else None).validated()
