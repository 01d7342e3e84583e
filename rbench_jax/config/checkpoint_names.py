"""The order of a run's checkpoints, as far as their names prove it."""

import functools
import itertools
import operator
import re
from collections import Counter
from decimal import Decimal
from pathlib import Path

from rbench_jax.errors import InputError


def _word(choices: str) -> str:
    return rf"(?<![a-z])(?:{choices})(?![a-z])"


# What training or a file manager leaves beside the checkpoints, and what is not yet written whole.
_OTHER_FILE = re.compile(
    r"^\.|\.(pkl|jsonl?|ya?ml|toml|ini|db|txt|log|csv|md|py|png|gif|mp4|lock|tmp|partial|data)$|~$"
    r"|checkpoint-tmp|vec_?norm|replay_buffer|tfevents|normali[sz]er|obs_(rms|stats)"
    r"|^(optim(izer)?|critic)(?![a-z])|^(readme|license|checkpoint|logs?|videos?|tensorboard)$"
)
_EXTENSIONS = re.compile(r"(\.([a-z]+|h5|hdf5|d3))+$")
_BEST = re.compile(_word("best"))
_FINAL = re.compile(_word("final|last|latest"))
_UNTRAINED = re.compile(_word("init|initial|untrained") + r"\D*$")
# Numbers that say how good a checkpoint is, and not how late.
_MEASURES = _word("r|ret|return|rew|reward|score|loss|acc|success")
_MEASURE = re.compile(_MEASURES + r"[_= -]*\d+(\.\d+)?")
_ANOTHER_RUN = re.compile(_word("seed|run|trial|rank|worker|lr") + "$")
_COUNTER = _word(r"(?:time)?steps?|updates?|it|iters?|iterations?|epochs?|ep|episodes?|frames?")

_UNITS = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_NUMBER = re.compile(
    r"(?P<digits>\d+(?:\.\d+)?(?:e\+?\d{1,2}(?!\d))?)"
    r"(?:(?:[_ ](?=[km]))?(?P<unit>[kmbg])(?=steps?|[^a-z]|$))?"
)
_THOUSANDS = re.compile(r"\d{1,3}(?:[_,. ]\d{3})*(?![_,. ]?\d|[kmbg])")
_YEAR_LAST = re.compile(r"\d\d?[-_.]\d\d?[-_.]20\d\d(?!\d)")
_REMEDY = "Rename the checkpoints as step_<n> or move the odd ones away, or name one with --ckpt"


def is_checkpoint(path: Path) -> bool:
    """Whether an entry of `ckpt/` may be a policy."""
    return not _OTHER_FILE.search(path.name.lower())


def is_untrained(path: Path) -> bool:
    """Whether the name is like `init.pt`, with no count after that word."""
    return bool(_UNTRAINED.search(_name(path)))


def best(saved: list[Path]) -> Path:
    """The one checkpoint that is named as the best."""
    found = [path for path in saved if _name(path).startswith("best")]
    found = found or [path for path in saved if _BEST.search(_name(path))]
    if len(found) != 1:
        raise InputError(
            f"the rule 'best' needs one checkpoint named best*, but finds {len(found)}. "
            "Use --checkpoint last, or --ckpt"
        )
    return found[0]


def latest(saved: list[Path], count: int) -> list[Path]:
    """The `count` latest checkpoints in training order, unless the names leave that in doubt."""
    found = _candidates(saved)
    if len(found) < count:
        raise InputError(
            f"the rule needs {count} numbered checkpoint(s), but there are {len(found)}. Lower K, "
            "or name one with --ckpt"
        )
    if len(found) == 1:
        return found
    unnumbered = _without_a_count(found)
    if unnumbered:
        return [_final(unnumbered, count)]
    positions = dict(zip(found, _positions(found), strict=True))
    ordered = sorted(found, key=positions.__getitem__)
    for path in ordered[-count:]:
        twins = [other.name for other in ordered if positions[other] == positions[path]]
        if len(twins) > 1:
            raise InputError(f"{twins[0]} and {twins[1]} have the same number. {_REMEDY}")
    finals = [path for path in found if _FINAL.search(_name(path))]
    if finals and ordered[-1] not in finals:
        raise InputError(f"{finals[0].name} is numbered below {ordered[-1].name}. {_REMEDY}")
    return ordered[-count:]


def _name(path: Path) -> str:
    return _EXTENSIONS.sub("", path.name.lower())


def _counting_part(path: Path) -> str:
    """The name without the words and numbers that do not count training."""
    name = _MEASURE.sub("", _name(path))
    return _BEST.sub("", _FINAL.sub("", name))


def _candidates(saved: list[Path]) -> list[Path]:
    """Without the best, the untrained, and links such as `latest` to another of them."""
    files = {path.resolve() for path in saved if not path.is_symlink()}
    distinct = [path for path in saved if not (path.is_symlink() and path.resolve() in files)]
    trained = [path for path in distinct if not is_untrained(path)]
    found = [path for path in trained if not _name(path).startswith("best")]
    unnumbered = _without_a_count(found)
    found = [path for path in found if not (path in unnumbered and _BEST.search(_name(path)))]
    return found or trained or distinct


