"""Stable-Baselines3 models and PyTorch modules in memory, as host policies."""

import copy
import sys
from typing import Any

import numpy as np

from rbench_jax.policies.host import HostPolicy, own_reset


def _is_instance(value: object, module: str, name: str) -> bool:
    """Whoever has such an object has imported its library, so it need not be imported here."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def as_host_policy(policy: object) -> HostPolicy | None:
    """None for anything else, such as a JAX function."""
    if isinstance(policy, HostPolicy):
        return policy
    is_model = _is_instance(policy, "stable_baselines3.common.base_class", "BaseAlgorithm")
    if is_model or _is_instance(policy, "stable_baselines3.common.policies", "BasePolicy"):
        return _of_sb3(policy)
    if _is_instance(policy, "torch.nn", "Module"):
        return _of_module(policy)
    return None


def _of_sb3(model: Any) -> HostPolicy:
    """Deterministic, and behind the VecNormalize that the model was trained in."""
    normalizer = getattr(model, "get_vec_normalize_env", lambda: None)()
    is_recurrent = hasattr(getattr(model, "policy", model), "lstm_actor")
    memory = None

    def act(observations: object) -> np.ndarray:
        nonlocal memory
        seen = normalizer.normalize_obs(observations) if normalizer else observations
        actions, memory = model.predict(seen, state=memory, deterministic=True)
        return actions

    def forget() -> None:
        nonlocal memory
        memory = None

    return HostPolicy(
        act,
        type(model).__name__,
        batched=True,
        reset=forget if is_recurrent else None,
        space=model.observation_space,
    )


def _of_module(module: Any) -> HostPolicy:
    """A copy in evaluation mode, so that dropout is off and the user's module stays as it is."""
    import jax
    import torch

    frozen = copy.deepcopy(module).eval()
    like = next(frozen.parameters(), torch.zeros(0))

    def as_tensor(values: np.ndarray) -> Any:
        return torch.as_tensor(values, dtype=like.dtype, device=like.device)

    def act(observations: object) -> object:
        with torch.no_grad():
            actions = frozen(jax.tree.map(as_tensor, observations))
        return actions.cpu().numpy() if torch.is_tensor(actions) else actions

    return HostPolicy(
        act, type(module).__name__, batched=True, reset=own_reset(frozen), gives_logits=True
    )
