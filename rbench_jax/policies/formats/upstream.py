"""The PyTorch checkpoints of RobustRLlib's methods."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.formats.tensors import Tensors, linear, numbered
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.networks import BestOfSamples, Lstm
from rbench_jax.policies.policy import Normalizer, Policy, check_chain, perceptron

Reader = Callable[[Tensors, Hints], Policy]


def _standardiser(tensors: Tensors, mean: str, std: str, epsilon: float = 0.0) -> dict[str, Any]:
    """A stored None means that the method does not normalise; a missing entry means a damaged file."""
    if mean not in tensors or std not in tensors or (tensors[mean] is None) != (tensors[std] is None):
        return {"normalizer_due": f"this method stores {mean!r} and {std!r}"}
    return (
        {}
        if tensors[mean] is None
        else {"normalizer": Normalizer(tensors[mean], np.asarray(tensors[std], float) + epsilon)}
    )


def _offline(owner: str, head: str | None) -> Reader:
    def read(tensors: Tensors, _: Hints) -> Policy:
        layers = [*numbered(tensors, f"{owner}.net."), *([linear(tensors, f"{owner}.{head}")] if head else [])]
        if "dims" not in tensors:
            raise InputError("'dims', which holds the action scale, is missing")
        normalizer = _standardiser(tensors, "state_mean", "state_std")
        return perceptron(
            f"RobustRLlib `{owner}`", layers, "relu", True, scale=np.ravel(tensors["dims"][2]), **normalizer
        )

    return read


def _rorl(tensors: Tensors, _: Hints) -> Policy:
    layers = [*numbered(tensors, "policy.fc"), linear(tensors, "policy.last_fc")]
    return perceptron("RobustRLlib RORL", layers, "relu", True, **_standardiser(tensors, "obs_mean", "obs_std", 1e-6))


def _atla(tensors: Tensors, hints: Hints) -> Policy:
    common: dict[str, Any] = {"clipped": False}
    if "obs_filter.mean" in tensors:
        mean, count = tensors["obs_filter.mean"], tensors["obs_filter.n"]
        std = np.sqrt(np.asarray(tensors["obs_filter.sum_sq"], float) / max(count - 1, 1)) + 1e-8
        common["normalizer"] = Normalizer(mean, std, tensors["obs_filter.clip"] or np.inf)
    elif "obs_filter" not in tensors:
        common["normalizer_due"] = "this method stores 'obs_filter'"
    if not hints.hparams.get("history_length", hints.algorithm != "atla" and "policy.lstm.weight_ih_l0" in tensors):
        layers = [*numbered(tensors, "policy.affine_layers."), linear(tensors, "policy.final_mean")]
        return perceptron("RobustRLlib ATLA", layers, "tanh", False, **common)
    if "policy.lstm.weight_ih_l1" in tensors:
        raise InputError("the LSTM has several layers, and only one is supported")
    embedding, from_input = check_chain(
        [linear(tensors, "policy.embedding_layer"), linear(tensors, "policy.lstm", "_ih_l0")]
    )
    (from_hidden,), (head,) = (
        check_chain([linear(tensors, "policy.lstm", "_hh_l0")]),
        check_chain([linear(tensors, "policy.output_layer")]),
    )
    network, weights = Lstm(memory_size=2 * len(from_hidden.kernel)), [embedding, from_input, from_hidden, head]
    return Policy("RobustRLlib ATLA, recurrent", network, weights, len(embedding.kernel), len(head.bias), **common)


def _rfqi(tensors: Tensors, hints: Hints) -> Policy:
    def three_layers(stem: str) -> list[Any]:
        return check_chain([linear(tensors, f"agent.{stem}{number}") for number in (1, 2, 3)])

    limit = tensors.get("max_action", tensors.get("agent.max_action"))
    if "phi" not in hints.hparams or limit is None:
        raise InputError(
            "RFQI needs 'max_action' in the checkpoint and algorithm.hparams.phi in config.yaml. Score it with --run"
        )
    weights = {"decoder": three_layers("vae.d"), "actor": three_layers("actor.l"), "critic": three_layers("critic.l")}
    actions = len(weights["actor"][-1].bias)
    settings = {"max_action": np.asarray(limit, np.float32), "phi": np.asarray(hints.hparams["phi"], np.float32)}
    return Policy(
        "RobustRLlib RFQI", BestOfSamples(), weights | settings, len(weights["actor"][0].kernel) - actions, actions
    )


#: A tensor that marks the layout, the methods that use it, and its reader.
LAYOUTS: list[tuple[str, tuple[str, ...], Reader]] = [
    (
        "acting_policy.mean.weight",
        ("iql", "synther", "atla_iql", "rsc_iql", "romb", "fwm", "plr_pvl"),
        _offline("acting_policy", "mean"),
    ),
    ("policy.mean.weight", ("mopo", "rambo"), _offline("policy", "mean")),
    ("policy.last_fc.weight", ("rorl",), _rorl),
    ("policy.final_mean.weight", ("atla",), _atla),
    ("policy.lstm.weight_ih_l0", ("atla_sa",), _atla),
    ("agent.vae.d1.weight", ("rfqi",), _rfqi),
    ("actor.net.0.weight", ("td3bc",), _offline("actor", None)),
]


def recognise(tensors: Tensors, hints: Hints) -> Policy | None:
    """By the method's name where the file agrees with it, else by entries that only these files have."""
    present = [(methods, reader) for mark, methods, reader in LAYOUTS if mark in tensors]
    named = [reader for methods, reader in present if hints.algorithm in methods]
    if named:
        return named[0](tensors, hints)
    signs = {"dims", "obs_filter", "obs_filter.mean", "obs_mean", "max_action", "agent.max_action"}
    return present[0][1](tensors, hints) if present and signs & tensors.keys() else None