def _without_a_count(paths: list[Path]) -> list[Path]:
    """Those whose only numbers are in every name, as the 3 of `td3` is."""
    numbers = [Counter(map(_value, _NUMBER.finditer(_counting_part(path)))) for path in paths]
    shared = functools.reduce(operator.and_, numbers) if numbers else Counter()
    return [path for path, found in zip(paths, numbers, strict=True) if found == shared]


def _final(unnumbered: list[Path], count: int) -> Path:
    path = unnumbered[0]
    if len(unnumbered) > 1:
        raise InputError(f"{path.name} and {unnumbered[1].name} have the same number. {_REMEDY}")
    if not _FINAL.search(_name(path)):
        raise InputError(f"{path.name} has no number, and may be the latest checkpoint. {_REMEDY}")
    if count > 1:
        raise InputError(f"{path.name} has no number, and may repeat the one before it. {_REMEDY}")
    return path


def _value(number: re.Match[str]) -> Decimal:
    return Decimal(number["digits"]) * _UNITS.get(number["unit"], 1)


def _words_before(number: re.Match[str]) -> str:
    return "_".join(re.findall(r"[^\W_]+", number.string[: number.start()]))


def _word_after(number: re.Match[str]) -> str:
    return re.split(r"[^a-z]", number.string[number.end() :].lstrip("_- "))[0]


def _is_counter(number: re.Match[str]) -> bool:
    """Whether a word says that the number counts training, as in `step_5` and `5_steps`."""
    labelled = re.search(_COUNTER + "$", _words_before(number))
    return bool(labelled) or _word_after(number) in ("steps", "timesteps")


def _positions(paths: list[Path]) -> list[tuple[Decimal, ...]]:
    """For each path, the first number in which the names differ, and then any further counters."""
    numbers = [list(_NUMBER.finditer(_counting_part(path))) for path in paths]
    alike = (len(set(map(_value, column))) == 1 for column in zip(*numbers, strict=False))
    shared = len(list(itertools.takewhile(bool, alike)))
    examples = ", ".join(_examples(paths))
    doubt = InputError(f"the names do not show which of {examples} is the latest. {_REMEDY}")
    if any(len(found) == shared for found in numbers):
        raise doubt
    firsts = [found[shared] for found in numbers]
    if not _are_comparable(firsts):
        raise doubt
    grouped = _in_thousands(firsts)
    is_counter = all(map(_is_counter, firsts))
    if not (grouped or is_counter) and any(re.fullmatch(r"\d+\.\d+", first[0]) for first in firsts):
        raise doubt  # a bare 0.35 or 1.10 may be a loss or a version
    counts = grouped or list(map(_value, firsts))
    later = [tuple(map(_value, filter(_is_counter, found[shared + 1 :]))) for found in numbers]
    positions = [(count, *rest) for count, rest in zip(counts, later, strict=True)]
    # A date or a hash may come before the step. It must then give the step's order.
    later_in_order = [position[1:] for position in sorted(positions)]
    if not is_counter and later_in_order != sorted(later_in_order):
        raise doubt
    return positions


def _examples(paths: list[Path]) -> list[str]:
    """One name of each pattern, or else the first few."""
    patterns = {_NUMBER.sub("", _name(path)): path.name for path in paths}
    names = list(patterns.values()) if len(patterns) > 1 else [path.name for path in paths]
    return names[:4]


def _are_comparable(numbers: list[re.Match[str]]) -> bool:
    """Whether they count one thing, in units that are understood."""
    before = set(map(_words_before, numbers))
    if len(before) > 1 or _ANOTHER_RUN.search(before.pop()):
        return False
    if all(_YEAR_LAST.match(number.string, number.start()) for number in numbers):
        return False
    rests = [number.string[number.end() :] for number in numbers]
    has_units = any(number["unit"] for number in numbers)
    if has_units and any(re.match(r"[_,p]\d+[km]", rest) for rest in rests):
        return False  # 1_5M may be 1.5M
    attached = {re.split(r"[^a-z]", rest)[0] for rest in rests}
    after = set(map(_word_after, numbers))
    return len(attached) == 1 and (len(after) == 1 or all(map(_is_counter, numbers)))


def _in_thousands(numbers: list[re.Match[str]]) -> list[Decimal]:
    """The values, if they are written like 900_000 and 1_000_000, and otherwise nothing."""
    groups = []
    for number in numbers:
        grouped = _THOUSANDS.match(number.string, number.start())
        if not grouped:
            return []
        groups.append(re.findall(r"\d+", grouped[0]))
    # With as many groups in each, the first one gives the same order, and may be the whole count.
    if len(set(map(len, groups))) == 1:
        return []
    return [Decimal("".join(parts)) for parts in groups]
