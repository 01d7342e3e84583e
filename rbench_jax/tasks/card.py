"""Task cards: which Gymnasium environment, with which arguments, scored on which scale."""

import difflib
import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import gymnasium
import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from rbench_jax.errors import InputError, located, require_type, unknown
from rbench_jax.files import bundled
from rbench_jax.files.names import family
from rbench_jax.files.schema import (
    Horizon,
    Integer,
    Number,
    Schema,
    Text,
    is_blank,
    or_empty,
    validate,
)
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.hosted.recipe import BENCHMARK_IDS, is_users_own
from rbench_jax.tasks.versions import EARLIER, latest_id

MAX_FRAMES = 64
# What people call a card's keys, or write outside the key that should hold it.
_OTHER_NAMES = {
    "max_episode_steps": r"horizon|time_?limit|(max_)?(max|ep|episode|path)_(steps|len|length)",
    "env_kwargs": r"kwargs|(env|gym|make|task)_(kwargs|args|params|config|options)",
    "env_kwargs.{key}": (
        r"xml_file|frame_?skip|reset_noise_scale|healthy_\w+|terminate_when_unhealthy|main_body"
        r"|(forward_reward|(ctrl|contact|uph|impact)_cost|reward_(near|dist|control))_weight"
        r"|(contact_force|contact_cost|impact_cost)_range|(in|ex)clude_\w+_observation"
        r"|continuing_task|reset_target|reward_type"
        r"|keyframe|imu_site|gait_frequency|command_(low|high)|observation_scale"
    ),
    "score": r"(ref_)?(min|max)_(score|return)|(score|return|ref)_(min|max|range)",
    "observation.keys": r"obs(ervation)?_keys",
    "observation.{key}": r"relative_goal|frames|gray",
}
# A key with one of these words in it is for training or for the reader.
_IGNORED_WORDS = re.compile(
    r"data(set)?s?|d4rl|minari|offline|online|expert|demos?|binary|dims?|(pre)?train\w*"
    r"|total|updates|epochs|batch|buffer|lr|learning|gamma|discount|hparams|envs|wandb"
    r"|log(ging)?|anchors|notes?|comments?|desc(ription)?|title|tags?|family|suite"
    r"|authors?|source|paper|citation|url|licen[cs]e|meta(data)?"
)
Arguments = Annotated[dict[str, Any], or_empty(dict)]


class ScoreRange(Schema):
    """The returns that score 0 and 100."""

    min: Number
    max: Number

    @model_validator(mode="after")
    def _increasing(self) -> Self:
        if self.min >= self.max:
            raise InputError(f"min ({self.min:g}) should be below max ({self.max:g})")
        return self

    def normalise[Returns: (float, np.ndarray)](self, episode_return: Returns) -> Returns:
        """Returns as scores."""
        return 100 * (episode_return - self.min) / (self.max - self.min)


class Observation(Schema):
    """What is done to the observation, after the shifts, before the policy takes it."""

    #: The entries of a dict that the policy takes, in its order.
    keys: tuple[Text, ...] | None = None
    #: Whether `desired_goal` is given from where the entry `observation` says that the robot is.
    relative_goal: bool | None = None
    #: How many of the latest images are stacked, channels first.
    frames: Annotated[Integer, Field(ge=1, le=MAX_FRAMES)] | None = None
    gray: bool | None = None


def place_in_card(key: str) -> str | None:
    """Where in a card a key belongs, such as `env_kwargs.frame_skip`, if it sets the task."""
    key = re.sub(r"[- ]", "_", key.lower())
    for place, names in _OTHER_NAMES.items():
        if re.fullmatch(names, key):
            return place.format(key=key)
    return next(iter(difflib.get_close_matches(key, TaskCard.model_fields, cutoff=0.85)), None)


class TaskCard(Schema):
    """A task as a user writes it."""

    env_id: Text
    name: Text | None = None
    env_kwargs: Arguments = Field(default_factory=dict)
    max_episode_steps: Horizon | None = None
    score: ScoreRange | None = None
    observation: Observation | None = None
    end_effector: Text | None = None
    #: For a task with bystanders; "end" unless given.
    collision: Annotated[
        Literal["end", "penalize", "off"] | None,
        BeforeValidator(lambda mode: "off" if mode is False else mode),
    ] = None
    #: For a task with a goal; its own ending unless given.
    episode_end: Literal["goal", "horizon"] | None = None

    @property
    def observation_keys(self) -> tuple[str, ...] | None:
        """The entries that the policy takes, if the observation is a dict."""
        return self.observation.keys if self.observation else None

    @property
    def relative_goal(self) -> bool:
        """Whether the policy takes its goal relative to the robot."""
        return bool(self.observation and self.observation.relative_goal)

    @property
    def frames(self) -> int:
        """How many images the policy takes. 0 if it takes the observation as it comes."""
        handling = self.observation or Observation()
        return handling.frames or (1 if handling.gray else 0)

    @model_validator(mode="before")
    @classmethod
    def _without_training_keys(cls, data: object) -> object:
        """Keys for training are dropped. Any other key may be meant to change the task."""
        if not isinstance(data, dict):
            return data
        for key, value in data.items():
            if key not in cls.model_fields and not is_blank(value):
                _refuse_unless_for_training(str(key))
        return {key: value for key, value in data.items() if key in cls.model_fields}


