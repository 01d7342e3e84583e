"""From what the user names as A and B to a comparison. What is not yet a result is scored."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from rbench_jax.comparison.comparison import Comparison
from rbench_jax.errors import InputError, ProtocolWarning, located
from rbench_jax.results.result import Result

if TYPE_CHECKING:
    from rbench_jax.config.grid import GridSource
    from rbench_jax.evaluation.sources import PolicySource
    from rbench_jax.rollout.request import Progress


def is_result_file(side: object) -> TypeGuard[str | Path]:
    """No checkpoint is JSON."""
    return isinstance(side, str | Path) and Path(side).suffix.lower() == ".json"


def _read(side: Result | PolicySource) -> Result | PolicySource:
    """A result file is loaded, and must be one that records its task and shifts."""
    if is_result_file(side):
        side = Result.load(Path(side).expanduser())
    if isinstance(side, Result):
        with located(side.path or "result"):
            side.record  # noqa: B018 (this raises for another tool's)
    return side


def results_of(
    a: Result | PolicySource,
    b: Result | PolicySource,
    grid: GridSource | None,
    settings: Mapping[str, object],
    progress: Progress | None = None,
) -> tuple[Result, Result]:
    """`grid` and the `settings`, which are `Options`, are for the sides that need scoring."""
    a = _read(a)
    b = _read(b)
    if not (isinstance(a, Result) and isinstance(b, Result)):
        from rbench_jax.comparison.scoring import scored_alike  # loads JAX

        return scored_alike(a, b, grid, settings, progress)
    if unread := [*settings, *(["grid"] if grid else [])]:
        raise InputError(f"both results are scored already, so leave out --{unread[0]}")
    return a, b


def compare_policies(
    a: Result | PolicySource,
    b: Result | PolicySource,
    *,
    grid: GridSource | None = None,
    ignore: Collection[str] = (),
    **options: object,
) -> Comparison:
    """How B differs from A under each condition, over the seeds that both played.

    Each is a `Result`, a result file, or a run or policy as `evaluate` takes it. A run or policy
    is scored as the other side was, except where `grid` or the options of `evaluate` say otherwise.
    """
    comparison = Comparison.of(*results_of(a, b, grid, options), ignore)
    for warning in comparison.warnings:
        warnings.warn(warning, ProtocolWarning, stacklevel=2)
    return comparison
