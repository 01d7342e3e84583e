"""Grids: the conditions that a policy is scored under."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from rbench_jax.config import sweep
from rbench_jax.errors import InputError, located, unknown
from rbench_jax.files import bundled
from rbench_jax.files.digest import digest
from rbench_jax.files.schema import Integer, Number, Schema, Text, or_empty, validate
from rbench_jax.files.yaml_text import read_yaml
from rbench_jax.results.model import LABELS
from rbench_jax.shifts.modes import Shift, parse_shifts
from rbench_jax.tasks.card import Arguments, beside

MAX_EPISODES = 10_000_000  # in one result
Episodes = Annotated[Integer, Field(ge=1, le=MAX_EPISODES)]
Seed = Annotated[Integer, Field(ge=0, le=2**53)]

SHORT_NAMES = {"part1": "part1_mujoco", "part2": "part2_hopper", "part3": "part3_hopper"}
TASK_GRIDS = {
    "Pusher-v5": {"part3": "part3_pusher"},
    "Pusher-v5s": {"part3": "part3_pusher"},
    "PointMaze_Open-v3": {"part1": "part1_pointmaze_open"},
    "PointMaze_UMaze-v3": {"part1": "part1_pointmaze_umaze"},
}


class _WrittenCondition(Schema):
    name: Text
    shifts: Annotated[list[Any], or_empty(list)] = Field(default_factory=list)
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
    grid: Annotated[list[Any], Field(min_length=1)]
    name: Text | None = None
    episodes: Episodes = 20
    seed: Seed = 10000
    diagnostic: bool = False
    anchors: Any = None  # a place to define what aliases refer to


@dataclass(frozen=True)
class Condition:
    name: str
    shifts: tuple[Shift, ...]
    env_id: str | None
    env_kwargs: dict[str, Any]
    labels: dict[str, Any]

    def as_written(self) -> dict[str, Any]:
        extras = {"env_id": self.env_id, "env_kwargs": self.env_kwargs}
        labels = {label: self.labels[label] for label in LABELS if label in self.labels}
        shifts = [shift.as_written() for shift in self.shifts]
        return {
            "name": self.name,
            "shifts": shifts,
            **{key: value for key, value in extras.items() if value},
            **labels,
        }


@dataclass(frozen=True, eq=False)
class Grid:
    name: str
    episodes: int
    seed: int
    conditions: tuple[Condition, ...]
    #: Where it was read from, for messages.
    source: str
    #: A grid that was fitted to one policy, by a probe, gives no protocol results.
    diagnostic: bool = False

    @cached_property
    def written(self) -> list[dict[str, Any]]:
        return [condition.as_written() for condition in self.conditions]

    @cached_property
    def digest(self) -> str:
        """Of the conditions alone, however they were spelt or ordered."""
        return digest(sorted(self.written, key=lambda condition: condition["name"]))


def _place(entry: Any, number: int) -> str:
    return (
        f"condition {entry['name']!r}"
        if isinstance(entry, dict) and entry.get("name")
        else f"condition {number}"
    )


def _parse_condition(
    entry: Any, folder: Path, in_sweep: dict[str, Any] | None, stored: bool
) -> Condition:
    written = validate(_WrittenCondition, entry)
    labels = written.model_dump(include=set(LABELS), exclude_none=True) | (
        {"sweep": in_sweep} if in_sweep else {}
    )
    shifts = parse_shifts(written.shifts, stored)
    return Condition(
        written.name, shifts, written.env_id, beside(written.env_kwargs, folder), labels
    )


def parse_grid(data: Any, source: str, folder: Path) -> Grid:
    """The grid that a result records, as it was scored, whatever defaults it leant on."""
    return _parse(data, source, folder, name=None, stored=True)


def checked_grid(data: Any, source: str, folder: Path, name: str | None = None) -> Grid:
    """A grid that a user wrote. Unread keys and defaults that nobody means are errors."""
    return _parse(data, source, folder, name, stored=False)


def _parse(data: Any, source: str, folder: Path, name: str | None, stored: bool) -> Grid:
    if not isinstance(data, dict):
        raise InputError(
            "a grid should be a mapping, with its list of conditions under the key 'grid'"
        )
    written = validate(_WrittenGrid, data)
    axes = []
    for number, entry in enumerate(written.grid, 1):
        with located(_place(entry, number)):
            axes.append(sweep.axes_of(entry))
    sweep.refuse_too_many(sum(math.prod(map(len, own.values())) for own in axes))
    conditions: dict[str, Condition] = {}
    for number, (entry, own) in enumerate(zip(written.grid, axes, strict=True), 1):
        with located(_place(entry, number)):
            for cell, in_sweep in sweep.expand(entry, own) if own else [(entry, None)]:
                condition = _parse_condition(cell, folder, in_sweep, stored)
                if conditions.setdefault(condition.name, condition) is not condition:
                    raise InputError(
                        f"duplicate condition name {condition.name!r}. Give each condition its own"
                    )
    return Grid(
        name or written.name or "eval",
        written.episodes,
        written.seed,
        tuple(conditions.values()),
        source,
        written.diagnostic,
    )


def load_grid(grid: str | Path | dict[str, Any] | Grid) -> Grid:
    """Take a bundled grid's name, the path of a grid file, or a file's content."""
    if isinstance(grid, Grid):
        return grid
    if isinstance(grid, dict):
        with located("grid"):
            return checked_grid(grid, "grid", Path())
    path, stem, names = (
        Path(grid).expanduser(),
        SHORT_NAMES.get(str(grid), str(grid)),
        bundled.names(bundled.GRIDS),
    )
    if isinstance(grid, str) and stem in names:
        path = bundled.GRIDS / f"{stem}.yaml"
    elif not path.exists() and not path.suffix and len(path.parts) == 1:
        raise InputError(unknown("grid", str(grid), [*SHORT_NAMES, *names]))
    with located(path):
        return checked_grid(read_yaml(path), str(path), path.parent, path.stem)
