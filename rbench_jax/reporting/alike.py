"""What results must have in common before they may share a table, or a method's row."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from rbench_jax.errors import InputError
from rbench_jax.reporting.collect import Entry

#: A value that a file does not record is None, and matches any other.
Property = Callable[[Entry], object]

_SCORE_ALIKE = "Score them alike, or report them apart"
_NAME_APART = "Score them alike or, if they are two methods, give each its own name"
_SCORE_AGAIN = (
    "A digest follows the compiled model, a custom task's source and MuJoCo's version. "
    "Score both on the same ones (with --overwrite), or report them apart"
)


def _arguments(entry: Entry) -> dict[str, object] | None:
    """A model file counts by its digest, since its path differs from one machine to the next."""
    if not entry.card:
        return None
    arguments = entry.card.get("env_kwargs") or {}
    # A result stores an open bound as text, and RobustRLlib's config as a number.
    as_stored = json.loads(json.dumps(arguments, default=str), parse_constant=str)
    return {name: value for name, value in as_stored.items() if name != "xml_file"}


def _model_file(entry: Entry) -> str | None:
    """All that RobustRLlib's configs tell of a model."""
    if entry.result.provenance or not entry.card:
        return None
    return Path((entry.card.get("env_kwargs") or {}).get("xml_file", "the task's own")).name


_SHARED_BY_ALL: dict[str, Property] = {
    "seed": lambda entry: entry.result.data.get("seed"),
    "episodes": lambda entry: entry.result.data.get("episodes"),
    "horizon": lambda entry: entry.result.data.get("horizon", entry.card.get("max_episode_steps")),
    "grid (condition names)": lambda entry: set(entry.result.conditions),
    "grid (its digest)": lambda entry: entry.result.provenance.get("grid_digest", "")[:12] or None,
    "score range": lambda entry: entry.card.get("score"),
    "measure": lambda entry: entry.result.measure,
    "env_kwargs": _arguments,
    "xml_file": _model_file,
    "collision mode": lambda entry: (
        entry.card.get("collision", "end") if entry.result.provenance else None
    ),
}
_SHARED_BY_A_METHOD: dict[str, Property] = {
    # The protocol lets each method declare its own rule.
    "checkpoint rule": lambda entry: entry.result.data.get("checkpoint_rule"),
    "algorithm": lambda entry: entry.algorithm,
    "observation keys": lambda entry: (entry.card.get("observation") or {}).get("keys"),
    "skipped conditions": lambda entry: {
        name for name, cell in entry.result.cells.items() if cell.skipped
    },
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
            pair = f"{first.path} and {entry.path}"
            raise InputError(f"cannot pool {pair}: they differ in {name}: {detail}. {remedy}")


def _require_equal_labels(entries: Sequence[Entry]) -> None:
    labels = {entry: entry.result.labels for entry in entries}

    def labels_of(name: str) -> Property:
        return lambda entry: None if "skipped" in entry.result[name] else labels[entry][name]

    properties = {f"grid (the labels of {name!r})": labels_of(name) for name in labels[entries[0]]}
    _require_equal(entries, properties, _SCORE_ALIKE)


def _require_equal_models(entries: Sequence[Entry]) -> None:
    ours = [entry for entry in entries if entry.result.provenance]
    # A built-in model's digest changes with the libraries' versions, which is no reason to refuse.
    built_in = not any(entry.result.provenance.get("own_model") for entry in ours)
    groups: dict[object, list[Entry]] = {}
    for entry in ours:
        versions = tuple(entry.result.provenance.get(name) for name in ("mujoco", "gymnasium"))
        groups.setdefault(versions if built_in else None, []).append(entry)

    def shortened(digests: list[str]) -> set[str]:
        return {digest[:12] for digest in digests}

    def current(entry: Entry) -> set[str] | None:
        return (
            None
            if entry.result.predates_run_names
            else shortened(entry.result.provenance["model_digests"])
        )

    def early(entry: Entry) -> set[str]:
        provenance = entry.result.provenance
        return shortened(provenance.get("early_model_digests", provenance["model_digests"]))

    for group in groups.values():
        has_early = any(entry.result.predates_run_names for entry in group)
        for read in (current, early) if has_early else (current,):
            _require_equal(group, {"model or task code (its digest)": read}, _SCORE_AGAIN)


def require_alike(methods: dict[str, list[Entry]]) -> None:
    """Stop at the first difference among one task's results on one grid, given by method."""
    everyone = [entry for seeds in methods.values() for entry in seeds]
    _require_equal(everyone, _SHARED_BY_ALL, _SCORE_ALIKE)
    _require_equal_labels(everyone)
    _require_equal_models(everyone)
    for seeds in methods.values():
        _require_equal(seeds, _SHARED_BY_A_METHOD, _NAME_APART)
