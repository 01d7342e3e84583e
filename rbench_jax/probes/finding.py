"""What a probe found, and its files."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, cast

import yaml
from matplotlib.figure import Figure

from rbench_jax.cli.terminal import table
from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.header import header_of
from rbench_jax.files.atomic import locked, replacing
from rbench_jax.files.printable import printable
from rbench_jax.probes.context import ProbeContext, Shifts
from rbench_jax.probes.estimate import MeanAndError, mean_and_error
from rbench_jax.reporting import drawing


class ProbeHeader(TypedDict):
    """What a finding's file starts with. The other keys of a result's header are there too."""

    method: str
    task: dict[str, object]
    seed: int
    episodes: int
    horizon: int
    diagnostic: bool
    warnings: list[str]
    probe: str
    settings: dict[str, object]
    measure: str
    provenance: dict[str, object]


class Confirmation(NamedTuple):
    """Scores on the held-out seeds by condition, and the grid on which `eval` gives them again."""

    scores: dict[str, MeanAndError]
    grid: dict[str, object]


@dataclass(frozen=True, repr=False)
class Finding:
    """What a probe found. It prints as the command does."""

    #: The JSON file's content: a `ProbeHeader`, then the keys of that probe's own TypedDict.
    data: Mapping[str, Any]
    #: The table, with its heading first.
    rows: list[list[str]]
    notes: list[str]
    draw: Callable[[], Figure]
    #: A grid that shows the finding again.
    grid: dict[str, object] | None = None

    def __repr__(self) -> str:
        return "\n".join([table(self.rows), "", *map(printable, self.notes)])

    def write(self, stem: Path) -> list[Path]:
        """Save the data, the figure and any grid, and give their paths."""
        files = _Files.at(stem)
        with located(stem.parent), locked(stem.parent):
            with replacing(files.data) as file:
                json.dump(self.data, file, indent=1, allow_nan=False)
            with drawing.style(), replacing(files.figure, binary=True) as file:
                self.draw().savefig(file, format="png")
            if not self.grid:
                return [files.data, files.figure]
            with replacing(files.grid) as file:
                yaml.safe_dump(
                    self.grid,
                    file,
                    sort_keys=False,
                    default_flow_style=None,
                    allow_unicode=True,
                    width=160,
                )
        return list(files)


class _Files(NamedTuple):
    data: Path
    figure: Path
    grid: Path

    @classmethod
    def at(cls, stem: Path) -> _Files:
        return cls(
            data=stem.with_suffix(".json"),
            figure=stem.with_suffix(".png"),
            # Named apart, so that the grid's own result does not fall on the finding.
            grid=stem.with_name(f"{stem.name}_grid.yaml"),
        )


def probe_header(context: ProbeContext, name: str, settings: dict[str, object]) -> ProbeHeader:
    """A result's header, with the probe and its settings in place of a grid."""
    known = header_of(context.job).as_written()
    provenance = {
        key: value
        for key, value in known.pop("provenance").items()
        if not key.startswith(("grid", "tracking"))
    }
    of_probe = {
        "probe": name,
        "settings": settings,
        "diagnostic": True,
        "measure": context.measure,
        "episodes": len(context.held_out),
        "provenance": provenance,
    }
    return cast(ProbeHeader, known | of_probe)


def _identity(header: ProbeHeader) -> list[object]:
    provenance = header["provenance"]
    return [
        *(provenance[key] for key in ("checkpoint_digests", "model_digests", "version")),
        *(header.get(key) for key in ("probe", "settings", "task", "seed", "episodes", "horizon")),
    ]


def check_destination(stem: Path, new: ProbeHeader, overwrite: bool) -> None:
    """A finding replaces only one of the same policy, task, settings and release."""
    files = _Files.at(stem)
    with located(stem.parent):
        if overwrite or not any(path.exists() for path in files):
            stem.parent.mkdir(parents=True, exist_ok=True)
            return
    try:
        stored = json.loads(files.data.read_bytes())
        same = _identity(stored) == json.loads(json.dumps(_identity(new)))
    except OSError, ValueError, LookupError, TypeError:
        same = False
    if not same:
        raise InputError(
            "already holds another finding. Choose another --out, or pass --overwrite",
            str(files.data),
        )


def confirm(context: ProbeContext, found: dict[str, Shifts]) -> Confirmation:
    """Score these conditions beside nominal on the held-out seeds."""
    conditions = {"nominal": [], **found}
    scores = context.scores(list(conditions.values()), context.held_out)
    grid = {
        "episodes": len(context.held_out),
        "seed": context.held_out.start,
        "diagnostic": True,
        "grid": [{"name": name, "shifts": shifts} for name, shifts in conditions.items()],
    }
    return Confirmation(dict(zip(conditions, map(mean_and_error, scores), strict=True)), grid)
