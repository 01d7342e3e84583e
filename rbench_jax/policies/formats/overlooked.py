"""Signs, elsewhere in a home-made file, that its actor is more than the chain that was found."""

import re

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.formats.actors import SCALES
from rbench_jax.policies.formats.chains import Chain, is_beside_the_mean
from rbench_jax.policies.formats.tensors import Tensors, ancestors
from rbench_jax.policies.networks import ACTIVATIONS, is_one_of

_ACTION = r"(act|action|torque|out|output)s?"
_SIZE = r"(scale|scaling|gain|factor|multiplier|limit|bound|max)"
_ACTION_SCALE = re.compile(rf"_?({_ACTION}_{_SIZE}|{_SIZE}_{_ACTION})")
_ACTIVATION_KEY = re.compile(r"(hidden_|actor_|policy_)?(activation|nonlinearity)(_fn)?")


def refuse_unread_parts(tensors: Tensors, chain: Chain) -> None:
    """Refuse a recurrent layer that could feed the chain, and a scale under an unknown name."""
    owners = ancestors(chain[-1].name)
    for name, value in tensors.items():
        owner, dot, part = name.rpartition(".")
        is_recurrent = part.startswith("weight_hh") and np.shape(value)[1:] == (chain[0].inputs,)
        if is_recurrent and not is_beside_the_mean(name):
            raise InputError(
                f"the recurrent layer {owner!r} may come before the actor. Export the two to ONNX, "
                "or if it does not, name the actor with --actor"
            )
        is_scale = owner + dot in owners and _ACTION_SCALE.fullmatch(part) and part not in SCALES
        if is_scale and isinstance(value, float | int | np.ndarray) and np.any(value != 1):
            raise InputError(
                f"{name!r} may scale the actions. If it multiplies their tanh, save it as "
                "`action_scale`. If it plays no part, name the actor with --actor"
            )


def refuse_contradicted_activation(tensors: Tensors, activation: str) -> None:
    """Refuse a flag that is none of the activations which the file's own settings name."""
    recorded = {
        value.lower(): name
        for name, value in tensors.items()
        if isinstance(value, str)
        and value.lower() in ACTIVATIONS
        and _ACTIVATION_KEY.fullmatch(name.rpartition(".")[2])
        and not is_beside_the_mean(name)
    }
    if recorded and not is_one_of(activation, recorded):
        other, name = recorded.popitem()
        raise InputError(
            f"its {name!r} is {other}, and not --activation {activation}. Pass that, "
            "or if it is another network's, name the actor with --actor"
        )
