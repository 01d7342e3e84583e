"""Stable-Baselines3 and sb3-contrib zips. Any unknown part or setting is refused."""

import base64
import itertools
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.formats import nature_cnn
from rbench_jax.policies.formats.archive import parse_json, read_member
from rbench_jax.policies.formats.lstm import behind_lstm
from rbench_jax.policies.formats.normalizers import from_moments
from rbench_jax.policies.formats.pickles import read_pickle
from rbench_jax.policies.formats.tensors import Tensors, linear, numbered, under
from rbench_jax.policies.frames import Stack
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.networks import Dense
from rbench_jax.policies.policy import Evidence, Policy, Setup, perceptron
from rbench_jax.policies.sequential import Step, batch_norm, elementwise, sequential
from rbench_jax.spec import Box

#: The zip's `data`, or an object in it.
_Json = dict[str, Any]

_EXPORT = "Export the actor to ONNX"
_POLICY_MODULES = re.compile(
    r"(stable_baselines3|sb3_contrib)\."
    r"(common|common\.recurrent|ppo|a2c|dqn|sac|td3|tqc|crossq|ars)\.policies"
)
#: Where an actor's feature extractor may lie. Before SB3 1.7, PPO had only the last.
_EXTRACTORS = (
    "actor.features_extractor",
    "q_net.features_extractor",
    "pi_features_extractor",
    "features_extractor",
)
_PLAIN_EXTRACTOR = re.compile(
    r"<class 'stable_baselines3\.common\.torch_layers\."
    r"(FlattenExtractor|CombinedExtractor|NatureCNN)'>"
)
_READ_OPTIONS = {
    *("activation_fn", "squash_output", "clip_mean", "batch_norm_eps"),
    *("features_extractor_class", "normalize_images"),
}
# These show in the tensors, or bear on critics, exploration or the optimiser.
_HARMLESS_OPTIONS = {
    *(":type:", ":serialized:", "net_arch", "with_bias", "ortho_init"),
    *("n_critics", "n_quantiles", "share_features_extractor"),
    *("batch_norm", "batch_norm_momentum", "renorm_warmup_steps"),
    *("use_sde", "sde_net_arch", "log_std_init", "full_std", "use_expln"),
    *("features_extractor_kwargs", "optimizer_class", "optimizer_kwargs"),
    *("lstm_hidden_size", "n_lstm_layers", "shared_lstm", "enable_critic_lstm", "lstm_kwargs"),
}

# A class is stored as its repr, and so is a functools.partial of one.
_TORCH_CLASS = re.compile(
    r"(?:functools\.partial\()?<class 'torch\.nn\.modules\.\w+\.(\w+)'>(.*?)\)?"
)
_DEFAULT_ARGUMENTS = re.compile(
    r", (inplace=\w+|approximate='none'|negative_slope=0\.01|alpha=1(\.0)?)(?=,|$)"
)
_ACTIVATIONS = {
    **{name: name.lower() for name in ("ReLU", "Tanh", "ELU", "SELU", "GELU", "SiLU", "Mish")},
    **{name: name.lower() for name in ("Sigmoid", "Softplus", "Identity")},
    "LeakyReLU": "leaky_relu",
    "GELU, approximate='tanh'": "gelu_tanh",
}


def load(path: Path, hints: Hints) -> Policy:
    """The actor in a zip, with what the zip records of its spaces and its normaliser."""
    with zipfile.ZipFile(path) as archive:
        data = parse_json(read_member(archive, "data"))
        tensors = read_pickle(read_member(archive, "policy.pth"))
    return described_policy(data, tensors, hints)


def described_policy(data: _Json, tensors: Tensors, hints: Hints) -> Policy:
    """The actor among a policy's tensors, given the zip's `data`."""
    _refuse_custom_parts(data, tensors)
    policy = _network(data, tensors, hints)
    if any(name.startswith("lstm_actor.") for name in tensors):
        policy = behind_lstm(policy, tensors, "lstm_actor")
        policy = replace(policy, format="sb3-contrib RecurrentPPO")
    policy = _with_extractor(policy, data, tensors)
    stored = data.get("obs_normalization")
    return replace(
        policy,
        normalizer=from_moments(stored, "stored in the zip") if stored else None,
        evidence=_evidence(data),
        trained_box=_action_box(data.get("action_space", {}), policy.output_size),
        stack=Stack(padding=_usual_padding(data.get("observation_space", {}))),
        setup=Setup(
            observation_keys=_observation_keys(data.get("observation_space", {})),
            image_shape=policy.input_shape,
        ),
    )


