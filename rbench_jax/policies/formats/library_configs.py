"""What the configs that d3rlpy and Brax save with their weights say about the actor."""

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.formats.layout import Layout
from rbench_jax.policies.formats.stored_statistics import Form
from rbench_jax.policies.formats.tensors import Tensors, under
from rbench_jax.policies.policy import Normalizer

#: The others choose among sampled actions, or act through a decoder.
_D3RLPY_ALGORITHMS = {
    *("awac", "bc", "cal_ql", "cql", "ddpg", "iql"),
    *("prdc", "rebrac", "sac", "td3", "td3_plus_bc"),
}
_D3RLPY_EXPORT = 'Export it with `save_policy("policy.onnx")`'


def _centre_and_radius(scaler: Tensors) -> tuple[np.ndarray, np.ndarray]:
    low = np.ravel(scaler["params.minimum"])
    high = np.ravel(scaler["params.maximum"])
    return (high + low) / 2, (high - low) / 2


def _d3rlpy_scaler(scaler: Tensors) -> Normalizer:
    if scaler["type"] == "min_max":
        return Normalizer(*_centre_and_radius(scaler))
    std = np.ravel(scaler["params.std"]) + scaler["params.eps"]
    return Normalizer(np.ravel(scaler["params.mean"]), std)


def d3rlpy(layout: Layout, tensors: Tensors) -> Layout:
    """The activation and the scalers in a `.d3`."""
    algorithm = tensors.get("config.config.type")
    if algorithm is None:
        raise InputError(
            "d3rlpy's `save_model` wrote this, and left out the algorithm, the activation and the "
            'scalers. Load it in d3rlpy, and save it with `save("model.d3")`'
        )
    if algorithm not in _D3RLPY_ALGORITHMS:
        raise InputError(
            f"d3rlpy's {algorithm} does not act by its policy network alone. "
            "Pass its `predict` to rbench_jax.host_policy"
        )
    config = under(tensors, "config.config.params.")
    encoder = under(config, "encoder_factory." if algorithm == "bc" else "actor_encoder_factory.")
    options = ("use_batch_norm", "use_layer_norm", "exclude_last_activation", "last_activation")
    is_plain = not any(encoder.get(f"params.{option}") for option in options)
    activation = encoder.get("params.activation")
    if encoder["type"] not in ("default", "vector") or not is_plain or activation == "geglu":
        raise InputError(f"its d3rlpy encoder is not a plain MLP. {_D3RLPY_EXPORT}")
    layout = layout._replace(activation="identity" if activation == "none" else activation)
    scalers = config["observation_scaler.type"], config["action_scaler.type"]
    if scalers[0] not in ("none", "standard", "min_max") or scalers[1] not in ("none", "min_max"):
        raise InputError(f"its d3rlpy scalers are {' and '.join(scalers)}. {_D3RLPY_EXPORT}")
    if scalers[1] == "min_max":
        centre, radius = _centre_and_radius(under(config, "action_scaler."))
        layout = layout._replace(scale=radius, offset=centre)
    if scalers[0] == "none":
        return layout._replace(absent="its config has no observation scaler")
    form = Form(r"config\.config\.params\.observation_scaler\.", "type", _d3rlpy_scaler)
    return layout._replace(statistics=(form,), due="its config has an observation scaler")


def brax_statistics(saved: Tensors) -> Normalizer:
    """Of a dict observation, the policy takes the entry `state`."""
    entry = ".state" if "mean.state" in saved else ""
    return Normalizer(saved[f"mean{entry}"], saved[f"std{entry}"])


def brax(layout: Layout, tensors: Tensors) -> Layout:
    """A checkpoint folder has a config. The file that `save_params` writes has none."""
    if "config.normalize_observations" not in tensors:
        return layout
    network = under(tensors, "config.network_factory_kwargs.")
    if network.get("mean_clip_scale") or network.get("policy_obs_key", "state") != "state":
        raise InputError(
            "this Brax policy has a `mean_clip_scale` or a `policy_obs_key`, which is not "
            "reproduced here. Pass its inference function to rbench_jax.evaluate"
        )
    activation = network.get("activation")
    layout = layout._replace(activation="gelu_tanh" if activation == "gelu" else activation)
    if not tensors["config.normalize_observations"]:
        return layout._replace(statistics=(), absent="its config turns normalisation off")
    return layout._replace(statistics=tuple(form._replace(note=None) for form in layout.statistics))
