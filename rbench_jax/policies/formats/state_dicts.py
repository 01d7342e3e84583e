"""PyTorch files: RobustRLlib's, CleanRL's, the original TD3's, and bare MLP state dicts."""

import re
from pathlib import Path

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.formats import upstream
from rbench_jax.policies.formats.pickles import CLASS, read_pickle
from rbench_jax.policies.formats.tensors import Tensors, flatten, linear, numbered
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.policy import Policy, perceptron

# Parts of an agent that play no part in a deterministic action.
_NOT_THE_MEAN = re.compile(r"(^|[._])(log_?std\w*|critic\w*|value\w*|vf|qf?\d?|\w*target\w*|\w*optim\w*)($|[._])")


def load(path: Path, hints: Hints) -> Policy:
    with path.open("rb") as file:
        content = read_pickle(file)
    if isinstance(content, list) and content:  # CleanRL saves the actor, then its critics
        content = content[0]
    if not isinstance(content, dict) or CLASS in content:
        raise InputError(
            "this holds a pickled object, not a state dict, and code is never run from a file. "
            "Save `actor.state_dict()`"
        )
    tensors = flatten(content)
    return (
        upstream.recognise(tensors, hints)
        or _cleanrl(tensors, hints)
        or _original_td3(tensors, hints)
        or _bare(tensors, hints)
    )


def _cleanrl(tensors: Tensors, hints: Hints) -> Policy | None:
    for head, algorithm in (("fc_mu", "TD3 or DDPG"), ("fc_mean", "SAC")):
        if f"{head}.weight" in tensors and "action_scale" in tensors:
            scaling = {"scale": tensors["action_scale"].ravel(), "offset": tensors["action_bias"].ravel()}
            layers = [*numbered(tensors, "fc"), linear(tensors, head)]
            return perceptron(
                f"CleanRL {algorithm}", layers, *hints.head(hints.activation or "relu", "tanh"), **scaling
            )
    if "actor_mean.0.weight" in tensors:
        due = "CleanRL's PPO trains on normalised observations, and does not save the statistics"
        head_settings = hints.head(hints.activation or "tanh", hints.squash or "none")
        return perceptron("CleanRL PPO", numbered(tensors, "actor_mean."), *head_settings, normalizer_due=due)
    return None


def _original_td3(tensors: Tensors, hints: Hints) -> Policy | None:
    if tensors.keys() != {f"l{number}.{part}" for number in (1, 2, 3) for part in ("weight", "bias")}:
        return None
    activation, squash = hints.head(hints.activation or "relu", hints.squash or "tanh")
    notes = (
        ()
        if hints.activation
        else ("layers l1 to l3 are read as the original TD3 actor: relu, then tanh. If not, pass --activation",)
    )
    return perceptron(
        "original TD3", numbered(tensors, "l"), activation, squash, scale="box" if squash else 1.0, notes=notes
    )


def _bare(tensors: Tensors, hints: Hints) -> Policy:
    """Linear layers in the order that they were saved."""
    arrays = {name: value for name, value in tensors.items() if np.ndim(value) and isinstance(value, np.ndarray)}
    names = [
        name.removesuffix(".weight") for name in arrays if name.endswith(".weight") and not _NOT_THE_MEAN.search(name)
    ]
    for name in arrays:
        if name.rpartition(".")[0] not in names and not _NOT_THE_MEAN.search(name):
            raise InputError(
                f"{name!r} is not part of a linear layer, and leaving it out could change the actions. "
                "Export to .npz or ONNX"
            )
    layers = [linear(arrays, name) for name in names]
    if not layers:
        raise InputError("there are no linear layers in it")
    activation, squash = hints.head(layers=len(layers))
    return perceptron("PyTorch state dict", layers, activation, squash, scale="box" if squash else 1.0)
