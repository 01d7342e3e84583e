"""Stable-Baselines3 and sb3-contrib zips, with the files that RL Zoo saves beside them."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from rbench_jax.errors import InputError
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.policies.formats.archive import open_zip
from rbench_jax.policies.formats.normalizers import from_moments, read_normalizer
from rbench_jax.policies.formats.pickles import read_pickle
from rbench_jax.policies.formats.tensors import Tensors, linear, numbered
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.policy import Policy, perceptron

_NORMALIZER_NAMES = ("vecnormalize.pkl", "vecnorm.pkl", "vec_normalize.pkl")
_TIME_FEATURE = "TimeFeatureWrapper"
_HARMLESS_WRAPPERS = {_TIME_FEATURE, "Monitor", "RecordEpisodeStatistics", "ClipAction", "TimeLimit"}
_FOREIGN_PARTS = re.compile(r"(actor\.|pi_)?features_extractor\.|lstm_actor\.")


def load(path: Path, hints: Hints) -> Policy:
    with open_zip(path) as archive:
        data, tensors = json.loads(archive.read("data")), read_pickle(io.BytesIO(archive.read("policy.pth")))
    for name in filter(_FOREIGN_PARTS.match, tensors):
        raise InputError(
            f"{name!r} belongs to a custom feature extractor or an LSTM, which cannot be read from a zip. "
            "Export to ONNX"
        )
    if "Discrete" in data.get("action_space", {}).get(":type:", ""):
        raise InputError("this policy has discrete actions, and MuJoCo tasks take continuous ones")
    folder = _settings_folder(path)
    config = _zoo_config(folder / "config.yml")
    wrappers = set(re.findall(r"\.([A-Z]\w+)", str([config.get("env_wrapper"), config.get("vec_env_wrapper")])))
    for wrapper in wrappers - _HARMLESS_WRAPPERS:
        raise InputError(
            f"the policy was trained behind {wrapper}, which is not reproduced here, so its score would be wrong"
        )
    policy = replace(_network(data, tensors), time_feature=_TIME_FEATURE in wrappers)
    return policy if hints.normalizer is not None else _with_normalizer(policy, path, folder, data, config, hints)


def _network(data: dict[str, Any], tensors: Tensors) -> Policy:
    options = data.get("policy_kwargs") or {}

    def build(
        algorithm: str, layers: list[Any], activation: str, squash: bool, mean_limit: float | None = None
    ) -> Policy:
        if "activation_fn" in options:  # stored as "<class 'torch.nn.modules.activation.ReLU'>"
            activation = re.findall(r"\w+", options["activation_fn"])[-1].lower().replace("leaky", "leaky_")
        return perceptron(
            f"Stable-Baselines3 {algorithm}", layers, activation, squash, mean_limit, scale="box" if squash else 1.0
        )

    if "action_net.weight" in tensors:
        body = [*numbered(tensors, "mlp_extractor.shared_net."), *numbered(tensors, "mlp_extractor.policy_net.")]
        squash = bool(options.get("squash_output"))
        return build("PPO, A2C or TRPO", [*body, linear(tensors, "action_net")], "tanh", squash)
    if "action_net.0.weight" in tensors:
        squash = options.get("squash_output", "ARSLinearPolicy" not in str(data.get("policy_class")))
        return build("ARS", numbered(tensors, "action_net."), "relu", squash)
    if any(name.startswith("actor.log_std") for name in tensors):
        clipped = "actor.mu.0.weight" in tensors
        layers = [*numbered(tensors, "actor.latent_pi."), linear(tensors, "actor.mu.0" if clipped else "actor.mu")]
        return build("SAC or TQC", layers, "relu", True, options.get("clip_mean", 2.0) if clipped else None)
    if "actor.mu.0.weight" in tensors:
        return build("TD3 or DDPG", numbered(tensors, "actor.mu."), "relu", True)
    raise InputError("the zip holds no actor of PPO, A2C, TRPO, SAC, TQC, TD3, DDPG or ARS. Export the actor to ONNX")


def _settings_folder(path: Path) -> Path:
    """RL Zoo keeps a run's settings in `<env>/`, beside `<env>.zip`, `best_model.zip` and the periodic saves."""
    if path.with_suffix("").is_dir():
        return path.with_suffix("")
    zoo_folders = [config.parent for config in path.parent.glob("*-v[0-9]*/config.yml")]
    return zoo_folders[0] if len(zoo_folders) == 1 and path.stem.startswith(("best_model", "rl_model")) else path.parent


def _zoo_config(path: Path) -> dict[str, Any]:
    config = read_yaml(path) if path.is_file() else {}
    return config if isinstance(config, dict) else dict(config[0])  # an OrderedDict's list of pairs


def _with_normalizer(
    policy: Policy, path: Path, folder: Path, data: dict[str, Any], config: dict[str, Any], hints: Hints
) -> Policy:
    if data.get("obs_normalization"):
        return replace(policy, normalizer=from_moments(data["obs_normalization"], "stored in the zip"))
    declared = hints.hparams.get("normalize", config.get("normalize", False if config else None))
    # Off-policy algorithms set this entry whether or not they normalise.
    zip_can_tell = "learning_starts" not in data and "ARS" not in policy.format and bool(data.get("_last_obs"))
    recorded = zip_can_tell and data.get("_last_original_obs") is not None
    rewards_only = re.search(r"norm_obs\W+False", str(declared))
    known_to_have_none = not recorded and not declared and (declared is not None or zip_can_tell)
    if rewards_only or known_to_have_none:
        return policy  # a normaliser that lies beside it is some other policy's
    periodic = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", path.stem) + ".pkl"
    for candidate in (
        path.with_name(periodic),
        *(where / name for where in (folder, path.parent) for name in _NORMALIZER_NAMES),
    ):
        if candidate.is_file():
            return replace(policy, normalizer=read_normalizer(candidate))
    due = (
        "its config says `normalize`" if declared else "the zip was trained behind a VecNormalize" if recorded else None
    )
    return replace(policy, normalizer_due=due)
