"""A run's training seed, as its config or the name of its folder gives it."""

import re
from pathlib import Path

#: The name of a folder that tells the seeds of one method apart, and says nothing else.
SEED_FOLDER = re.compile(r"(?<![a-z])seed[-_= ]?0*(\d+)", re.IGNORECASE)

_SEED_KEY = re.compile(r"((random|rng|manual|global|train(ing)?|run)_?)?seed", re.IGNORECASE)
# The seed of any other section, such as `eval` or `dataset`, may be the same in every run.
_TRAINING_SECTION = re.compile(
    r"train(er|ing)?(_\w+)?|algo(rithm)?|agent|experiment|run|args|h?params|hyper_?param(eter)?s"
)


def seed_in_config(config: object) -> int | None:
    """`train.seed`, or else the whole number under the least nested key that is named like it."""
    if not isinstance(config, dict):
        return None
    train = config.get("train")
    sections = [{"seed": train.get("seed")}, config] if isinstance(train, dict) else [config]
    while sections:
        entries = [(str(key), value) for section in sections for key, value in section.items()]
        for key, value in entries:
            if _SEED_KEY.fullmatch(key) and str(value).isdecimal():
                return int(str(value))
        sections = [
            value
            for key, value in entries
            if isinstance(value, dict) and _TRAINING_SECTION.fullmatch(key)
        ]
    return None


def seed_in_path(run: Path) -> int | None:
    """As in `seed0`, `seed-0`, `lr1_seed0` and `seed0/lr1`."""
    match = SEED_FOLDER.search(run.name) or SEED_FOLDER.fullmatch(run.parent.name)
    return int(match[1]) if match else None
