"""The settings that Isaac Lab and mjlab save with rsl_rl's checkpoints."""

from dataclasses import replace
from pathlib import Path

from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.policies.hints import Hints

SETTINGS = "params/agent.yaml"


def with_agent_settings(hints: Hints, checkpoint: Path) -> Hints:
    """The hints with the actor's activation, which `model_<n>.pt` does not record."""
    path = checkpoint.parent / SETTINGS
    settings = read_yaml(path) if checkpoint.match("model_*.pt") and path.is_file() else None
    match settings:
        case {"actor": {"activation": str(name)}} | {"policy": {"activation": str(name)}}:
            activation = hints.hidden_activation("leaky_relu" if name == "lrelu" else name)
            return replace(hints, activation=activation)
    return hints
