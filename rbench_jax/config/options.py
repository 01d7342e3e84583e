"""The settings of an evaluation, as the command line and the library both take them."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from rbench_jax.config.grid import Episodes, Seed
from rbench_jax.config.run_directory import checked_rule
from rbench_jax.errors import InputError
from rbench_jax.files.schema import Integer, Schema, Text
from rbench_jax.metrics.statistics import Contacts, Custom, Family, Joints
from rbench_jax.policies.hints import Hints
from rbench_jax.tasks.card import Horizon


def _named(statistics: Any) -> Any:
    """One function, a list of them or a dict by name."""
    if isinstance(statistics, dict):
        return statistics
    functions = statistics if isinstance(statistics, list | tuple) else [statistics]
    named = {
        getattr(function, "__name__", type(function).__name__): function for function in functions
    }
    if len(named) < len(functions):
        raise InputError(
            "two of the functions have the same name. Pass a dict from name to function"
        )
    return named


class Options(Schema):
    task: Any = None
    name: Text | None = None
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
    track_metrics: bool = True
    track_joint_metrics: bool | None = None
    track_ee_metrics: bool | None = None
    track_contact_metrics: bool = False
    statistics: Annotated[dict[str, Callable[..., Any]], BeforeValidator(_named)] = Field(
        default_factory=dict
    )
    save_step_metrics: bool = False
    step_conditions: frozenset[Text] | None = None
    step_episodes: frozenset[Annotated[Integer, Field(ge=0)]] | None = None
    collision: Literal["end", "penalize", "off"] | None = None
    verify: bool = False
    engine: str = "auto"
    device: str | None = None
    precision: str | None = None
    out: Path | None = None
    overwrite: bool = False

    @property
    def hints(self) -> Hints:
        return Hints(self.normalizer, self.activation, self.squash, self.time_feature)

    @cached_property
    def families(self) -> tuple[Family, ...]:
        """The statistics to track, but for the end effector's, which depend on the task."""
        joints = (
            self.track_metrics if self.track_joint_metrics is None else self.track_joint_metrics
        )
        own = (Custom(name, function, object()) for name, function in self.statistics.items())
        return (*[Joints()] * joints, *[Contacts()] * self.track_contact_metrics, *own)

    @property
    def tracks_end_effector(self) -> bool:
        return self.track_metrics if self.track_ee_metrics is None else self.track_ee_metrics
