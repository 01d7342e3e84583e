"""The PyTorch checkpoints of RobustRLlib's methods."""

from collections.abc import Callable

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.budget import check_network_size
from rbench_jax.policies.formats.lstm import atla_lstm
from rbench_jax.policies.formats.nature_cnn import behind_cnn
from rbench_jax.policies.formats.tensors import Tensors, linear, numbered
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.networks import BestOfSamples, Dense, Perceptron
from rbench_jax.policies.policy import Evidence, Extras, Normalizer, Policy, check_chain, perceptron

Reader = Callable[[Tensors, Hints], Policy]

_STORED_AS_NONE = Evidence(absent="the file stores None in its place", settled=True)
#: The file does not record it, and these methods have images on CarRacing alone.
_IMAGE_SIZE = (96, 96)


def _standardiser(tensors: Tensors, mean: str, std: str, epsilon: float = 0.0) -> Extras:
    """A stored None means that the method does not normalise. A missing entry means damage."""
    if (
        mean not in tensors
        or std not in tensors
        or (tensors[mean] is None) != (tensors[std] is None)
    ):
        return {"evidence": Evidence(due=f"this method stores {mean!r} and {std!r}")}
    if tensors[mean] is None:
        return {"evidence": _STORED_AS_NONE}
    return {"normalizer": Normalizer(tensors[mean], np.asarray(tensors[std], float) + epsilon)}


def _offline(owner: str, head: str | None) -> Reader:
    def read(tensors: Tensors, _: Hints) -> Policy:
        layers = numbered(tensors, f"{owner}.net.")
        if head:
            layers.append(linear(tensors, f"{owner}.{head}"))
        if "dims" not in tensors:
            raise InputError("'dims', which holds the action scale, is missing")
        extras = _standardiser(tensors, "state_mean", "state_std")
        max_action = tensors["dims"][2]  # after the sizes of the observation and the action
        extras["scale"] = np.ravel(max_action)
        return perceptron(f"RobustRLlib `{owner}`", layers, "relu", squash=True, **extras)

    return read


def _rorl(tensors: Tensors, _: Hints) -> Policy:
    layers = [*numbered(tensors, "policy.fc"), linear(tensors, "policy.last_fc")]
    return perceptron(
        "RobustRLlib RORL",
        layers,
        "relu",
        squash=True,
        **_standardiser(tensors, "obs_mean", "obs_std", 1e-6),
    )


def _is_recurrent(tensors: Tensors, hints: Hints) -> bool:
    """A feed-forward run has a `history_length` of -1. A recurrent one's file has the MLP too."""
    history_length = _stored(tensors, "history_length")
    if history_length is None:
        history_length = hints.hparams.get("history_length")
    if history_length is not None:
        return float(history_length) > 0
    return hints.algorithm != "atla" and "policy.lstm.weight_ih_l0" in tensors


def _stored(tensors: Tensors, setting: str) -> float | np.ndarray | None:
    """A setting that the file holds, at its top level or in a dict such as `hparams`."""
    nested = (value for name, value in tensors.items() if name.endswith(f".{setting}"))
    return tensors.get(setting, next(nested, None))


def _atla(tensors: Tensors, hints: Hints) -> Policy:
    common: Extras = {"clipped": False}
    if "obs_filter.mean" in tensors:
        mean = tensors["obs_filter.mean"]
        count = tensors["obs_filter.n"]
        std = np.sqrt(np.asarray(tensors["obs_filter.sum_sq"], float) / max(count - 1, 1)) + 1e-8
        common["normalizer"] = Normalizer(mean, std, tensors["obs_filter.clip"] or np.inf)
    elif tensors.get("obs_filter", True) is None:
        common["evidence"] = _STORED_AS_NONE
    else:
        common["evidence"] = Evidence(due="this method stores 'obs_filter'")
    if not _is_recurrent(tensors, hints):
        layers = [*numbered(tensors, "policy.affine_layers."), linear(tensors, "policy.final_mean")]
        return perceptron("RobustRLlib ATLA", layers, "tanh", squash=False, **common)
    return atla_lstm("RobustRLlib ATLA, recurrent", tensors, "policy", **common)


def _pixel_atla(tensors: Tensors, _: Hints) -> Policy:
    """Both kinds of ATLA keep a Stable-Baselines3 policy for images, which is never recurrent."""
    layers = [
        *numbered(tensors, "policy.mlp_extractor.policy_net."),
        linear(tensors, "policy.action_net"),
    ]
    head = perceptron(
        "RobustRLlib ATLA, for images",
        layers,
        "tanh",
        squash=False,
        discrete="policy.log_std" not in tensors,
        evidence=Evidence(absent="this method does not normalise images", settled=True),
    )
    cnn = "policy.pi_features_extractor"
    channels = tensors[f"{cnn}.cnn.0.weight"].shape[1]
    return behind_cnn(head, tensors, cnn, (channels, *_IMAGE_SIZE))


def _rfqi(tensors: Tensors, hints: Hints) -> Policy:
    def three_layers(stem: str) -> list[Dense]:
        return check_chain([linear(tensors, f"agent.{stem}{number}") for number in (1, 2, 3)])

    def setting(name: str, default: float | None = None) -> float:
        """The file records what the agent was built with, so it comes before the run's config."""
        for value in (_stored(tensors, name), hints.hparams.get(name), default):
            if value is not None:
                return float(np.asarray(value).item())
        raise InputError(
            f"RFQI needs {name!r}, and the file lacks it. Give algorithm.hparams.{name} in "
            "config.yaml, and score it with --run"
        )

    weights = {
        "decoder": three_layers("vae.d"),
        "actor": three_layers("actor.l"),
        "critic": three_layers("critic.l"),
    }
    settings = {name: np.asarray(setting(name), np.float32) for name in ("max_action", "phi")}
    samples = int(setting("policy_action_samples", BestOfSamples.samples))
    if samples < 1:
        raise InputError(f"policy_action_samples is {samples}, but should be 1 or more")
    widest = max(max(layer.kernel.shape) for layers in weights.values() for layer in layers)
    check_network_size(len(weights), samples * widest)
    actions = len(weights["actor"][-1].bias)
    inputs = len(weights["actor"][0].kernel) - actions
    return Policy(
        "RobustRLlib RFQI",
        BestOfSamples(samples),
        weights | settings,
        input_size=inputs,
        output_size=actions,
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
    ("policy.pi_features_extractor.cnn.0.weight", ("atla", "atla_sa"), _pixel_atla),
    ("agent.vae.d1.weight", ("rfqi",), _rfqi),
    ("actor.net.0.weight", ("td3bc",), _offline("actor", None)),
]


def recognise(tensors: Tensors, hints: Hints) -> Policy | None:
    """The policy, known by its method's name or else by entries that only these files have."""
    present = [(methods, reader) for mark, methods, reader in LAYOUTS if mark in tensors]
    named = [reader for methods, reader in present if hints.algorithm in methods]
    signs = {
        "backend",
        "dims",
        "obs_filter",
        "obs_filter.mean",
        "agent.vae.d1.weight",
    }
    if "policy.last_fc.weight" in tensors:
        signs.add("obs_mean")
    if not named and not (present and signs & tensors.keys()):
        return None
    policy = (named[0] if named else present[0][1])(tensors, hints)
    if isinstance(policy.network, Perceptron):  # refuses flags that say otherwise
        hints.head(policy.network.activation, "tanh" if policy.network.squash else "none")
    return policy
