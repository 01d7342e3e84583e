"""The order of a run's checkpoints, as far as their names prove it."""

import functools
import itertools
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from rbench_jax.errors import InputError


def _word(choices: str) -> str:
    return rf"(?<![a-z])(?:{choices})(?![a-z])"


# What training or a file manager leaves beside the checkpoints, and what is not yet written whole.
_OTHER_FILE = re.compile(
    r"^\.|\.(jsonl?|ya?ml|toml|ini|db|txt|log|csv|md|py|png|gif|mp4|lock|tmp|partial|data)$|~$"
    r"|checkpoint-tmp|replay_buffer|tfevents|^(evaluations\.npz|train_eval_metrics\.zip)$"
    r"|^(readme|license|checkpoint|logs?|videos?|tensorboard)$"
)
_STATISTICS = re.compile(r"vec_?norm|normali[sz]er|obs_(rms|stats)")
_PART_OF_TRAINING = re.compile(r"(optim(izer)?|critic)(?![a-z])")
# A name with only these words besides `critic` or `optimizer` is no method's name.
_PLAIN_WORDS = re.compile(
    _word("optim(izer)?|critic|target|state|net|model|steps?|epoch|best|final|last|latest|[km]")
)
_OTHER_PICKLE = re.compile(
    _word("args|config|variant|stats|rms|norm|scaler|buffer|env|logs?|results|metrics|history|rng")
)
_EXTENSIONS = re.compile(r"(\.([a-z]+|h5|hdf5|d3))+$")
_BEST = re.compile(_word("best"))
_FINAL = re.compile(_word("final|last|latest"))
_UNTRAINED = re.compile(_word("init|initial|untrained") + r"\D*$")
# Numbers that say how good a checkpoint is, and not how late.
_MEASURES = _word(
    r"[a-z]*(?:returns?|rewards?|score|loss|success)|(?:avg|mean|max|eval|test|val|ep)?(?:r|ret|rew|acc)"
)
_MEASURE = re.compile(_MEASURES + r"[_= -]*\d+(\.\d+)?")
_ANOTHER_RUN = re.compile(_word("seed|run|trial|rank|worker|lr") + "$")
_COUNTER = _word(r"(?:time)?steps?|updates?|it|iters?|iterations?|epochs?|ep|episodes?|frames?")
# After any other word, as in `perf_3100_1000`, the first of two numbers may be a measure.
_POLICY_WORD = re.compile(
    r"(^|_)(|model|ckpt|checkpoint|snapshot|weights|params|policy|actor|agent|[a-z]+\d+"
    r"|ppo|trpo|sac|tqc|ddpg|iql|cql|bc)$"
)

_UNITS = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_NUMBER = re.compile(
    r"(?P<digits>\d+(?:\.\d+)?(?:e\+?\d{1,2}(?!\d))?)"
    r"(?:(?:[_ ](?=[km]))?(?P<unit>[kmbg])(?=steps?|[^a-z]|$))?"
)
_THOUSANDS = re.compile(r"\d{1,3}(?:[_,. ]\d{3})*(?![_,. ]?\d|[kmbg])")
_YEAR_LAST = re.compile(r"(?<![a-z\d])\d\d?(?:[-_.]\d\d?[-_.]20|([-_.])\d\d\1)\d\d(?!\d)")
_YEAR_FIRST = re.compile(r"(?<!\d)20\d\d[-_.]?\d\d[-_.]?\d\d")
_REMEDY = "Rename the checkpoints as step_<n> or move the odd ones away, or name one with --ckpt"


