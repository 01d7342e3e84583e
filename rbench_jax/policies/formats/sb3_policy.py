"""What Stable-Baselines3's `policy.save` writes: a state dict, and its constructor's arguments."""

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.formats import sb3
from rbench_jax.policies.formats.pickles import CLASS
from rbench_jax.policies.formats.tensors import Tensors, under
from rbench_jax.policies.hints import Hints
from rbench_jax.policies.policy import Policy


def recognise(tensors: Tensors, hints: Hints) -> Policy | None:
    """The policy, by way of the `data` that its zip would have."""
    arguments = under(tensors, "data.")
    if {"actor.latent_pi.0.weight", "actor.mu.0.weight"} <= tensors.keys():
        raise InputError(
            "this is the `policy.pth` of a Stable-Baselines3 zip, which lacks the clip that gSDE "
            "puts on the mean. Score the zip itself"
        )
    if not {f"observation_space.{CLASS}", f"activation_fn.{CLASS}"} <= arguments.keys():
        return None
    if arguments[f"observation_space.{CLASS}"].endswith("Dict"):
        raise InputError(
            "Stable-Baselines3's `policy.save` wrote this, for a dict observation. "
            "Score the zip that `model.save` writes"
        )
    state = under(tensors, "state_dict.")
    options: dict[str, object] = {
        name: arguments[name]
        for name in ("squash_output", "clip_mean", "normalize_images")
        if name in arguments
    }
    for name in ("activation_fn", "features_extractor_class"):
        if f"{name}.{CLASS}" in arguments:
            options[name] = f"<class '{arguments[f'{name}.{CLASS}']}'>"
    if f"features_extractor.{CLASS}" in arguments:  # `model.actor.save`, or `model.q_net.save`
        owner = "q_net" if "q_net.0.weight" in state else "actor"
        state = {f"{owner}.{name}": value for name, value in state.items()}
        options["features_extractor_class"] = (
            f"<class '{arguments[f'features_extractor.{CLASS}']}'>"
        )
    if "action_net.0.weight" in state:
        options["squash_output"] = hints.is_squashed()
        if options["squash_output"] is None:
            raise InputError(
                "`policy.save` does not record whether an ARS policy goes through tanh. "
                "Pass --squash tanh for MlpPolicy, or --squash none for LinearPolicy"
            )
    data = {
        "policy_kwargs": options,
        "use_sde": arguments.get("use_sde"),
        "action_space": _space(under(arguments, "action_space.")),
        "observation_space": _space(under(arguments, "observation_space.")),
    }
    return sb3.described_policy(data, state, hints)


def _space(space: Tensors) -> dict[str, object]:
    described = {":type:": space[CLASS], "shape": space.get("_shape") or space.get("shape")}
    described["dtype"] = str(space["dtype"])
    if np.ndim(space.get("low", 0)) == 1:
        described |= {end: space[end].tolist() for end in ("low", "high")}
    return described
