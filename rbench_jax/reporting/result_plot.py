"""One result as a figure."""

from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from rbench_jax.errors import InputError, unknown
from rbench_jax.reporting import figures
from rbench_jax.reporting.cells import spelt_out
from rbench_jax.reporting.collect import entry_of
from rbench_jax.reporting.paper import looks_of, paper_style
from rbench_jax.reporting.pooling import Panel
from rbench_jax.reporting.sheets import condition_estimates
from rbench_jax.results.result import Result


def plot(result: Result, kind: str | None) -> Figure:
    """The report's figure of this kind, or a bar for each condition."""
    entry = entry_of(result.path or Path("result"), result)
    panel = Panel(entry.grid, entry.task, {entry.method: [entry]})
    looks = looks_of([entry.method])
    scores = {name: cells[entry.method] for name, cells in condition_estimates(panel).items()}
    kinds = figures.drawings(panel, looks)
    kinds["bars"] = partial(
        figures.bars, panel, {entry.method: spelt_out(scores)}, panel.measure, looks
    )
    if kind is None:
        kind = next(name for name in kinds if name.startswith(("map_", "curves", "bars")))
    if kind not in kinds:
        raise InputError(unknown("kind of figure", kind, kinds))
    with paper_style():
        return kinds[kind]()
