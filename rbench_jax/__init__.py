"""rbench-jax: how a frozen policy holds up when the world shifts."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from rbench_jax.api import Batch, differentiable_rollout, evaluate, evaluate_runs, run_probe
    from rbench_jax.comparison.comparison import Comparison
    from rbench_jax.comparison.gate import fail_under
    from rbench_jax.comparison.sides import compare_policies
    from rbench_jax.comparison.training import training_curves
    from rbench_jax.environments import make_env, make_sb3_env, make_vector_env
    from rbench_jax.errors import InputError, ProtocolWarning
    from rbench_jax.explanation.explanation import explain_condition
    from rbench_jax.metrics.step import Step
    from rbench_jax.playback.files import replay_episode
    from rbench_jax.policies.formats.orbax import save_checkpoint
    from rbench_jax.policies.host import host_policy
    from rbench_jax.results.result import Result
    from rbench_jax.rollout.compile_cache import enable_compile_cache
    from rbench_jax.rollout.functional import EnvState, ShiftedEnv, make
    from rbench_jax.symbolic import jit
    from rbench_jax.tasks.custom import CustomTask
    from rbench_jax.tasks.registry import register_task

# Imported on first use, so that `--help` and reports do not wait for JAX.
_HOMES = {
    "Batch": "api",
    "Comparison": "comparison.comparison",
    "compare_policies": "comparison.sides",
    "fail_under": "comparison.gate",
    "training_curves": "comparison.training",
    "CustomTask": "tasks.custom",
    "register_task": "tasks.registry",
    "EnvState": "rollout.functional",
    "InputError": "errors",
    "ProtocolWarning": "errors",
    "Result": "results.result",
    "ShiftedEnv": "rollout.functional",
    "Step": "metrics.step",
    "differentiable_rollout": "api",
    "run_probe": "api",
    "enable_compile_cache": "rollout.compile_cache",
    "evaluate": "api",
    "evaluate_runs": "api",
    "explain_condition": "explanation.explanation",
    "host_policy": "policies.host",
    "jit": "symbolic",
    "make": "rollout.functional",
    "make_env": "environments",
    "make_sb3_env": "environments",
    "make_vector_env": "environments",
    "replay_episode": "playback.files",
    "save_checkpoint": "policies.formats.orbax",
}
__all__ = [
    "Batch",
    "Comparison",
    "CustomTask",
    "EnvState",
    "InputError",
    "ProtocolWarning",
    "Result",
    "ShiftedEnv",
    "Step",
    "compare_policies",
    "differentiable_rollout",
    "enable_compile_cache",
    "evaluate",
    "evaluate_runs",
    "explain_condition",
    "fail_under",
    "host_policy",
    "jit",
    "make",
    "make_env",
    "make_sb3_env",
    "make_vector_env",
    "register_task",
    "replay_episode",
    "run_probe",
    "save_checkpoint",
    "training_curves",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
