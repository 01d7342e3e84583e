"""The content of a result file. Fields stand in the file's order, and unknown keys are kept.

`UpstreamRecord` is what RobustRLlib's evaluator writes, and `Record` is what rbench-jax does.
"""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue

FORMAT_VERSION = 1
PRODUCT = "rbench-jax"
#: What a grid may say of a condition, for tables.
LABELS = ("axis", "quartile", "severity", "channel")

Label = str | int | float
JsonObject = dict[str, JsonValue]
#: A name, which YAML may have turned into a number.
Name = Annotated[str, Field(coerce_numbers_to_str=True)]


class Section(BaseModel):
    """A mapping in the file. A key that is absent differs from one that is null: see `has`."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    def has(self, key: str) -> bool:
        """Whether the file has this key, even as null."""
        return key in self.model_fields_set

    def as_written(self) -> dict[str, Any]:
        """The mapping as it stands in the file."""
        return self.model_dump(exclude_unset=True)

    def updated(self, **changes: object) -> Self:
        """A copy with these keys set."""
        return self.model_copy(update=changes)


class SweepPoint(Section):
    """Where in a sweep a condition lies."""

    name: Name
    values: dict[str, Label]


class Labelled(Section):
    """A mapping that may carry the labels by which tables group conditions.

    As a first base, it puts them after the keys of the second.
    """

    axis: Label | None = None
    quartile: Label | None = None
    severity: Label | None = None
    channel: Label | None = None

    @property
    def labels(self) -> dict[str, Label]:
        """Those that are given."""
        return {name: value for name in LABELS if (value := getattr(self, name)) is not None}


class Failure(Section):
    """An episode whose environment raised, hung or ended its process."""

    #: Its position in `returns`.
    episode: int
    seed: int
    reason: str


class _Episodes(Section):
    return_mean: float | None = None
    return_std: float | None = None
    return_min: float | None = None
    cvar: float | None = None
    #: Of the score, or else of the mean return. Only a result with `until_se` has it.
    standard_error: float | None = None
    #: Absent for a task without reference returns.
    score: float | None = None
    episode_length_mean: float | None = None
    n_episodes: int = 0
    #: Checkpoint by checkpoint. An episode that diverged has None, as do all the statistics then.
    returns: list[float | None] = []
    diverged: int = 0
    #: These count as diverged too.
    failures: list[Failure] = []
    #: The spread that was measured for `relative` noise: one list, or one for each checkpoint.
    ref_std: list[float] | list[list[float]] | None = None
    success_rate: float | None = None
    collision_rate: float | None = None
    fall_rate: float | None = None
    fall_causes: dict[str, float | None] = {}
    #: By reason, the positions in `returns` of the episodes that were played on C MuJoCo.
    played_on_mujoco: dict[str, list[int]] = {}


class ConditionEntry(Labelled, _Episodes):
    """How a policy did under one condition."""

    sweep: SweepPoint | None = None
    #: Why the condition cannot apply to the policy. Such an entry has no other key.
    skipped: str | None = None

    @property
    def is_skipped(self) -> bool:
        """Whether the condition has no episodes."""
        return self.has("skipped")


class _Shifted(Section):
    name: Name
    shifts: list[JsonObject] = []
    env_id: str | None = None
    env_kwargs: JsonObject = {}


class RecordedCondition(Labelled, _Shifted):
    """A condition as the grid gave it, with any sweep written out."""


class RecordedGrid(Section):
    """The grid that was scored. `as_written` gives the content of a grid file."""

    name: Name
    grid: list[RecordedCondition]


class RecordedRange(Section):
    """The returns that score 0 and 100."""

    min: float
    max: float


class RecordedTask(Section):
    """The task as it was scored. `as_written` gives the content of a task card."""

    env_id: str
    name: Name | None = None
    env_kwargs: JsonObject = {}
    max_episode_steps: int | None = None
    score: RecordedRange | None = None
    observation: JsonObject | None = None
    end_effector: str | None = None
    collision: str | None = None
    episode_end: str | None = None


class PolicyOptions(Section):
    """What the user said about the checkpoint."""

    normalizer: str | None = None
    activation: str | None = None
    squash: str | None = None
    actor: str | None = None
    time_feature: bool = False
    frame_stack: int | None = None
    frame_padding: str | None = None


class Timing(Section):
    """What the rollout cost. `env_steps` counts the control steps of live episodes."""

    compile_seconds: float = 0.0
    rollout_seconds: float = 0.0
    env_steps: int = 0

    @property
    def elapsed_seconds(self) -> float:
        """Compiling and rolling out together."""
        return self.compile_seconds + self.rollout_seconds


class Provenance(Section):
    """What made the result, and from which inputs."""

    product: str
    version: str
    mujoco: str
    jax: str
    gymnasium: str
    device: str
    precision: str
    grid_digest: str
    model_digests: list[str] = []
    checkpoint_digests: list[str]
    policy_options: PolicyOptions = Field(default_factory=PolicyOptions)
    attack_recurrent: bool = False
    #: The options that choose metrics and checks, and change no return.
    tracking: JsonObject = {}
    #: Whether the model is a user's, and not one of Gymnasium's.
    own_model: bool = False
    #: Whether a run's config or the user named the method. Otherwise a file's name did.
    named: bool = True
    #: The run's folder or the lone policy. Up to 0.2.0, `run` held it.
    source: str | None = None
    algorithm: str | None = None
    config: str | None = None
    command: str = ""
    working_directory: str = ""
    git_commit: str | None = None
    git_dirty: bool | None = None
    grid: RecordedGrid


class Comparison(Section):
    """One condition's returns beside those on the reference engine."""

    #: The reference's.
    return_mean: float | None
    n_episodes: int = 0
    t: float | None
    #: None where both engines diverged, or the episodes are too few to tell.
    agrees: bool | None
    #: How many episodes diverged, under "ours" and "reference", if any did.
    diverged: dict[str, int] | None = None


class Verification(Section):
    """The same episodes on the reference engine."""

    engine: str
    precision: str
    conditions: dict[str, Comparison]


class UpstreamRecord(Section):
    """A result file of another tool."""

    run: Name | None = None
    checkpoint_rule: Name | None = None
    checkpoint: Name | list[Name] | None = None
    seed: int | None = None
    episodes: int | None = None
    conditions: dict[str, ConditionEntry]


class Record(Section):
    """A result file of rbench-jax. Before the rollout, it has no conditions and no timing."""

    format_version: int = FORMAT_VERSION
    run: Name
    method: Name
    train_seed: JsonValue = None
    checkpoint_rule: str
    #: A list under the rule last:K.
    checkpoint: str | list[str]
    #: Of the first episode.
    seed: int
    #: Per condition and checkpoint.
    episodes: int
    #: If set, conditions got further episodes until their standard error was at most this.
    until_se: float | None = None
    #: Under the rule `all`, the step in the checkpoint's name.
    train_step: int | None = None
    task: RecordedTask
    horizon: int
    engine: str
    diagnostic: bool = False
    warnings: list[str] = []
    conditions: dict[str, ConditionEntry] = {}
    timing: Timing = Field(default_factory=Timing)
    provenance: Provenance
    verification: Verification | None = None
