"""Group results by grid and task, and refuse those that measure different things."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from rbench_jax.errors import InputError
from rbench_jax.reporting.alike import require_alike
from rbench_jax.reporting.collect import UNKNOWN_TASK, Entry
from rbench_jax.reporting.seeds import distinct_seeds
from rbench_jax.results.result import NEAR_RANDOM
from rbench_jax.results.rollup import Labels, Mean, Table, roll_up

_LISTED_DIAGNOSTICS = 3


@dataclass(frozen=True, eq=False)
class Panel:
    """The results of all methods on one grid and task."""

    grid: str
    task: str
    seeds: dict[str, list[Entry]]  # by method

    @property
    def entries(self) -> list[Entry]:
        """The seeds of all methods."""
        return [entry for entries in self.seeds.values() for entry in entries]

    @property
    def measure(self) -> str:
        """What the tables show: "score" or "return"."""
        return "score" if self.entries[0].result.measure == "score" else "return"

    @cached_property
    def labels(self) -> Labels:
        """By condition, from all the results, since RobustRLlib gives a skipped one none."""
        merged: Labels = {}
        for entry in self.entries:
            for name, labels in entry.result.labels.items():
                merged[name] = merged.get(name, {}) | labels
        return merged

    @cached_property
    def nominal(self) -> str | None:
        """The name of the unshifted condition, if the grid has one."""
        return next(filter(None, (entry.result.nominal for entry in self.entries)), None)

    def group_of(self, condition: str) -> str | None:
        """Its axis, or else its channel."""
        labels = self.labels[condition]
        group = labels.get("axis", labels.get("channel"))
        return None if group is None else str(group)

    @cached_property
    def conditions(self) -> list[str]:
        """In the grid's order, except that a group stands together, by rising severity."""
        groups: dict[str | None, list[str]] = {}
        for name in self.labels:
            groups.setdefault(self.group_of(name), []).append(name)
        for names in groups.values():
            for label in ("severity", "quartile"):
                values = {name: self.labels[name].get(label) for name in names}
                numbers = {name: n for name, n in values.items() if isinstance(n, int | float)}
                if len(numbers) == len(names):
                    names.sort(key=numbers.__getitem__)
                    break
        return [name for names in groups.values() for name in names]

    @cached_property
    def cells(self) -> dict[str, list[dict[str, Mean]]]:
        """By method, then seed, then condition."""
        return {
            method: [entry.result.cells for entry in entries]
            for method, entries in self.seeds.items()
        }

    @cached_property
    def shared_cells(self) -> dict[str, list[dict[str, Mean]]]:
        """`cells`, where what one method skipped is skipped by all, so that none gains by it."""
        skipped = {
            name: cell
            for first_seed, *_ in self.cells.values()
            for name, cell in first_seed.items()
            if cell.skipped
        }
        return {
            method: [cells | skipped for cells in seeds] for method, seeds in self.cells.items()
        }

    @cached_property
    def rollups(self) -> dict[str, list[dict[str, Table]]]:
        """By method, then seed, then the table's title."""
        return {
            method: [roll_up(cells, self.labels, self.nominal) for cells in seeds]
            for method, seeds in self.cells.items()
        }


def _warnings(entries: list[Entry]) -> Iterator[str]:
    versions = {entry.provenance.mujoco if entry.provenance else "unrecorded" for entry in entries}
    if len(versions) > 1:
        yield (
            "warning: these results come from different MuJoCo versions "
            f"({', '.join(sorted(versions))}), whose physics can differ"
        )
    for entry in entries:
        if entry.record and any(NEAR_RANDOM in warning for warning in entry.record.warnings):
            yield f"warning: in {entry.path}, the nominal result {NEAR_RANDOM}"


def pool(entries: list[Entry]) -> tuple[list[Panel], list[str]]:
    """The panels, and what the reader should know about them. Methods keep their order."""
    notes = [
        f"left out {entry.path}: it is a diagnostic, not a protocol result"
        for entry in entries
        if entry.is_diagnostic
    ]
    if len(notes) > _LISTED_DIAGNOSTICS + 1:  # `--checkpoint all` leaves hundreds
        notes[_LISTED_DIAGNOSTICS:] = [
            f"left out {len(notes) - _LISTED_DIAGNOSTICS} more diagnostics"
        ]
    groups: dict[tuple[str, str], dict[str, list[Entry]]] = {}
    for entry in entries:
        if not entry.is_diagnostic:
            methods = groups.setdefault((entry.grid, entry.task), {})
            methods.setdefault(entry.method, []).append(entry)
    if not groups:
        raise InputError(
            "every result found is a diagnostic (scored with --ckpt, --checkpoint all, --horizon, "
            "--episode_end or --until-se), and those never enter a table"
        )
    panels = []
    for (grid, task), methods in sorted(groups.items()):
        if task == UNKNOWN_TASK and len(methods) > 1:
            paths = " and ".join(str(seeds[0].path) for seeds in list(methods.values())[:2])
            raise InputError(
                f"{paths} do not record their task, so they cannot be compared. "
                "Keep each run's config.yaml beside its eval folder"
            )
        require_alike(methods)
        seeds = {method: distinct_seeds(results, notes) for method, results in methods.items()}
        panels.append(Panel(grid, task, seeds))
    notes += _warnings([entry for panel in panels for entry in panel.entries])
    return panels, notes
