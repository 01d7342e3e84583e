"""Log results to Weights & Biases, as one run however many there are."""

import itertools
from collections.abc import Mapping, Sequence
from types import ModuleType

from rbench_jax.cli.command import say
from rbench_jax.errors import InputError
from rbench_jax.results.result import Result

#: The episode table is held in memory, and the service shows no more than this.
MAX_EPISODES = 10_000


Row = Mapping[str, object]


def client() -> ModuleType:
    """Import wandb, before any scoring, so that a missing extra is found at once."""
    try:
        import wandb
    except ImportError:
        raise InputError("--wandb needs the extra: pip install 'rbench-jax[wandb]'") from None
    return wandb


def _identity(result: Result) -> dict[str, object]:
    """A run is named by its folder, since the seeds of a method share a name."""
    return {
        "run": result.source,
        "method": result.record.method,
        "grid": result.record.provenance.grid.name,
    }


def _of_one_type(cells: list[object]) -> list[object]:
    """A W&B column takes one type, so labels such as 1 and "high" all become text."""
    kinds = {float if type(cell) is int else type(cell) for cell in cells if cell is not None}
    if len(kinds) <= 1:
        return cells
    return [None if cell is None else str(cell) for cell in cells]


def _table(wandb: ModuleType, rows: Sequence[Row]) -> object:
    names = list(
        dict.fromkeys(
            key for row in rows for key, value in row.items() if not isinstance(value, list)
        )
    )
    columns = [_of_one_type([row.get(name) for row in rows]) for name in names]
    return wandb.Table(columns=names, data=[list(row) for row in zip(*columns, strict=True)])


def _headlines(result: Result) -> dict[str, float | None]:
    """The nominal score, and the last row of the main roll-ups."""
    headlines = {}
    if result.nominal:
        headlines["nominal"] = result.scores[result.nominal]
    for title, rows in result.rollups.items():
        if title in ("axis", "across"):
            *_, overall = rows.values()
            headlines |= {column: mean.value for column, mean in overall.items()}
    return headlines


def _summary(results: Sequence[Result]) -> dict[str, float | None]:
    summary: dict[str, float | None] = {}
    for result in results:
        grid = result.record.provenance.grid.name
        prefix = grid if len(results) == 1 else f"{result.source}/{grid}"
        summary |= {f"{prefix}/{name}": value for name, value in _headlines(result).items()}
    return summary


def _rows(results: Sequence[Result]) -> dict[str, list[Row]]:
    """The rows of each table."""
    share = MAX_EPISODES // len(results)
    episodes: list[Row] = []
    aggregates: list[Row] = []
    scores: list[Row] = []
    for result in results:
        identity = _identity(result)
        episodes += [{**identity, **row} for row in itertools.islice(result.episodes(), share)]
        for name, row in result.metrics().items():
            aggregates.append({**identity, "metric": name, **row})
        for name, entry in result.conditions.items():
            flat = {key: value for key, value in entry.items() if not isinstance(value, dict)}
            scores.append({**identity, "condition": name, **flat})
    played = sum(entry.n_episodes for result in results for entry in result.entries.values())
    if len(episodes) < played:
        say(
            f"warning: the W&B table takes the first {share:,} episodes of each result. "
            "eval_episodes.json has them all"
        )
    return {"episodes": episodes, "aggregates": aggregates, "scores": scores}


def log(wandb: ModuleType, results: Sequence[Result]) -> None:
    """Log one run. Its project, entity and mode come from the client's own WANDB_* settings."""
    tables = _rows(results)
    config = results[0].record.model_dump(
        include={"task", "seed", "episodes", "horizon", "engine"}, exclude_unset=True
    )
    try:
        project = wandb.setup().settings.project or "rbench-jax"
        with wandb.init(project=project, job_type="eval", config=config) as run:
            run.log({title: _table(wandb, rows) for title, rows in tables.items()})
            run.summary.update(_summary(results))
    except wandb.Error as error:
        raise InputError(
            f"the results are saved, but W&B failed: {error}. "
            "Run `wandb login`, or set WANDB_MODE=offline"
        ) from None