def _is_foreign(tensor: str) -> bool:
    owner = next((name for name in _EXTRACTORS if tensor.startswith(f"{name}.")), None)
    if owner is None:
        return False
    return not nature_cnn.PARTS.fullmatch(tensor.removeprefix(f"{owner}."))


def _action_kind(data: _Json) -> str:
    return data.get("action_space", {}).get(":type:", "")


def _refuse_custom_parts(data: _Json, tensors: Tensors) -> None:
    if foreign := next(filter(_is_foreign, tensors), None):
        raise InputError(
            f"{foreign!r} belongs to a custom feature extractor, "
            f"which cannot be read from a zip. {_EXPORT}"
        )
    if several := re.search("MultiDiscrete|MultiBinary", _action_kind(data)):
        raise InputError(
            f"its actions are {several[0]}, and only Box and Discrete ones can be read from a zip"
        )
    policy_class = data.get("policy_class")
    module = policy_class.get("__module__") if isinstance(policy_class, dict) else None
    if module and not _POLICY_MODULES.fullmatch(module):
        raise InputError(
            f"its policy class comes from {module}, whose code cannot be read from a zip. {_EXPORT}"
        )
    options = data.get("policy_kwargs") or {}
    if strange := sorted(options.keys() - _READ_OPTIONS - _HARMLESS_OPTIONS):
        raise InputError(
            f"policy_kwargs has {strange[0]!r}, which could change the actions. {_EXPORT}"
        )
    extractor = options.get("features_extractor_class")
    if extractor and not _PLAIN_EXTRACTOR.fullmatch(extractor):
        raise InputError(
            f"the custom feature extractor {extractor} cannot be read from a zip. {_EXPORT}"
        )


def _activation(stored: str, hints: Hints) -> str:
    match = _TORCH_CLASS.fullmatch(stored)
    if not match:
        if hints.activation:
            return hints.activation
        raise InputError(
            f"its activation is {stored}, whose code cannot be read from a zip. "
            "Pass --activation if it is a standard one, or export the actor to ONNX"
        )
    described = match[1] + _DEFAULT_ARGUMENTS.sub("", match[2])
    if described not in _ACTIVATIONS:
        raise InputError(f"the activation {described} is not supported in a zip. {_EXPORT}")
    return _ACTIVATIONS[described]


def _network(data: _Json, tensors: Tensors, hints: Hints) -> Policy:
    options = data.get("policy_kwargs") or {}

    def build(
        algorithm: str,
        layers: list[Dense],
        activation: str,
        squash: bool,
        mean_limit: float | None = None,
    ) -> Policy:
        if "activation_fn" in options:
            activation = _activation(options["activation_fn"], hints)
        activation, squash = hints.head(activation, "tanh" if squash else "none")
        return perceptron(
            f"Stable-Baselines3 {algorithm}",
            layers,
            activation,
            squash,
            mean_limit,
            scale="box" if squash else 1.0,
            discrete="Discrete" in _action_kind(data),
        )

    if "action_net.weight" in tensors:
        body = [
            *numbered(tensors, "mlp_extractor.shared_net."),
            *numbered(tensors, "mlp_extractor.policy_net."),
        ]
        squash = bool(options.get("squash_output"))
        if squash and data.get("use_sde") is False:
            raise InputError(
                f"squash_output without gSDE rescales actions that it never squashed. {_EXPORT}"
            )
        algorithm = "ARS" if "n_delta" in data else "PPO, A2C or TRPO"
        return build(algorithm, [*body, linear(tensors, "action_net")], "tanh", squash)
    if "action_net.0.weight" in tensors:
        squash = options.get(
            "squash_output", "ARSLinearPolicy" not in str(data.get("policy_class"))
        )
        squash = squash and "Discrete" not in _action_kind(data)
        return build("ARS", numbered(tensors, "action_net."), "relu", squash)
    if any(name.startswith("actor.log_std") for name in tensors):
        clipped = "actor.mu.0.weight" in tensors
        if "actor.latent_pi.0.ra_mean" in tensors:
            return _crossq(tensors, options, hints, clipped)
        layers = [
            *numbered(tensors, "actor.latent_pi."),
            linear(tensors, "actor.mu.0" if clipped else "actor.mu"),
        ]
        mean_limit = options.get("clip_mean", 2.0) if clipped else None
        return build("SAC or TQC", layers, "relu", squash=True, mean_limit=mean_limit)
    if "actor.mu.0.weight" in tensors:
        return build("TD3 or DDPG", numbered(tensors, "actor.mu."), "relu", squash=True)
    if "q_net.q_net.0.weight" in tensors:
        return build("DQN", numbered(tensors, "q_net.q_net."), "relu", squash=False)
    raise InputError(
        f"the zip holds no actor of PPO, A2C, TRPO, SAC, TQC, TD3, DDPG, DQN or ARS. {_EXPORT}"
    )


