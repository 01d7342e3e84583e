"""What the user, or a run's config, says about a checkpoint beyond what its file records."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rbench_jax.errors import InputError, unknown


def _canonical(name: object) -> str:
    return str(name).lower().replace("swish", "silu")


@dataclass(frozen=True)
class Hints:
    #: A normaliser's path, or "none" to say that there is none.
    normalizer: str | Path | None = None
    activation: str | None = None
    squash: str | None = None
    time_feature: bool = False
    algorithm: str | None = None
    hparams: dict[str, Any] = field(default_factory=dict)

    def head(self, activation: object = None, squash: object = None, layers: int = 2) -> tuple[str, bool]:
        """The activation and whether the output is squashed: as the file records them, or else as the user says."""
        for flag, recorded, given in (("activation", activation, self.activation), ("squash", squash, self.squash)):
            if recorded and given and _canonical(recorded) != _canonical(given):
                raise InputError(f"the file's {flag} is {recorded}, but --{flag} says {given}. Leave the flag out")
        activation = (
            activation or self.activation or self.hparams.get("activation") or ("identity" if layers == 1 else None)
        )
        squash = squash or self.squash or self.hparams.get("squash")
        if activation is None or squash is None:
            raise InputError(
                "the file does not record its activation, or whether its output goes through tanh, "
                "and a guess could give a "
                "wrong score. Pass --activation (relu, tanh, ...) and --squash (tanh or none)"
            )
        squash = "tanh" if squash is True else str(squash).lower()
        if squash not in ("tanh", "none"):
            raise InputError(unknown("squash", squash, ("tanh", "none")))
        return str(activation).lower(), squash == "tanh"
