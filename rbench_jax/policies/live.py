"""Stable-Baselines3 models and PyTorch modules in memory, as host policies."""

import copy
import sys
from typing import Any

import numpy as np

from rbench_jax.errors import InputError
from rbench_jax.policies.host import HostPolicy, own_reset
from rbench_jax.spec import Box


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


def _was_normalized(model: Any) -> bool:
    """What its last observations of training show, as they do in a zip."""
    original = getattr(model, "_last_original_obs", None)
    if not hasattr(model, "learning_starts"):
        return original is not None
    # Off-policy algorithms keep both in any case, but VecNormalize casts its own to float32.
    dtypes = [str(getattr(seen, "dtype", None)) for seen in (original, model._last_obs)]
    return dtypes == ["float64", "float32"]


def _of_sb3(model: Any) -> HostPolicy:
    """Deterministic, and behind the VecNormalize that the model was trained in."""
    normalizer = getattr(model, "get_vec_normalize_env", lambda: None)()
    if normalizer is None and _was_normalized(model):
        raise InputError(
            "it was trained behind a VecNormalize that it no longer holds, and without it the "
            "score would be wrong. Load it with `env=VecNormalize.load(path, envs)`, or give the "
            "path of its zip",
            type(model).__name__,
        )
    is_recurrent = hasattr(getattr(model, "policy", model), "lstm_actor")
    space = model.action_space
    is_box = _is_instance(space, "gymnasium.spaces", "Box")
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
        box=Box(space.low.ravel(), space.high.ravel()) if is_box else None,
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
        return actions.cpu().double().numpy() if torch.is_tensor(actions) else actions

    return HostPolicy(
        act, type(module).__name__, batched=True, reset=own_reset(frozen), gives_logits=True
    )
