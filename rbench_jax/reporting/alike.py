"""What results must have in common before they may share a table, or a method's row."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from rbench_jax.errors import InputError
from rbench_jax.files.names import family
from rbench_jax.reporting.collect import Entry, section

#: A value that a file does not record is None, and matches any other.
Property = Callable[[Entry], object]

_DIGEST_SHOWN = 12
_SCORE_ALIKE = "Score them alike, or report them apart"
_NAME_APART = "Score them alike or, if they are two methods, give each its own name"
_SCORE_AGAIN = (
    "A digest follows the compiled model, MuJoCo's version, and a custom task's code as JAX's "
    "version lowers it. Score both on the same ones (with --overwrite), or report them apart. "
    "A task that calls back into Python has a new digest each time, so write it in JAX"
)


class Unlike(InputError):
    """Two results that measure different things."""

    def __init__(self, pair: str, difference: str, remedy: str) -> None:
        super().__init__(f"cannot pool {pair}: they differ in {difference}. {remedy}")
        self.difference = difference


def _is_car_racing(entry: Entry) -> bool:
    """The benchmark counts it as one task, and lets each method choose its kind of action."""
    return family(entry.task) == "CarRacing"


def _car_actions(entry: Entry) -> str | None:
    if not _is_car_racing(entry):
        return None
    return "continuous" if section(entry.card, "env_kwargs").get("continuous", True) else "discrete"


def _arguments(entry: Entry) -> dict[str, object] | None:
    """A model file counts by its digest, since its path differs from one machine to the next."""
    if not entry.card:
        return None
    arguments = section(entry.card, "env_kwargs")
    # A result stores an open bound as text, and RobustRLlib's config as a number.
    as_stored = json.loads(json.dumps(arguments, default=str), parse_constant=str)
    apart = ("xml_file", "continuous") if _is_car_racing(entry) else ("xml_file",)
    return {name: value for name, value in as_stored.items() if name not in apart}


def _changed_arguments(entry: Entry) -> dict[str, object] | None:
    """Those that differ from the task's defaults, or all if the task or one of them is unknown."""
    from rbench_jax.tasks.registry import checked_arguments  # loads JAX and MuJoCo

    arguments = _arguments(entry)
    try:
        return arguments and checked_arguments(entry.task, arguments)
    except InputError:
        return arguments


def _model_file(entry: Entry) -> str | None:
    """All that RobustRLlib's configs tell of a model."""
    if entry.record or not entry.card:
        return None
    return Path(str(section(entry.card, "env_kwargs").get("xml_file", "the task's own"))).name


def _horizon(entry: Entry) -> object:
    return getattr(entry.content, "horizon", entry.card.get("max_episode_steps"))


def _grid_digest(entry: Entry) -> str | None:
    return entry.provenance.grid_digest[:_DIGEST_SHOWN] if entry.provenance else None


def _model_digests(entry: Entry) -> set[str] | None:
    if entry.provenance is None:
        return None
    return {digest[:_DIGEST_SHOWN] for digest in entry.provenance.model_digests}


def _collision_mode(entry: Entry) -> str | None:
    return (entry.record.task.collision or "end") if entry.record else None


def _skipped(entry: Entry) -> set[str]:
    return {name for name, condition in entry.content.conditions.items() if condition.is_skipped}


_OF_THE_TASK: dict[str, Property] = {
    "task": lambda entry: entry.task,
    "horizon": _horizon,
    "score range": lambda entry: entry.card.get("score"),
    "measure": lambda entry: entry.result.measure,
    "xml_file": _model_file,
    "collision mode": _collision_mode,
    "episode_end": lambda entry: entry.card.get("episode_end", "the task's own"),
}
_SHARED_BY_ALL: dict[str, Property] = {
    "seed": lambda entry: entry.content.seed,
    "episodes": lambda entry: entry.content.episodes,
    "grid (condition names)": lambda entry: set(entry.content.conditions),
    "grid (its digest)": _grid_digest,
}
_SHARED_BY_A_METHOD: dict[str, Property] = {
    # The protocol lets each method declare its own rule.
    "checkpoint rule": lambda entry: entry.content.checkpoint_rule,
    "algorithm": lambda entry: entry.algorithm,
    "observation keys": lambda entry: section(entry.card, "observation").get("keys"),
    "actions": _car_actions,
    "skipped conditions": _skipped,
}


def _require_equal(entries: Sequence[Entry], properties: dict[str, Property], remedy: str) -> None:
    for name, read in properties.items():
        known = [(entry, value) for entry in entries if (value := read(entry)) is not None]
        for entry, value in known[1:]:
            first, expected = known[0]
            if value == expected:
                continue
            if isinstance(value, set) and isinstance(expected, set):
                detail = f"only one has {min(value ^ expected)!r}"
            else:
                detail = f"{expected} against {value}"
            raise Unlike(f"{first.path} and {entry.path}", f"{name}: {detail}", remedy)


def _require_equal_arguments(entries: Sequence[Entry]) -> None:
    """Defaults are slow to look up, so that is done only if the arguments differ as written."""
    written = [arguments for arguments in map(_arguments, entries) if arguments is not None]
    if any(arguments != written[0] for arguments in written):
        _require_equal(entries, {"env_kwargs": _changed_arguments}, _SCORE_ALIKE)


def _require_equal_labels(entries: Sequence[Entry]) -> None:
    labels = {entry: entry.result.labels for entry in entries}

    def labels_of(name: str) -> Property:
        return lambda entry: (
            None if entry.content.conditions[name].is_skipped else labels[entry][name]
        )

    properties = {f"grid (the labels of {name!r})": labels_of(name) for name in labels[entries[0]]}
    _require_equal(entries, properties, _SCORE_ALIKE)


def _require_equal_models(entries: Sequence[Entry]) -> None:
    ours = {entry: entry.provenance for entry in entries if entry.provenance}
    # A built-in model's digest changes with the libraries' versions, which is no reason to refuse.
    built_in = not any(provenance.own_model for provenance in ours.values())
    groups: dict[object, list[Entry]] = {}
    for entry, provenance in ours.items():
        versions = (provenance.mujoco, provenance.gymnasium)
        group = (versions if built_in else None, _car_actions(entry))
        groups.setdefault(group, []).append(entry)
    for alike in groups.values():
        _require_equal(alike, {"model or task code (its digest)": _model_digests}, _SCORE_AGAIN)


def require_same_task(entries: Sequence[Entry]) -> None:
    """Stop at the first difference in what the policies were asked to do, whatever the grid."""
    _require_equal(entries, _OF_THE_TASK, _SCORE_ALIKE)
    _require_equal_arguments(entries)
    _require_equal_models(entries)


def require_alike(methods: dict[str, list[Entry]]) -> None:
    """Stop at the first difference among one task's results on one grid, given by method."""
    everyone = [entry for seeds in methods.values() for entry in seeds]
    _require_equal(everyone, _SHARED_BY_ALL, _SCORE_ALIKE)
    require_same_task(everyone)
    _require_equal_labels(everyone)
    for seeds in methods.values():
        _require_equal(seeds, _SHARED_BY_A_METHOD, _NAME_APART)
