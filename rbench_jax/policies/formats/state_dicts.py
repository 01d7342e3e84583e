"""PyTorch files: RobustRLlib's, CleanRL's, the original TD3's, and bare MLP state dicts."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.formats import upstream
from rbench_jax.policies.formats.archive import read_file
from rbench_jax.policies.formats.pickles import CLASS, read_pickle
from rbench_jax.policies.formats.tensors import Tensors, flatten, linear, numbered, walk
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.normalizer_signs import says_normalized
from rbench_jax.policies.policy import Evidence, Policy, perceptron

# Parts of an agent that play no part in a deterministic action.
_NOT_THE_MEAN = re.compile(
    r"(^|[._])(log_?std\w*|critic\w*|value\w*|vf|qf?\d?|\w*target\w*|\w*optim\w*)($|[._])"
)
_STATISTICS = re.compile(
    r"(^|[._])(obs?|observations?|states?|input|running)_?"
    r"(rms|mean|std|var|stats?|filter|norm|scaler)|"
    r"normali[sz]er|vec_?norm|z_?filter|(^|\.)(rms|scaler|mean|var|std|_M)($|\.)",
    re.IGNORECASE,
)
_OF_REWARDS = re.compile(r"(^|[._])(ret|returns?|rew|rewards?)($|[._])")


def load(path: Path, hints: Hints) -> Policy:
    """The actor in a PyTorch file or a pickled dict."""
    saved = read_pickle(read_file(path))
    # CleanRL saves the actor, then its critics.
    content = saved[0] if isinstance(saved, list) and saved else saved
    if not isinstance(content, dict) or CLASS in content:
        raise InputError(
            "this holds a pickled object, not a state dict, and code is never run from a file. "
            "Save `actor.state_dict()`"
        )
    tensors = flatten(content)
    if policy := upstream.recognise(tensors, hints):
        return policy
    policy = _cleanrl(tensors, hints) or _original_td3(tensors, hints) or _bare(tensors, hints)
    due = _sign_of_normalizer(saved, policy.input_size)
    return replace(policy, evidence=Evidence(due=due)) if due else policy


def _sign_of_normalizer(saved: object, input_size: int) -> str | None:
    """Statistics or a setting that lie in the file beside the actor, and that no layout reads."""
    for name, value in walk(saved):
        if says_normalized(name, value):
            return f"the file says `{name}`"
        if not isinstance(value, list | np.ndarray):
            continue
        if _OF_REWARDS.search(name) or name.endswith((".weight", ".bias")):
            continue
        size = len(value) if isinstance(value, list) else value.size
        # A tuple has no names, so there a vector of the observation's size is sign enough.
        if size == input_size and (_STATISTICS.search(name) or re.fullmatch(r"\d+(\.\d+)?", name)):
            return f"the file holds `{name}`"
    return None


def _refuse_other_layers(tensors: Tensors, read: str) -> None:
    """A variant of a known actor may have further layers, such as a LayerNorm."""
    for name in tensors:
        layer, _, part = name.rpartition(".")
        if part == "weight" and not re.fullmatch(read, layer) and not _NOT_THE_MEAN.search(name):
            raise InputError(
                f"{layer!r} is not part of CleanRL's actor, and leaving it out could change the "
                "actions. Export the actor to ONNX"
            )


def _cleanrl(tensors: Tensors, hints: Hints) -> Policy | None:
    for head, algorithm in (("fc_mu", "TD3 or DDPG"), ("fc_mean", "SAC")):
        if f"{head}.weight" in tensors and "action_scale" in tensors:
            layers = [*numbered(tensors, "fc"), linear(tensors, head)]
            _refuse_other_layers(tensors, rf"fc\d+|{head}")
            return perceptron(
                f"CleanRL {algorithm}",
                layers,
                *hints.head(hints.activation or "relu", "tanh"),
                scale=tensors["action_scale"].ravel(),
                offset=tensors["action_bias"].ravel(),
            )
    if "actor_mean.0.weight" in tensors:
        due = "CleanRL's PPO trains on normalised observations, and does not save the statistics"
        layers = numbered(tensors, "actor_mean.")
        _refuse_other_layers(tensors, r"actor_mean\.\d+")
        head_settings = hints.head(hints.activation or "tanh", hints.squash or "none")
        return perceptron("CleanRL PPO", layers, *head_settings, evidence=Evidence(due=due))
    return None


def _original_td3(tensors: Tensors, hints: Hints) -> Policy | None:
    names = {f"l{number}.{part}" for number in (1, 2, 3) for part in ("weight", "bias")}
    if tensors.keys() != names:
        return None
    activation, squash = hints.head(hints.activation or "relu", hints.squash or "tanh")
    guess = (
        "layers l1 to l3 are read as the original TD3 actor: relu, then tanh. "
        "If not, pass --activation"
    )
    return perceptron(
        "original TD3",
        numbered(tensors, "l"),
        activation,
        squash,
        scale="box" if squash else 1.0,
        notes=() if hints.activation else (guess,),
    )


def _bare(tensors: Tensors, hints: Hints) -> Policy:
    """Linear layers in the order that they were saved."""
    arrays = {
        name: value
        for name, value in tensors.items()
        if np.ndim(value) and isinstance(value, np.ndarray)
    }
    names = [
        name.removesuffix(".weight")
        for name in arrays
        if name.endswith(".weight") and not _NOT_THE_MEAN.search(name)
    ]
    parts = {f"{name}.{part}" for name in names for part in ("weight", "bias")}
    for name in arrays:
        if name not in parts and not _NOT_THE_MEAN.search(name):
            raise InputError(
                f"{name!r} is not part of a linear layer, "
                "and leaving it out could change the actions. "
                "Export to .npz or ONNX"
            )
    layers = [linear(arrays, name) for name in names]
    if not layers:
        raise InputError("there are no linear layers in it")
    activation, squash = hints.head(layers=len(layers))
    return perceptron(
        "PyTorch state dict", layers, activation, squash, scale="box" if squash else 1.0
    )
