"""The options of an evaluation. The commands' flags and the library's keywords are made from them.

`--help` waits for this module, so it imports neither JAX nor NumPy.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SkipValidation

from rbench_jax.errors import InputError
from rbench_jax.files.schema import Horizon, Integer, Positive, Schema, Text
from rbench_jax.limits import MAX_EPISODES, MAX_JSON_EPISODES
from rbench_jax.policies.hints import Hints

Episodes = Annotated[Integer, Field(ge=1, le=MAX_EPISODES)]
Seed = Annotated[Integer, Field(ge=0, le=2**53)]

#: In place of a checkpoint rule, it gives each checkpoint a result of its own.
ALL_CHECKPOINTS = "all"

METRICS = "metrics"
CHECKPOINT_FILE = "what a checkpoint file may not record"
EXECUTION = "how it runs"


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line. Its type and default are the field's."""

    help: str
    metavar: str | None = None
    #: The heading that it stands under in `--help`.
    group: str | None = None
    #: Its spellings, if not `--` and the field's name.
    names: tuple[str, ...] = ()
    #: For an option that is checked where it is used. A `Literal` gives its own.
    choices: tuple[str, ...] = ()
    #: Whether a switch has a `--no-` form.
    negatable: bool = False
    #: Of the flags that have the same text here, only one may be given.
    one_of: str | None = None


def checked_rule(rule: str) -> str:
    """The checkpoint rule, if it is one."""
    if not re.fullmatch(r"best|last(:[1-9]\d{0,5})?", rule):
        raise InputError(
            f"unknown checkpoint rule {rule!r}. Choose last, last:K (K of 1 or more) or best"
        )
    return rule


def _rule_or_all(rule: str) -> str:
    return rule if rule == ALL_CHECKPOINTS else checked_rule(rule)


def _by_name(statistics: object) -> object:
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


class CheckpointOptions(Schema):
    """What the user says about a checkpoint."""

    normalizer: Annotated[
        Path | None,
        Flag(
            "its observation normaliser, or none to say that it has none",
            metavar="PATH|none",
            group=CHECKPOINT_FILE,
        ),
    ] = None
    activation: Annotated[
        str | None,
        Flag("its hidden activation: relu, tanh, elu, ...", "NAME", group=CHECKPOINT_FILE),
    ] = None
    squash: Annotated[
        str | None,
        Flag(
            "whether its output goes through tanh", group=CHECKPOINT_FILE, choices=("tanh", "none")
        ),
    ] = None
    actor: Annotated[
        str | None,
        Flag("where its actor's layers lie, if several could be", "PREFIX", group=CHECKPOINT_FILE),
    ] = None
    time_feature: Annotated[
        bool,
        Flag(
            "its last input is RL Zoo's 1 - t/T", group=CHECKPOINT_FILE, names=("--time-feature",)
        ),
    ] = False
    frame_stack: Annotated[
        Annotated[Integer, Field(ge=1)] | None,
        Flag("it takes its last N observations", "N", CHECKPOINT_FILE, names=("--frame-stack",)),
    ] = None
    frame_padding: Annotated[
        Literal["zero", "repeat"] | None,
        Flag(
            "what fills that stack at first (default: as its library does)",
            group=CHECKPOINT_FILE,
            names=("--frame-padding",),
        ),
    ] = None

    @property
    def hints(self) -> Hints:
        """The same, as the loaders take it."""
        return Hints(
            normalizer=self.normalizer,
            activation=self.activation,
            squash=self.squash,
            actor=self.actor,
            time_feature=self.time_feature,
            frame_stack=self.frame_stack,
            frame_padding=self.frame_padding,
        )


