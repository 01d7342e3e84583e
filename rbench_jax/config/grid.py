"""Grids: the conditions that a policy is scored under."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from rbench_jax.config import sweep
from rbench_jax.config.options import Episodes, Seed
from rbench_jax.errors import InputError, located, require_type, unknown
from rbench_jax.files import bundled
from rbench_jax.files.digest import digest
from rbench_jax.files.schema import Integer, Number, Schema, Text, or_empty, validate
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.results.model import LABELS
from rbench_jax.shifts.modes import Shift, parse_shifts
from rbench_jax.tasks.card import Arguments, beside

#: A bundled grid's name, the path of a grid file, or a file's content.
GridSource = str | Path | Mapping[str, object]

DEFAULT_SEED = 10000
SHORT_NAMES = {"part1": "part1_mujoco", "part2": "part2_hopper", "part3": "part3_hopper"}
#: The tasks that have their own version of a part.
TASK_GRIDS = {
    "AdroitHandDoor-v1": {"part1": "part1_door"},
    "CarRacing-v2": {"part1": "part1_carracing"},
    "CarRacing-v3": {"part1": "part1_carracing"},
    "DoorCausalHHL-v0": {"part2": "part2_doorcausal"},
    "FetchReach-v4": {"part1": "part1_fetchreach"},
    "FetchReachDense-v3": {"part1": "part1_fetchreach"},
    "FetchReachDense-v4": {"part1": "part1_fetchreach"},
    "LunarLander-v3": {"part1": "part1_lunarlander"},
    "LunarLanderContinuous-v3": {"part1": "part1_lunarlander"},
    "Pusher-v2": {"part3": "part3_pusher"},
    "Pusher-v4": {"part3": "part3_pusher"},
    "Pusher-v5": {"part3": "part3_pusher"},
    "Pusher-v5s": {"part3": "part3_pusher"},
    "PointMaze_Open-v3": {"part1": "part1_pointmaze_open"},
    "PointMaze_UMaze-v3": {"part1": "part1_pointmaze_umaze"},
}


class _WrittenCondition(Schema):
    name: Text
    shifts: Annotated[list[object], or_empty(list)] = Field(default_factory=list)
    env_id: Text | None = None
    env_kwargs: Arguments = Field(default_factory=dict)
    axis: Text | None = None
    quartile: Annotated[Integer | Text, Field(union_mode="left_to_right")] | None = None
    severity: (
        Annotated[Number | Annotated[str, Field(pattern=r"^\D")], Field(union_mode="left_to_right")]
        | None
    ) = None
    channel: Text | None = None
    sweep: None = None  # expanded before this point; here so that a misspelling gets the suggestion


class _WrittenGrid(Schema):
    grid: Annotated[list[object], Field(min_length=1)]
    name: Text | None = None
    episodes: Episodes = 20
    seed: Seed = DEFAULT_SEED
    diagnostic: bool = False
    anchors: object = None  # a place to define what aliases refer to


@dataclass(frozen=True)
class Condition:
    """One cell of a grid: its shifts, any other environment to run, and its labels."""

    name: str
    shifts: tuple[Shift, ...]
    env_id: str | None
    env_kwargs: dict[str, object]
    labels: dict[str, Any]

    def as_written(self) -> dict[str, object]:
        """As an entry of a grid file."""
        written: dict[str, object] = {
            "name": self.name,
            "shifts": [shift.as_written() for shift in self.shifts],
        }
        if self.env_id:
            written["env_id"] = self.env_id
        if self.env_kwargs:
            written["env_kwargs"] = self.env_kwargs
        return written | {label: self.labels[label] for label in LABELS if label in self.labels}


@dataclass(frozen=True, eq=False)
class Grid:
    """Conditions, with the episodes that each gets unless the options say otherwise."""

    name: str
    episodes: int
    seed: int
    conditions: tuple[Condition, ...]
    #: Where it was read from, for messages.
    source: str
    #: A grid that was fitted to one policy, by a probe, gives no protocol results.
    diagnostic: bool = False

    @cached_property
    def written(self) -> list[dict[str, object]]:
        """The conditions as a grid file would list them."""
        return [condition.as_written() for condition in self.conditions]

    @cached_property
    def digest(self) -> str:
        """Of the conditions alone, however they were spelt or ordered."""
        return digest(sorted(self.written, key=lambda condition: str(condition["name"])))

    @cached_property
    def content(self) -> str:
        """Equal for two grids only if nothing tells them apart."""
        settings = [self.name, self.source, self.seed, self.episodes, self.diagnostic]
        labels = [condition.labels for condition in self.conditions]
        return repr([settings, labels, self.written])


def _place(entry: object, number: int) -> str:
    if isinstance(entry, dict) and entry.get("name"):
        return f"condition {entry['name']!r}"
    return f"condition {number}"


def _parse_condition(cell: sweep.Cell, folder: Path, stored: bool) -> Condition:
    written = validate(_WrittenCondition, cell.written)
    labels = written.model_dump(include=set(LABELS), exclude_none=True)
    if cell.place:
        labels["sweep"] = cell.place
    return Condition(
        name=written.name,
        shifts=parse_shifts(written.shifts, stored),
        env_id=written.env_id,
        env_kwargs=beside(written.env_kwargs, folder),
        labels=labels,
    )


def parse_grid(data: object, source: str, folder: Path) -> Grid:
    """The grid that a result records, as it was scored, whatever defaults it leant on."""
    return _parse(data, source, folder, name=None, stored=True)


def checked_grid(data: object, source: str, folder: Path, name: str | None = None) -> Grid:
    """A grid that a user wrote. Unread keys and defaults that nobody means are errors."""
    return _parse(data, source, folder, name, stored=False)


def _parse(data: object, source: str, folder: Path, name: str | None, stored: bool) -> Grid:
    if not isinstance(data, dict):
        raise InputError(
            "a grid should be a mapping, with its list of conditions under the key 'grid'"
        )
    written = validate(_WrittenGrid, data)
    sweeps = []
    for number, entry in enumerate(written.grid, 1):
        with located(_place(entry, number)):
            sweeps.append(sweep.axes_of(entry))
    sweep.refuse_too_many(sum(math.prod(map(len, axes.values())) for axes in sweeps))
    conditions: dict[str, Condition] = {}
    for number, (entry, axes) in enumerate(zip(written.grid, sweeps, strict=True), 1):
        with located(_place(entry, number)):
            for cell in sweep.expand(entry, axes):
                condition = _parse_condition(cell, folder, stored)
                if condition.name in conditions:
                    raise InputError(
                        f"duplicate condition name {condition.name!r}. Give each condition its own"
                    )
                conditions[condition.name] = condition
    return Grid(
        name=name or written.name or "eval",
        episodes=written.episodes,
        seed=written.seed,
        conditions=tuple(conditions.values()),
        source=source,
        diagnostic=written.diagnostic,
    )


def _read_grid(path: Path) -> Grid:
    with located(path):
        return checked_grid(read_yaml(path), str(path), path.parent, path.stem)


@cache
def _bundled_grid(stem: str) -> Grid:
    return _read_grid(bundled.GRIDS / f"{stem}.yaml")


def is_benchmarks(grid: Grid) -> bool:
    """Whether it is one of the benchmark's parts, as bundled."""
    return Path(grid.source).parent == bundled.GRIDS and grid.name.startswith("part")


def load_grid(grid: GridSource | Grid) -> Grid:
    """Take a bundled grid's name, the path of a grid file, or a file's content."""
    if isinstance(grid, Grid):
        return grid
    if isinstance(grid, Mapping):
        with located("grid"):
            return checked_grid(dict(grid), "grid", Path())
    require_type("grid", grid, str | PathLike, "a name, a path or a dict")
    names = bundled.names(bundled.GRIDS)
    if isinstance(grid, str) and SHORT_NAMES.get(grid, grid) in names:
        return _bundled_grid(SHORT_NAMES.get(grid, grid))
    path = Path(grid).expanduser()
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        raise InputError(unknown("grid", str(grid), [*SHORT_NAMES, *names]))
    return _read_grid(path)
