"""Log results to Weights & Biases, as one run however many there are."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from rbench_jax.cli.command import say
from rbench_jax.errors import InputError
from rbench_jax.results.result import Result

#: The episode table is held in memory, and the service shows no more than this.
MAX_EPISODES = 10_000


def client() -> Any:
    try:
        import wandb
    except ImportError:
        raise InputError("--wandb needs the extra: pip install 'rbench-jax[wandb]'") from None
    return wandb


def _identity(result: Result) -> dict[str, Any]:
    """A run is named by its folder, since the seeds of a method share a name."""
    return {
        "run": result.source,
        "method": result.data["method"],
        "grid": result.provenance["grid"]["name"],
    }


def _of_one_type(cells: list[object]) -> list[object]:
    """A W&B column takes one type, so labels such as 1 and "high" all become text."""
    kinds = {float if type(cell) is int else type(cell) for cell in cells if cell is not None}
    if len(kinds) <= 1:
        return cells
    return [None if cell is None else str(cell) for cell in cells]


def _table(wandb: Any, rows: list[dict[str, Any]]) -> Any:
    names = list(
        dict.fromkeys(
            key for row in rows for key, value in row.items() if not isinstance(value, list)
        )
    )
    columns = [_of_one_type([row.get(name) for row in rows]) for name in names]
    return wandb.Table(columns=names, data=[list(row) for row in zip(*columns, strict=True)])


def _headlines(result: Result, prefix: str) -> Iterator[tuple[str, float | None]]:
    tables, scores = result.rollups, result.scores
    if "nominal" in scores:
        yield f"{prefix}/nominal", scores["nominal"]
    for title in ("axis", "across"):
        if title in tables:
            *_, overall = tables[title].values()
            yield from ((f"{prefix}/{column}", mean.value) for column, mean in overall.items())


def log(wandb: Any, results: Sequence[Result]) -> None:
    """The project, entity and mode come from the client's own WANDB_* settings."""
    share = MAX_EPISODES // len(results)
    episodes = [
        _identity(result) | record
        for result in results
        for record in itertools.islice(result.episodes(), share)
    ]
    scores = [
        _identity(result) | {"condition": name} | entry
        for result in results
        for name, entry in result.conditions.items()
    ]
    aggregates = [
        _identity(result) | {"metric": name} | row
        for result in results
        for name, row in result.metrics().items()
    ]
    if len(episodes) < sum(int(row.get("n_episodes", 0)) for row in scores):
        say(
            f"warning: the W&B table takes the first {share:,} episodes of each result. eval_episodes.json has them all"
        )
    settings = {
        key: results[0].data[key] for key in ("task", "seed", "episodes", "horizon", "engine")
    }
    try:
        with wandb.init(
            project=wandb.setup().settings.project or "rbench-jax", job_type="eval", config=settings
        ) as run:
            flat = [
                {key: value for key, value in row.items() if not isinstance(value, dict)}
                for row in scores
            ]
            run.log(
                {
                    "episodes": _table(wandb, episodes),
                    "aggregates": _table(wandb, aggregates),
                    "scores": _table(wandb, flat),
                }
            )
            for result in results:
                own = _identity(result)
                run.summary.update(
                    dict(
                        _headlines(
                            result,
                            own["grid"] if len(results) == 1 else f"{own['run']}/{own['grid']}",
                        )
                    )
                )
    except wandb.Error as error:
        raise InputError(
            f"the results are saved, but W&B failed: {error}. Run `wandb login`, or set WANDB_MODE=offline"
        ) from None