def _crossq(tensors: Tensors, options: _Json, hints: Hints, clipped: bool) -> Policy:
    """SAC's actor, with a batch renormalisation before each layer."""
    stored = options.get("activation_fn")
    activation, _ = hints.head(_activation(stored, hints) if stored else "relu", "tanh")
    epsilon = options.get("batch_norm_eps", 1e-3)
    steps: list[Step] = []
    for place in itertools.count(0, 3):
        norm = under(tensors, f"actor.latent_pi.{place}.")
        steps += batch_norm(norm["ra_mean"], norm["ra_var"], epsilon, norm["scale"], norm["bias"])
        if f"actor.latent_pi.{place + 1}.weight" not in tensors:
            break
        steps += [Step("linear", linear(tensors, f"actor.latent_pi.{place + 1}")), Step(activation)]
    steps.append(Step("linear", linear(tensors, "actor.mu.0" if clipped else "actor.mu")))
    if clipped:
        limit = options.get("clip_mean", 2.0)
        steps += elementwise(at_least=-limit, at_most=limit)
    return sequential("sb3-contrib CrossQ", [*steps, Step("tanh")], scale="box")


def _with_extractor(head: Policy, data: _Json, tensors: Tensors) -> Policy:
    """The policy behind its CNN, if it has one. Other extractors only flatten."""
    owner = next((name for name in _EXTRACTORS if f"{name}.cnn.0.weight" in tensors), None)
    if owner is None:
        return head
    space = data["observation_space"]
    options = data.get("policy_kwargs") or {}
    divides = options.get("normalize_images", True) and space.get("dtype", "uint8") == "uint8"
    return nature_cnn.behind_cnn(head, tensors, owner, _shape(space), 255.0 if divides else 1.0)


def _shape(space: _Json) -> tuple[int, ...]:
    return tuple(space.get("_shape") or space.get("shape") or ())


def _usual_padding(space: _Json) -> str:
    """VecFrameStack joins vectors end to end. Only Gymnasium's stack gives them a second axis."""
    return "repeat" if len(_shape(space)) == 2 else "zero"


def _action_box(space: _Json, size: int) -> Box | None:
    """The bounds are stored as NumPy prints them. Infinite ones, from ClipAction, say nothing."""
    if "low" not in space or "high" not in space:
        return None
    low, high = (
        np.array(re.findall(r"[^\s\[\],]+", str(space[end])), np.float32) for end in ("low", "high")
    )
    if not low.size == high.size == size:
        raise InputError(
            f"its action space has {low.size} entries, but its network gives {size}. {_EXPORT}"
        )
    is_bounded = max(np.abs(low).max(), np.abs(high).max()) < 1e30
    return Box(low, high) if is_bounded else None


def _observation_keys(space: _Json) -> tuple[str, ...]:
    """The entries of a dict observation, in the order that MultiInputPolicy joins them."""
    if "Dict" not in space.get(":type:", ""):
        return ()
    keys = re.findall(r"'([^']+)'[:,] \w+\(", str(space.get("spaces")))
    if not keys:
        raise InputError(f"the zip does not list the entries of its dict observation. {_EXPORT}")
    return tuple(keys)


def _stored_array(entry: object) -> np.ndarray | None:
    blob = entry.get(":serialized:") if isinstance(entry, dict) else None
    content = read_pickle(base64.b64decode(blob)) if blob else None
    if isinstance(content, dict) and content:
        return np.hstack(list(content.values()))
    return content if isinstance(content, np.ndarray) else None


def _evidence(data: _Json) -> Evidence:
    """What the last observations of training say about a VecNormalize."""
    seen = _stored_array(data.get("_last_obs"))
    steps = data.get("num_timesteps")
    evidence = Evidence(
        last_observation=seen, steps=steps if isinstance(steps, int) else None, in_zip=True
    )
    used = evidence._replace(due="the zip was trained behind a VecNormalize")
    if "learning_starts" not in data:
        if data.get("_last_original_obs") is not None:
            return used
        is_ars = "n_delta" in data  # it may train on other copies of the task
        if data.get("_last_obs") and not is_ars:
            return evidence._replace(absent="the zip was trained without a VecNormalize")
        return evidence
    # Off-policy algorithms keep both in any case, but VecNormalize casts its own to float32.
    original = _stored_array(data.get("_last_original_obs"))
    if seen is None or original is None or original.dtype != np.float64:
        return evidence
    if seen.dtype == np.float32:
        return used
    return evidence._replace(doubt="the zip's last observation is not one that a VecNormalize gave")