class Options(CheckpointOptions):
    """How policies are scored. A field without a `Flag` is for the library alone."""

    task: Annotated[
        str | Path | dict[str, object] | Callable[..., object] | None,
        SkipValidation,  # `load_card` has better words for what is wrong
        Flag("a task's name, its Gymnasium id or a card file", "NAME|CARD"),
    ] = None
    name: Annotated[
        Text | None, Flag("the method's name; a report pools policies of one name as its seeds")
    ] = None
    config: Annotated[
        Path | None,
        Flag("a run config to use in place of <run>/config.yaml", "FILE", names=("-c", "--config")),
    ] = None
    checkpoint: Annotated[
        Annotated[str, AfterValidator(_rule_or_all)] | None,
        Flag(
            "the checkpoint rule (default: the run's, else last); "
            "all scores each one and draws the training curves, as a diagnostic",
            metavar="last|last:K|best|all",
            one_of="checkpoint",
        ),
    ] = None
    ckpt: Annotated[
        Path | None, Flag("one checkpoint; the result is a diagnostic", "PATH", one_of="checkpoint")
    ] = None
    episodes: Annotated[
        Episodes | None, Flag("per condition and checkpoint (default: the grid's)", "N")
    ] = None
    until_se: Annotated[
        Positive | None,
        Flag(
            "add episodes to each condition until its score's standard error is at most this; "
            "the result is a diagnostic",
            metavar="X",
            names=("--until-se",),
        ),
    ] = None
    seed: Annotated[Seed | None, Flag("of the first episode (default: the grid's)", "N")] = None
    horizon: Annotated[
        Horizon | None, Flag("control steps per episode; the result is a diagnostic", "N")
    ] = None
    episode_end: Annotated[
        Literal["goal", "horizon"] | None,
        Flag("for a task with a goal, in place of its own ending; the result is a diagnostic"),
    ] = None
    #: What a function of `(params, observation, memory)` starts each episode with: any pytree.
    memory: Annotated[object, Field(exclude=True)] = None
    attack_recurrent: Annotated[
        bool,
        Flag(
            "run the observation attack on policies with memory too", names=("--attack-recurrent",)
        ),
    ] = False
    out: Annotated[
        Path | None, Flag("where <grid>.json goes (default: <run>/eval, or ./<name>_eval)", "DIR")
    ] = None
    overwrite: Annotated[bool, Flag("score again, and replace whatever result is there")] = False
    verify: Annotated[bool, Flag("score again on C MuJoCo in float64, and compare")] = False

    track_metrics: Annotated[
        bool, Flag("joint and end-effector statistics (default: on)", group=METRICS, negatable=True)
    ] = True
    track_joint_metrics: Annotated[
        bool | None,
        Flag("joint statistics (default: as --track_metrics)", group=METRICS, negatable=True),
    ] = None
    track_ee_metrics: Annotated[
        bool | None,
        Flag(
            "end-effector statistics (default: as --track_metrics)", group=METRICS, negatable=True
        ),
    ] = None
    track_contact_metrics: Annotated[
        bool, Flag("contact forces and counts (default: off)", group=METRICS, negatable=True)
    ] = False
    #: The user's own step statistics: JAX functions of a `Step`.
    statistics: Annotated[dict[str, Callable[..., Any]], BeforeValidator(_by_name)] = Field(
        default_factory=dict
    )
    save_episode_json: Annotated[
        bool | None,
        Flag(
            f"write the episodes as JSON too (default: up to {MAX_JSON_EPISODES:,} in a result)",
            group=METRICS,
            negatable=True,
        ),
    ] = None
    save_step_metrics: Annotated[bool, Flag("write one CSV per episode", group=METRICS)] = False
    step_conditions: Annotated[
        frozenset[Text] | None, Flag("only for these conditions", "NAME", group=METRICS)
    ] = None
    step_episodes: Annotated[
        frozenset[Annotated[Integer, Field(ge=0)]] | None,
        Flag("only for these episodes, from 0", "I", group=METRICS),
    ] = None
    save_video: Annotated[
        bool, Flag("write a video of each condition's first episode", group=METRICS)
    ] = False
    video_conditions: Annotated[
        frozenset[Text] | None, Flag("only of these conditions", "NAME", group=METRICS)
    ] = None
    video_episodes: Annotated[
        frozenset[Annotated[Integer, Field(ge=0)]] | None,
        Flag("of these episodes, from 0, in place of the first", "I", group=METRICS),
    ] = None
    collision: Annotated[
        Literal["end", "penalize", "off"] | None,
        Flag("when a bystander is disturbed (default: end)", group=METRICS),
    ] = None

    engine: Annotated[
        str,
        Flag(
            "physics engine, or gymnasium for the environment's own code (default: auto)",
            group=EXECUTION,
            choices=("auto", "fast", "mjx", "mujoco", "gymnasium"),
        ),
    ] = "auto"
    device: Annotated[
        str | None,
        Flag(
            "cpu, cuda, cuda:N or tpu (default: all of JAX's default devices)",
            metavar="NAME",
            group=EXECUTION,
        ),
    ] = None
    precision: Annotated[
        str | None,
        Flag(
            "of the physics (default: float32; float64 on mujoco)",
            group=EXECUTION,
            choices=("float32", "float64"),
        ),
    ] = None
    env_timeout: Annotated[
        Positive,
        Field(le=86_400),
        Flag(
            "for one reset or step of a Gymnasium environment (default: 60)", "SECONDS", EXECUTION
        ),
    ] = 60.0

    @property
    def tracks_joints(self) -> bool:
        """Whether joint statistics are taken."""
        return self.track_metrics if self.track_joint_metrics is None else self.track_joint_metrics

    @property
    def tracks_end_effector(self) -> bool:
        """Whether end-effector statistics are taken, for a task that has one."""
        return self.track_metrics if self.track_ee_metrics is None else self.track_ee_metrics

    @cached_property
    def call_token(self) -> object:
        """Tells one call from the next, by which time the user's statistics may have changed."""
        return object()
