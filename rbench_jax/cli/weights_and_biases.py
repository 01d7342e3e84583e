"""Log results to Weights & Biases, as one run however many there are."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from rbench_jax.cli.command import say
from rbench_jax.errors import InputError
from rbench_jax.protocol.result import Result
from rbench_jax.protocol.rollup import ALL

#: The episode table is held in memory, and the service shows no more than this.
MAX_EPISODES = 10_000


def client() -> Any:
    try:
        import wandb
    except ImportError:
        raise InputError("--wandb needs the extra: pip install 'rbench-jax[wandb]'") from None
    return wandb


def _identity(result: Result) -> dict[str, Any]:
    return {"run": result.data["run"], "method": result.data["method"], "grid": result.provenance["grid"]["name"]}


def _table(wandb: Any, rows: list[dict[str, Any]]) -> Any:
    columns = list(dict.fromkeys(key for row in rows for key, value in row.items() if not isinstance(value, list)))
    return wandb.Table(columns=columns, data=[[row.get(column) for column in columns] for row in rows])


def _headlines(result: Result, prefix: str) -> Iterator[tuple[str, float | None]]:
    tables, scores = result.rollups, result.scores
    if "nominal" in scores:
        yield f"{prefix}/nominal", scores["nominal"]
    for column, mean in (tables.get("axis", {}).get(ALL, {}) | tables.get("across", {}).get("all shifted", {})).items():
        yield f"{prefix}/{column}", mean.value


def log(wandb: Any, results: Sequence[Result]) -> None:
    """The project, entity and mode come from the client's own WANDB_* settings."""
    share = MAX_EPISODES // len(results)
    episodes = [
        _identity(result) | record for result in results for record in itertools.islice(result.episodes(), share)
    ]
    scores = [
        _identity(result) | {"condition": name} | entry
        for result in results
        for name, entry in result.conditions.items()
    ]
    aggregates = [
        _identity(result) | {"metric": name} | row for result in results for name, row in result.metrics().items()
    ]
    if len(episodes) < sum(int(row.get("n_episodes", 0)) for row in scores):
        say(
            f"warning: the W&B table takes the first {share:,} episodes of each result. eval_episodes.json has them all"
        )
    settings = {key: results[0].data[key] for key in ("task", "seed", "episodes", "horizon", "engine")}
    try:
        with wandb.init(
            project=wandb.setup().settings.project or "rbench-jax", job_type="eval", config=settings
        ) as run:
            flat = [{key: value for key, value in row.items() if not isinstance(value, dict)} for row in scores]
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
                    dict(_headlines(result, own["grid"] if len(results) == 1 else f"{own['run']}/{own['grid']}"))
                )
    except wandb.Error as error:
        raise InputError(
            f"the results are saved, but W&B failed: {error}. Run `wandb login`, or set WANDB_MODE=offline"
        ) from None
