"""A run's config. Most keys are for training, so those that bear on scoring are sought out."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import BaseModel, Field

from rbench_jax.errors import InputError
from rbench_jax.files.schema import Text, is_blank, or_empty, validate
from rbench_jax.tasks.card import Arguments, place_in_card

_RULE = re.compile(r"best|last|latest|final|last\W*\d+", re.IGNORECASE)
_RULE_KEYS = ("checkpoint", "checkpoint_rule", "eval_checkpoint", "ckpt", "ckpt_rule", "rule")
# What people call the keys that scoring reads, or write outside the section that should hold them.
_OTHER_NAMES = {
    "algorithm.hparams": r"hparams?|hyper_?param(eter)?s",
    "algorithm.hparams.{key}": r"normalize|activation|squash|history_length|phi",
    "eval": r"evaluation|(eval_)?grids?",
    "eval.episodes": r"episodes",
    "eval.seed": r"eval_seed",
}
_FLAGS = ("normalizer", "time_feature")
# From here on, a key such as `max_steps` is the length of training and not of an episode.
_TRAINING_STEPS = 100_000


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
    """Read a config. A `seed` at the top is the training seed, unless `train` has one."""
    config = validate(RunConfig, data)
    seed = str(config.train.get("seed", data.get("seed")))
    if seed.isdecimal():
        config.train["seed"] = int(seed)
    return config


def refuse_misplaced_keys(data: Mapping[str, object], config: RunConfig) -> None:
    """Refuse a setting for scoring that lies where `parse_config` did not read it."""
    for path, value in _leaves(data):
        _refuse_misplaced_rule(path, value, config.algorithm.checkpoint or "last")
    if isinstance(algorithm := data.get("algorithm"), dict):
        _refuse_misplaced(algorithm, _Algorithm, "algorithm.")
    # Without these it is another tool's config, whose keys mean what that tool says.
    if data.keys() & {"task", "eval", "algorithm"}:
        _refuse_misplaced(data, RunConfig, "")


def _leaves(
    section: Mapping[str, object], path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], object]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value


def _closest(key: str, choices: tuple[str, ...]) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower(), choices, cutoff=0.75)), None)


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
            raise InputError(
                f"'{prefix}{key}' is not read. Did you mean {_spelt_out(place)}? If it is only for "
                "training, move it under 'train'"
            )
