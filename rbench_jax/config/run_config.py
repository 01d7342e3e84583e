"""A run's config. Most keys are for training, so those that bear on scoring are sought out."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated

from pydantic import BaseModel, Field

from rbench_jax.errors import InputError
from rbench_jax.files.schema import Text, is_blank, or_empty, validate
from rbench_jax.files.training_seed import seed_in_config
from rbench_jax.tasks.card import Arguments, TaskCard, place_in_card
from rbench_jax.tasks.registry import checked_arguments, task_of

_RULE = re.compile(r"best|last|latest|final|last\W*\d+", re.IGNORECASE)
_RULE_KEYS = ("checkpoint", "checkpoint_rule", "eval_checkpoint", "ckpt", "ckpt_rule", "rule")
# What people call the keys that scoring reads, or write outside the section that should hold them.
_OTHER_NAMES = {
    "algorithm.hparams": r"hparams?|hyper_?param(eter)?s",
    "algorithm.hparams.{key}": r"normalize|activation|squash|history_length|phi",
    "eval": r"evaluation|(eval_)?grids?",
    "eval.episodes": r"episodes",
    "eval.seed": r"eval_seed",
    "eval.grid": r"eval_(shifts|conditions)",
}
_OFTEN_MISSPELT = ("episodes", "frame_skip", "reset_noise_scale", "terminate_when_unhealthy")
_EPISODE_COUNT = re.compile(r"(n|num)_((eval|test)_)?episodes|(eval|test)_episodes")
# One of these at the top shows that the trainer keeps its own settings there.
_EVALUATES_IN_TRAINING = re.compile(r"(eval|test)\w*_(freq|frequency|every\w*|interval|period)")
_ENV_SECTION = re.compile(r"((eval|test)_)?env(ironment)?")
# Other names of a card's keys, such as `horizon`, may be an algorithm's own.
_TASK_IN_HPARAMS = re.compile(r"env_kwargs|frame_?skip|xml_file")
_LAST_K = re.compile(r"last_?[kn]|[kn]_last")
_FLAGS = ("normalizer", "time_feature")
# From here on, a key such as `max_steps` is the length of training and not of an episode.
_TRAINING_STEPS = 100_000
_TRAINING_EPISODES = 1000


class _Algorithm(BaseModel):
    name: Text | None = None
    checkpoint: Text | None = None
    hparams: Arguments = Field(default_factory=dict)


class RunConfig(BaseModel):
    """The parts of a run's config that bear on scoring."""

    name: Text | None = None
    algorithm: Annotated[_Algorithm, or_empty(dict)] = _Algorithm()
    task: object = None
    eval: object = None
    train: Arguments = Field(default_factory=dict)


def parse_config(data: Mapping[str, object]) -> RunConfig:
    """Read a config. The training seed becomes `train.seed`, wherever it is written."""
    config = validate(RunConfig, data)
    seed = seed_in_config(data)
    written = config.train.get("seed")
    if seed is not None and (written is None or str(written).isdecimal()):
        config.train["seed"] = seed
    return config


def refuse_misplaced_keys(
    data: Mapping[str, object], config: RunConfig, card: Callable[[], TaskCard]
) -> None:
    """Refuse a setting for scoring that lies where `parse_config` did not read it.

    `card` reads the config's task, which is needed only if another section sets that up too.
    """
    for path, value in _leaves(data):
        _refuse_misplaced_rule(path, value, config.algorithm.checkpoint or "last")
    if isinstance(algorithm := data.get("algorithm"), dict):
        _refuse_misplaced(algorithm, _Algorithm, "algorithm.")
    # Without these it is another tool's config, whose keys mean what that tool says.
    if data.keys() & {"task", "eval", "algorithm"}:
        _refuse_misplaced(data, RunConfig, "")
        _refuse_grid_settings(data)
        _refuse_task_settings(data, config, card)
        _refuse_checkpoint_settings(data, config)


def _leaves(
    section: Mapping[str, object], path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], object]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value


def _closest(key: str, choices: tuple[str, ...], cutoff: float = 0.75) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower(), choices, cutoff=cutoff)), None)


def _refuse_misplaced_rule(path: tuple[str, ...], value: object, rule: str) -> None:
    if path == ("algorithm", "checkpoint") or not isinstance(value, str) or value == rule:
        return
    key = path[-1].lower()
    if key == "name" or key.startswith(("save", "keep", "resume", "init")):
        return
    in_scoring_section = path[:-1] in ((), ("algorithm",), ("eval",))
    if _RULE.fullmatch(value):
        # A key may carry its section, as in `algorithm.checkpoint`.
        parts = ".".join(path).split(".")
        misplaced = in_scoring_section or any(_closest(part, _RULE_KEYS) for part in parts)
    else:
        misplaced = in_scoring_section and key in _RULE_KEYS and value != ""
    if misplaced:
        raise InputError(
            f"'{'.'.join(path)}: {value}' is not read, so the rule would be {rule!r}. "
            "Write the rule as 'checkpoint' under 'algorithm', and remove this key"
        )


