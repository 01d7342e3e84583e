"""Group results into panels, one per grid and task, and refuse those that measure different things."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rbench_jax.errors import InputError
from rbench_jax.protocol.rollup import Labels, Mean, Table, roll_up
from rbench_jax.reporting.collect import UNKNOWN_TASK, Entry

Property = Callable[[Entry], Any]

# A value that a file does not record is None, and matches any other.
_SHARED_BY_ALL: dict[str, Property] = {
    "seed": lambda entry: entry.result.data.get("seed"),
    "episodes": lambda entry: entry.result.data.get("episodes"),
    "horizon": lambda entry: entry.result.data.get("horizon"),
    "grid (condition names)": lambda entry: sorted(entry.result.conditions),
    "grid (its digest)": lambda entry: entry.result.provenance.get("grid_digest", "")[:12] or None,
    "score range": lambda entry: entry.card.get("score"),
    "measure": lambda entry: entry.result.measure,
    "env_kwargs": lambda entry: (entry.card.get("env_kwargs") or {}) if entry.result.provenance else None,
}
# The protocol lets each method declare its own rule.
_SHARED_BY_A_METHOD: dict[str, Property] = {"checkpoint rule": lambda entry: entry.result.data.get("checkpoint_rule")}


@dataclass(frozen=True)
class Panel:
    grid: str
    task: str
    seeds: dict[str, list[Entry]]  # by method

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.seeds.values() for entry in entries]

    @property
    def measure(self) -> str:
        return "score" if self.entries[0].result.measure == "score" else "return"

    @cached_property
    def labels(self) -> Labels:
        """RobustRLlib gives a skipped cell no labels, so they are gathered from all the results."""
        merged: Labels = {}
        for entry in self.entries:
            for name, labels in entry.result.labels.items():
                merged[name] = merged.get(name, {}) | labels
        return merged

    @cached_property
    def cells(self) -> dict[str, list[dict[str, Mean]]]:
        return {method: [entry.result.cells for entry in entries] for method, entries in self.seeds.items()}

    @cached_property
    def rollups(self) -> dict[str, list[dict[str, Table]]]:
        return {method: [roll_up(cells, self.labels) for cells in seeds] for method, seeds in self.cells.items()}


def _require_equal(entries: list[Entry], properties: dict[str, Property]) -> None:
    for name, read in properties.items():
        known = [(entry, value) for entry in entries if (value := read(entry)) is not None]
        for entry, value in known[1:]:
            first, expected = known[0]
            if value != expected:
                detail = (
                    f"only one has {sorted(set(value) ^ set(expected))[0]!r}"
                    if isinstance(value, list)
                    else f"{expected} against {value}"
                )
                raise InputError(
                    f"cannot pool {first.path} and {entry.path}: they differ in {name}: {detail}. "
                    "Score them alike, or report them apart"
                )


def _require_equal_labels(entries: list[Entry]) -> None:
    labels = {entry: entry.result.labels for entry in entries}

    def labels_of(name: str) -> Property:
        return lambda entry: None if "skipped" in entry.result[name] else labels[entry][name]

    _require_equal(entries, {f"grid (the labels of {name!r})": labels_of(name) for name in labels[entries[0]]})


def _distinct(entries: list[Entry], notes: list[str]) -> Iterator[Entry]:
    """A policy that was scored twice is still one training seed."""
    seen: dict[Any, Entry] = {}
    for entry in sorted(entries, key=lambda entry: not entry.result.provenance):
        marks = [
            str(entry.result.provenance.get("checkpoint_digests") or entry.result.data),
            *filter(None, [entry.run]),
        ]
        if earlier := next((seen[mark] for mark in marks if mark in seen), None):
            notes.append(f"left out {entry.path}: it scores the same policy or run as {earlier.path}")
        else:
            seen |= dict.fromkeys(marks, entry)
            yield entry


def pool(entries: list[Entry]) -> tuple[list[Panel], list[str]]:
    """The panels, and what the reader should know about them."""
    notes = [
        f"left out {entry.path}: it is a diagnostic, not a protocol result" for entry in entries if entry.is_diagnostic
    ]
    groups: dict[tuple[str, str], dict[str, list[Entry]]] = {}
    for entry in sorted((entry for entry in entries if not entry.is_diagnostic), key=lambda entry: entry.method):
        groups.setdefault((entry.grid, entry.task), {}).setdefault(entry.method, []).append(entry)
    if not groups:
        raise InputError(
            "every result found is a diagnostic (scored with --ckpt or --horizon), and those never enter a table"
        )
    panels = []
    for (grid, task), methods in sorted(groups.items()):
        if task == UNKNOWN_TASK and len(methods) > 1:
            paths = " and ".join(str(seeds[0].path) for seeds in list(methods.values())[:2])
            raise InputError(
                f"{paths} do not record their task, so they cannot be compared. "
                "Keep each run's config.yaml beside its eval folder"
            )
        for seeds in methods.values():
            _require_equal(seeds, _SHARED_BY_A_METHOD)
        everyone = [entry for seeds in methods.values() for entry in seeds]
        _require_equal(everyone, _SHARED_BY_ALL)
        _require_equal_labels(everyone)
        panels.append(Panel(grid, task, {method: list(_distinct(seeds, notes)) for method, seeds in methods.items()}))
    versions = sorted(
        {entry.result.provenance.get("mujoco", "unrecorded") for panel in panels for entry in panel.entries}
    )
    if len(versions) > 1:
        notes.append(
            f"warning: these results come from different MuJoCo versions ({', '.join(versions)}), "
            "whose physics can differ"
        )
    return panels, notes
