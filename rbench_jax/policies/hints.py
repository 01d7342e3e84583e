"""What the user, or a run's config, says about a checkpoint beyond what its file records."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rbench_jax.errors import InputError, unknown

if TYPE_CHECKING:
    from rbench_jax.spec import Spec


def _canonical(name: object) -> str:
    return str(name).lower().replace("swish", "silu")


def _refuse_contradiction(flag: str, recorded: object, given: str | None) -> None:
    if recorded and given and _canonical(recorded) != _canonical(given):
        raise InputError(
            f"the file's {flag} is {recorded}, but --{flag} says {given}. Leave the flag out"
        )


class Sizes(NamedTuple):
    """How many numbers a network for the task takes, and how many actions the task has."""

    inputs: int
    actions: int


@dataclass(frozen=True)
class Hints:
    """The flags and run settings that fill in what a file leaves out."""

    #: A normaliser's path, or "none" to say that there is none.
    normalizer: str | Path | None = None
    activation: str | None = None
    squash: str | None = None
    time_feature: bool = False
    frame_stack: int | None = None
    frame_padding: str | None = None
    #: The prefix of the actor's tensors, or several with commas between them.
    actor: str | None = None
    algorithm: str | None = None
    hparams: dict[str, Any] = field(default_factory=dict)
    #: Gives the task's spaces. It is called only where the actor has to be searched for.
    spec: Callable[[], Spec] | None = field(default=None, compare=False)

    def sizes(self) -> Sizes | None:
        """What the actor must fit, if the task is known."""
        if self.spec is None:
            return None
        spec = self.spec()
        frame = math.prod(spec.input_shape) + self.time_feature
        return Sizes(frame * (self.frame_stack or 1), spec.action_space.size)

    def refuse_actor(self, kind: str) -> None:
        """For a format in which there is nothing to choose."""
        if self.actor:
            raise InputError(f"this {kind} file has one actor. Leave out --actor")

    def hidden_activation(self, recorded: object = None) -> str | None:
        """The activation that the file, the user or the run's config gives, if any does."""
        _refuse_contradiction("activation", recorded, self.activation)
        activation = recorded or self.activation or self.hparams.get("activation")
        return str(activation).lower() if activation else None

    def head(
        self, activation: object = None, squash: object = None, layers: int = 2
    ) -> tuple[str, bool]:
        """The activation and whether the output is squashed: from the file, or else the user."""
        activation = self.hidden_activation(activation)
        if not activation and layers == 1:
            activation = "identity"
        is_squashed = self.is_squashed(squash)
        if activation is None or is_squashed is None:
            raise InputError(
                "the file does not record its activation, or whether its output goes through "
                "tanh, and a guess could give a wrong score. Pass --activation (relu, tanh, ...) "
                "and --squash (tanh or none)"
            )
        return str(activation), is_squashed

    def is_squashed(self, recorded: object = None) -> bool | None:
        """Whether the output goes through tanh, or None if neither the file nor the user says."""
        _refuse_contradiction("squash", recorded, self.squash)
        squash = recorded or self.squash or self.hparams.get("squash")
        if squash is None:
            return None
        squash = "tanh" if squash is True else str(squash).lower()
        if squash not in ("tanh", "none"):
            raise InputError(unknown("squash", squash, ("tanh", "none")))
        return squash == "tanh"