def checkpoints_among(entries: list[Path]) -> list[Path]:
    """The entries of `ckpt/` that are policies.

    A name such as `step_5.pkl` may be a policy, or what is saved with one. It counts if nothing
    is more like a policy, or if it carries on where those end.
    """
    by_doubt = defaultdict(list)
    for path in filter(may_be_a_policy, entries):
        by_doubt[_doubt(path)].append(path)
    if not by_doubt:
        return []
    surest = by_doubt.pop(min(by_doubt))
    counts = set(map(_counts, surest))
    last = max(counts)
    patterns = set(map(_pattern, surest))

    def carries_on(path: Path) -> bool:
        if path.suffix != ".pkl":
            return bool(last) and _counts(path) > last
        is_in_series = bool(_counts(path)) and _pattern(path) in patterns
        return is_in_series or _counts(path) > last or _is_a_final(path, surest)

    found = list(surest)
    for paths in by_doubt.values():
        are_saved_with_them = any(_counts(path) in counts for path in paths if _counts(path))
        if not are_saved_with_them:
            found += filter(carries_on, paths)
    return sorted(found)


def may_be_a_policy(path: Path) -> bool:
    """Whether its name is not that of a log, a config or other state of training."""
    name = path.name.lower()
    if _OTHER_FILE.search(name) or (_STATISTICS.match(name) and _doubt(path)):
        return False
    if name.endswith(".pkl") and (_STATISTICS.search(name) or _OTHER_PICKLE.search(name)):
        return False
    has_other_words = re.search("[a-z]", _PLAIN_WORDS.sub("", _name(path)))
    return bool(has_other_words) or not _PART_OF_TRAINING.match(name)


def _doubt(path: Path) -> int:
    """0 for a name that is surely a policy's, and more the likelier it is to be something else."""
    name = path.name.lower()
    if name.endswith((".zip", ".onnx")):
        return 0
    signs = [_PART_OF_TRAINING.match(name), name.endswith(".pkl"), _STATISTICS.search(name)]
    return max((doubt for doubt, sign in enumerate(signs, 1) if sign), default=0)


def _pattern(path: Path) -> str:
    return _NUMBER.sub("", _name(path))


def _counts(path: Path) -> tuple[Decimal, ...]:
    return tuple(map(_value, _NUMBER.finditer(_counting_part(path))))


def _is_a_final(path: Path, surest: list[Path]) -> bool:
    """Whether it is like `final.pkl`, and does not go with a `final.pt`."""
    has_twin = any(_FINAL.search(_name(other)) for other in surest)
    return bool(_FINAL.search(_name(path))) and not has_twin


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
    if not found:
        raise InputError("holds no checkpoint. Save one there as step_<n>, or name one with --ckpt")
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


def steps(saved: list[Path]) -> dict[Path, int | None]:
    """The numbered checkpoints in training order with their steps, then such as `best` without."""
    found = _candidates(saved)
    unnumbered = _without_a_count(found) if len(found) > 1 else []
    numbered = [path for path in found if path not in unnumbered and _counts(path)]
    counted: dict[Path, int | None] = {}
    if numbered:
        ordered = latest(numbered, len(numbered))
        counted.update(zip(ordered, _steps_in(ordered), strict=True))
    return counted | {path: None for path in _distinct(saved) if path not in counted}


def _steps_in(ordered: list[Path]) -> list[int | None]:
    """Of several counters, as in `epoch_2_step_500`, the step rises throughout and furthest."""
    numbers = [list(_NUMBER.finditer(_counting_part(path))) for path in ordered]
    counters = [tuple(map(_value, filter(_is_counter, found))) for found in numbers]
    if len(ordered) == 1:
        return [int(max(counters[0] or _counts(ordered[0])))]
    first, *later = zip(*_positions(ordered), strict=False)
    # Before a counter, a number that is not labelled as one may be a date.
    columns = later if later and len(later) == len(counters[0]) else [first, *later]
    rising = [column for column in columns if list(column) == sorted(set(map(int, column)))]
    return list(map(int, max(rising, key=max))) if rising else [None] * len(ordered)


def _name(path: Path) -> str:
    return _EXTENSIONS.sub("", path.name.lower())


def _counting_part(path: Path) -> str:
    """The name without the words and numbers that do not count training."""
    name = _MEASURE.sub("", _name(path))
    return _BEST.sub("", _FINAL.sub("", name))


