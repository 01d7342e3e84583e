"""Group results into panels, one per grid and task, and refuse those that measure different things."""

from dataclasses import dataclass
from functools import cached_property

from rbench_jax.errors import InputError
from rbench_jax.reporting.alike import require_alike
from rbench_jax.reporting.collect import UNKNOWN_TASK, Entry
from rbench_jax.reporting.seeds import distinct_seeds
from rbench_jax.results.result import NEAR_RANDOM
from rbench_jax.results.rollup import Labels, Mean, Table, roll_up


@dataclass(frozen=True, eq=False)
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
        return {
            method: [entry.result.cells for entry in entries]
            for method, entries in self.seeds.items()
        }

    @cached_property
    def rollups(self) -> dict[str, list[dict[str, Table]]]:
        return {
            method: [roll_up(cells, self.labels) for cells in seeds]
            for method, seeds in self.cells.items()
        }


def pool(entries: list[Entry]) -> tuple[list[Panel], list[str]]:
    """The panels, and what the reader should know about them."""
    notes = [
        f"left out {entry.path}: it is a diagnostic, not a protocol result"
        for entry in entries
        if entry.is_diagnostic
    ]
    groups: dict[tuple[str, str], dict[str, list[Entry]]] = {}
    for entry in sorted(
        (entry for entry in entries if not entry.is_diagnostic), key=lambda entry: entry.method
    ):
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
        require_alike(methods)
        seeds = {method: distinct_seeds(results, notes) for method, results in methods.items()}
        panels.append(Panel(grid, task, seeds))
    versions = sorted(
        {
            entry.result.provenance.get("mujoco", "unrecorded")
            for panel in panels
            for entry in panel.entries
        }
    )
    if len(versions) > 1:
        notes.append(
            f"warning: these results come from different MuJoCo versions ({', '.join(versions)}), "
            "whose physics can differ"
        )
    for panel in panels:
        for entry in panel.entries:
            if any(NEAR_RANDOM in warning for warning in entry.result.data.get("warnings", ())):
                notes.append(f"warning: in {entry.path}, the nominal result {NEAR_RANDOM}")
    return panels, notes
