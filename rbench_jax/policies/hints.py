"""What the user, or a run's config, says about a checkpoint beyond what its file records."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rbench_jax.errors import InputError, unknown


def _canonical(name: object) -> str:
    return str(name).lower().replace("swish", "silu")


def _refuse_contradiction(flag: str, recorded: object, given: str | None) -> None:
    if recorded and given and _canonical(recorded) != _canonical(given):
        raise InputError(
            f"the file's {flag} is {recorded}, but --{flag} says {given}. Leave the flag out"
        )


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
    algorithm: str | None = None
    hparams: dict[str, Any] = field(default_factory=dict)

    def head(
        self, activation: object = None, squash: object = None, layers: int = 2
    ) -> tuple[str, bool]:
        """The activation and whether the output is squashed: from the file, or else the user."""
        _refuse_contradiction("activation", activation, self.activation)
        activation = activation or self.activation or self.hparams.get("activation")
        if not activation and layers == 1:
            activation = "identity"
        is_squashed = self.is_squashed(squash)
        if activation is None or is_squashed is None:
            raise InputError(
                "the file does not record its activation, or whether its output goes through "
                "tanh, and a guess could give a wrong score. Pass --activation (relu, tanh, ...) "
                "and --squash (tanh or none)"
            )
        return str(activation).lower(), is_squashed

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
