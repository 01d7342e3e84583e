"""The settings of an evaluation, as the command line and the library both take them."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from rbench_jax.files.schema import Schema
from rbench_jax.policies.hints import Hints
from rbench_jax.protocol.grid import Episodes, Seed
from rbench_jax.protocol.run_directory import checked_rule
from rbench_jax.tasks.card import Horizon


class Options(Schema):
    task: Any = None
    config: Path | None = None
    checkpoint: Annotated[str, AfterValidator(checked_rule)] | None = None
    ckpt: Path | None = None
    normalizer: Path | None = None
    activation: str | None = None
    squash: str | None = None
    time_feature: bool = False
    episodes: Episodes | None = None
    seed: Seed | None = None
    horizon: Horizon | None = None
    attack_recurrent: bool = False
    engine: str = "auto"
    device: str | None = None
    precision: str | None = None
    out: Path | None = None
    overwrite: bool = False

    @property
    def hints(self) -> Hints:
        return Hints(self.normalizer, self.activation, self.squash, self.time_feature)
