"""What a probe found, and its files."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rbench_jax.errors import InputError, located
from rbench_jax.evaluation.record import header
from rbench_jax.files.atomic import locked, replacing
from rbench_jax.probes.context import ProbeContext, Shifts, mean_and_error
from rbench_jax.reporting import drawing


@dataclass(frozen=True)
class Finding:
    """`data` is the JSON file's content, `rows` the table, and `grid` a grid that shows the finding again."""

    data: dict[str, Any]
    rows: list[list[str]]
    notes: list[str]
    draw: Callable[[], Any] = field(repr=False)
    grid: dict[str, Any] | None = field(default=None, repr=False)

    def write(self, stem: Path) -> list[Path]:
        paths = [
            stem.with_suffix(".json"),
            stem.with_suffix(".png"),
            *[_grid_path(stem)] * bool(self.grid),
        ]
        with located(stem.parent), locked(stem.parent):
            with replacing(paths[0]) as file:
                json.dump(self.data, file, indent=1, allow_nan=False)
            with drawing.style(), replacing(paths[1], binary=True) as file:
                self.draw().savefig(file, format="png")
            if self.grid:
                with replacing(paths[2]) as file:
                    yaml.safe_dump(
                        self.grid,
                        file,
                        sort_keys=False,
                        default_flow_style=None,
                        allow_unicode=True,
                        width=160,
                    )
        return paths


def _grid_path(stem: Path) -> Path:
    """Named apart, so that the grid's own result does not fall on the finding."""
    return stem.with_name(f"{stem.name}_grid.yaml")


def probe_header(context: ProbeContext, name: str, settings: dict[str, Any]) -> dict[str, Any]:
    known = header(context.job)
    provenance = {
        key: value
        for key, value in known.pop("provenance").items()
        if not key.startswith(("grid", "tracking"))
    }
    own = {
        "probe": name,
        "settings": settings,
        "diagnostic": True,
        "measure": context.measure,
        "episodes": len(context.held_out),
    }
    return known | own | {"provenance": provenance}


def check_destination(stem: Path, new: dict[str, Any], overwrite: bool) -> None:
    """A finding replaces only one of the same policy, task, settings and release."""

    def identity(data: dict[str, Any]) -> list[Any]:
        return [
            *(
                data["provenance"][key]
                for key in ("checkpoint_digests", "model_digests", "version")
            ),
            *(data[key] for key in ("probe", "settings", "task", "seed", "episodes", "horizon")),
        ]

    with located(stem.parent):
        if overwrite or not any(
            path.exists()
            for path in (stem.with_suffix(".json"), stem.with_suffix(".png"), _grid_path(stem))
        ):
            stem.parent.mkdir(parents=True, exist_ok=True)
            return
    try:
        same = identity(json.loads(stem.with_suffix(".json").read_bytes())) == json.loads(
            json.dumps(identity(new))
        )
    except (OSError, ValueError, LookupError, TypeError):
        same = False
    if not same:
        raise InputError(
            "already holds another finding. Choose another --out, or pass --overwrite",
            str(stem.with_suffix(".json")),
        )


def confirm(
    context: ProbeContext, found: dict[str, Shifts]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Score these conditions beside nominal on the held-out seeds. Also gives the grid that does the same."""
    conditions = {"nominal": [], **found}
    scores = context.scores(list(conditions.values()), context.held_out)
    grid = [{"name": name, "shifts": shifts} for name, shifts in conditions.items()]
    whole = {
        "episodes": len(context.held_out),
        "seed": context.held_out.start,
        "diagnostic": True,
        "grid": grid,
    }
    return dict(zip(conditions, map(mean_and_error, scores), strict=True)), whole