def _proper_place(key: str, value: object, absent: tuple[str, ...], prefix: str) -> str | None:
    """Where a key that is not read seems to belong, given the keys that its section lacks."""
    if isinstance(value, str | dict):
        meant = _closest(key, absent)
        if meant and (meant != "train" or "seed" in value):
            return prefix + meant
    if prefix and key in ("task", "eval"):
        return key
    if not _EPISODE_COUNT.fullmatch(key):
        key = _closest(key, _OFTEN_MISSPELT, cutoff=0.85) or key
    for place, names in _OTHER_NAMES.items():
        if re.fullmatch(names, key.lower()):
            return place.format(key=key.lower())
    if key.lower() in ("algo", "agent") and isinstance(value, dict) and "hparams" in value:
        return "algorithm"
    in_card = place_in_card(key)
    if in_card in (None, "name") or (isinstance(value, int | float) and value >= _TRAINING_STEPS):
        return None
    return f"task.{in_card}"


def _spelt_out(place: str) -> str:
    return " under ".join(map(repr, reversed(place.split("."))))


def _refuse_misplaced(section: Mapping[str, object], schema: type[BaseModel], prefix: str) -> None:
    # A misspelt `checkpoint` is told by its value, since `checkpoint_dir` is as near a miss.
    absent = tuple(key for key in schema.model_fields if key not in section and key != "checkpoint")
    for key, value in section.items():
        if key in schema.model_fields or is_blank(value):
            continue
        if key in _FLAGS:
            flag = key.replace("_", "-")
            raise InputError(f"'{prefix}{key}' is not read. Remove it, and pass --{flag}")
        if place := _proper_place(key, value, absent, prefix):
            raise _not_read(prefix + key, place)


def _not_read(key: str, place: str) -> InputError:
    return InputError(
        f"'{key}' is not read. Did you mean {_spelt_out(place)}? If it is only for training, "
        "move it under 'train'"
    )


def _section(owner: object, key: str) -> Mapping[str, object]:
    found = owner.get(key) if isinstance(owner, dict) else None
    return found if isinstance(found, dict) else {}


def _refuse_grid_settings(data: Mapping[str, object]) -> None:
    """Trainers have `shifts` and `n_episodes` too, so they pass where that is the likelier use."""
    if any(map(_EVALUATES_IN_TRAINING.fullmatch, data)):
        return
    if data.get("shifts") and not data.get("eval"):
        raise _not_read("shifts", "eval.grid")
    if "episodes" in _section(data, "eval"):
        return
    for key, value in data.items():
        if _EPISODE_COUNT.fullmatch(key) and isinstance(value, int) and value < _TRAINING_EPISODES:
            raise _not_read(key, "eval.episodes")


def _refuse_task_settings(
    data: Mapping[str, object], config: RunConfig, card: Callable[[], TaskCard]
) -> None:
    """Refuse the environment's settings in another section, unless the card has them too."""
    hparams = config.algorithm.hparams
    sections = {name: _section(data, name) for name in data if _ENV_SECTION.fullmatch(name)}
    sections["algorithm.hparams"] = {
        key: value for key, value in hparams.items() if _TASK_IN_HPARAMS.fullmatch(key)
    }
    for name, section in sections.items():
        for key, value in section.items():
            place = place_in_card(key) or ""
            if place == "env_kwargs" and isinstance(value, dict):
                arguments = value
            elif place.startswith("env_kwargs."):
                arguments = {place.removeprefix("env_kwargs."): value}
            else:
                arguments = {}
            is_limit = place == "max_episode_steps" and isinstance(value, int)
            if not _card_agrees(card, arguments, value if is_limit else None):
                raise _not_read(f"{name}.{key}", f"task.{place}")


def _card_agrees(
    read_card: Callable[[], TaskCard], arguments: Mapping[str, object], time_limit: object
) -> bool:
    """Whether the task has these settings already, be it by default."""
    if not arguments and time_limit is None:
        return True
    try:
        card = read_card()
        changed = checked_arguments(card.env_id, card.env_kwargs | dict(arguments))
        if changed != checked_arguments(card.env_id, card.env_kwargs):
            return False
        return time_limit in (None, card.max_episode_steps or task_of(card).time_limit)
    except InputError:
        return False


def _refuse_checkpoint_settings(data: Mapping[str, object], config: RunConfig) -> None:
    normalizer = config.algorithm.hparams.get("normalizer")
    if isinstance(normalizer, str) and re.search(r"\.(pkl|npz|npy|pth?|json|ya?ml)$", normalizer):
        raise InputError(
            "'algorithm.hparams.normalizer' is not read. Remove it, and pass --normalizer"
        )
    pooled = (config.algorithm.checkpoint or "last").partition(":")[2] or "1"
    for prefix, section in (("", data), ("algorithm.", _section(data, "algorithm"))):
        for key, value in section.items():
            if _LAST_K.fullmatch(key) and value and str(value) != pooled:
                raise InputError(
                    f"'{prefix}{key}' is not read. Write 'checkpoint: last:{value}' under "
                    "'algorithm', and remove this key"
                )