class HostedCard(TaskCard):
    """A task for the Gymnasium runner, even if its id is that of a compiled one."""

    #: A function that makes the environment. The id is then only its name.
    make: Callable[..., object] | None = Field(default=None, exclude=True)

    @classmethod
    def of(cls, card: TaskCard, **changes: object) -> HostedCard:
        """The same card, but for `changes`."""
        return cls.model_construct(None, **dict(card) | changes)


def _refuse_unless_for_training(key: str) -> None:
    words = re.findall(r"[a-z0-9]+", key.lower())
    if any(map(_IGNORED_WORDS.fullmatch, words)):
        return
    place = place_in_card(key) or ""
    section, _, inner = place.partition(".")
    if inner:
        raise InputError(f"{key!r} is not read here. Write it as {inner!r} under {section!r}")
    if place:
        raise InputError(f"unknown key {key!r}. Did you mean {place!r}?")
    raise InputError(
        f"unknown key {key!r}. A card takes {', '.join(TaskCard.model_fields)}. Put an argument "
        "of the environment under 'env_kwargs', and what is only for training under 'train'"
    )


TaskSource = str | Path | dict[str, object] | Callable[..., object] | TaskCard

#: The cards of users' own tasks, by id in lower case.
REGISTERED: dict[str, TaskCard] = {}


def is_users_task(card: TaskCard) -> bool:
    """Whether its code is the user's, so that its id says nothing of what it is."""
    has_function = isinstance(card, HostedCard) and card.make is not None
    return has_function or card.env_id.lower() in REGISTERED or is_users_own(card.env_id)


def beside(arguments: dict[str, object], folder: Path) -> dict[str, object]:
    """Look for a relative `xml_file` beside the file that names it, before Gymnasium's assets."""
    model_file = folder / str(arguments.get("xml_file", ""))
    if not model_file.is_file():
        return arguments
    return arguments | {"xml_file": str(model_file.resolve())}


def parse_card(data: object, folder: Path) -> TaskCard:
    """The card in `data`, whose relative paths start from `folder`."""
    card = validate(TaskCard, data)
    return card.model_copy(update={"env_kwargs": beside(card.env_kwargs, folder)})


def _card_in(data: dict[str, object]) -> TaskCard:
    """Its `env_id` may be a function. The brackets keep that apart from any id."""
    make = data.get("env_id")
    if not callable(make):
        return parse_card(data, Path())
    name = getattr(getattr(make, "func", make), "__name__", type(make).__name__)
    return HostedCard.of(parse_card(data | {"env_id": f"{name}()"}, Path()), make=make)


def load_card(task: TaskSource) -> TaskCard:
    """From a bundled card's name, an id, a card's path or content, or a function."""
    if isinstance(task, TaskCard):
        return task
    if isinstance(task, dict) or callable(task):
        with located("task"):
            return _card_in(task if isinstance(task, dict) else {"env_id": task})
    if isinstance(task, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise InputError(
            "episodes are played side by side. Give a function that makes an environment", "task"
        )
    require_type("task", task, str | PathLike, "a name, an id, a card or a function")
    if str(task).lower() in REGISTERED:
        return REGISTERED[str(task).lower()]
    if is_users_own(str(task)):
        return TaskCard(env_id=str(task))
    if str(task).lower() == "fetchreachdense-v4":  # Gymnasium-Robotics' id of the benchmark's v3
        return load_card("fetchreach")
    for env_id in EARLIER:
        if env_id.lower() == str(task).lower():
            return load_card(latest_id(env_id)).model_copy(update={"env_id": env_id, "name": None})
    path = Path(task)
    names = bundled.names(bundled.TASKS)
    if str(task).lower() in names:
        path = bundled.TASKS / f"{str(task).lower()}.yaml"
    elif not path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        cards = [load_card(name) for name in names]
        if matches := [card for card in cards if card.env_id.lower() == str(task).lower()]:
            return matches[0]
        is_known = any(card.env_id.lower().startswith(str(task).lower()[:-1]) for card in cards)
        if task in BENCHMARK_IDS or (re.fullmatch(r".+-v\d+", str(task)) and not is_known):
            return TaskCard(env_id=str(task))  # the registry says if it cannot run
        alike = [
            env_id for env_id in gymnasium.registry if family(env_id).lower() == str(task).lower()
        ]
        raise InputError(
            unknown("task", str(task), [*names, *alike, *(card.env_id for card in cards)])
        )
    with located(path):
        card = parse_card(read_yaml(path), path.parent)
    return card.model_copy(update={"name": card.name or path.stem})