def _distinct(saved: list[Path]) -> list[Path]:
    """Without links such as `latest` to another of them."""
    files = {path.resolve() for path in saved if not path.is_symlink()}
    return [path for path in saved if not (path.is_symlink() and path.resolve() in files)]


def _candidates(saved: list[Path]) -> list[Path]:
    """The distinct ones, without the best and the untrained."""
    distinct = _distinct(saved)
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
    if grouped and not _are_surely_thousands(firsts, grouped):
        raise doubt
    if not (grouped or is_counter or _POLICY_WORD.search(_words_before(firsts[0]))):
        rests = [tuple(map(_value, found[shared + 1 :])) for found in numbers]
        if not _agree(counts, rests):
            raise doubt
    later = [tuple(map(_value, filter(_is_counter, found[shared + 1 :]))) for found in numbers]
    positions = [(count, *rest) for count, rest in zip(counts, later, strict=True)]
    # A date or a hash may come before the step. It must then give the step's order.
    if not is_counter and not _agree(counts, later):
        raise doubt
    return positions


def _agree(counts: list[Decimal], others: Sequence[tuple[Decimal, ...]]) -> bool:
    """Whether the other numbers never fall as the counts rise."""
    in_order = [other for _, other in sorted(zip(counts, others, strict=True))]
    return in_order == sorted(in_order)


def _examples(paths: list[Path]) -> list[str]:
    """One name of each pattern, or else the first few."""
    patterns = {_pattern(path): path.name for path in paths}
    names = list(patterns.values()) if len(patterns) > 1 else [path.name for path in paths]
    return names[:4]


def _are_comparable(numbers: list[re.Match[str]]) -> bool:
    """Whether they count one thing, in units that are understood."""
    before = set(map(_words_before, numbers))
    if len(before) > 1 or _ANOTHER_RUN.search(before.pop()):
        return False
    if all(map(_is_in_an_unordered_date, numbers)):
        return False
    rests = [number.string[number.end() :] for number in numbers]
    has_units = any(number["unit"] for number in numbers)
    if has_units and any(re.match(r"[_,p]\d+[km]", rest) for rest in rests):
        return False  # 1_5M may be 1.5M
    attached = {re.split(r"[^a-z]", rest)[0] for rest in rests}
    after = set(map(_word_after, numbers))
    return len(attached) == 1 and (len(after) == 1 or all(map(_is_counter, numbers)))


def _is_in_an_unordered_date(number: re.Match[str]) -> bool:
    """As in 12-31-23, where the day, the month or the year may come first."""
    if _is_counter(number) or _YEAR_FIRST.search(number.string):
        return False
    dates = _YEAR_LAST.finditer(number.string)
    return any(date.start() <= number.start() < date.end() for date in dates)


def _digit_groups(number: re.Match[str]) -> list[str]:
    grouped = _THOUSANDS.match(number.string, number.start())
    return re.findall(r"\d+", grouped[0]) if grouped else []


def _in_thousands(numbers: list[re.Match[str]]) -> list[Decimal]:
    """The values, if some are written like 1_000_000, and otherwise nothing."""
    groups = list(map(_digit_groups, numbers))
    values = []
    for number, parts in zip(numbers, groups, strict=True):
        if not parts and re.match(r"[_,. ]\d", number.string[number.end() :]):
            return []  # two numbers, as in 1000_310
        values.append(Decimal("".join(parts)) if parts else _value(number))
    # With as many groups in each, the first one gives the same order, and may be the whole count.
    return [] if len({max(len(parts), 1) for parts in groups}) == 1 else values


def _are_surely_thousands(numbers: list[re.Match[str]], values: list[Decimal]) -> bool:
    """900_310 may be a step and a return, which matters if that gives another order."""
    is_padded = any(part[0] == "0" for number in numbers for part in _digit_groups(number)[1:])
    return is_padded or _agree(values, [(_value(number),) for number in numbers])
