"""Two results as pairs of episodes: whether they can be paired, and what differs besides."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rbench_jax.comparison.episodes import points
from rbench_jax.errors import InputError
from rbench_jax.reporting.alike import Unlike, require_same_task
from rbench_jax.reporting.collect import our_entry
from rbench_jax.results.model import LABELS, Record
from rbench_jax.results.result import Result


def label_of(result: Result) -> str:
    """The result's file, or else what was scored."""
    if result.path:
        return str(result.path)
    return result.checkpoints[0] if result.record.checkpoint_rule == "file" else result.source


def _refusal(a: Result, b: Result, difference: str) -> InputError:
    pair = f"{label_of(a)} and {label_of(b)}"
    return InputError(f"cannot compare {pair}: they differ in {difference}. Score them alike")


def _definitions(result: Result) -> dict[str, object]:
    grid = result.record.provenance.grid.grid
    return {condition.name: condition.model_dump(exclude=set(LABELS)) for condition in grid}


def require_comparable(a: Result, b: Result) -> None:
    """Refuse two results of different tasks, or whose conditions share only their names."""
    try:
        require_same_task([our_entry(Path(label_of(result)), result) for result in (a, b)])
    except Unlike as error:
        raise _refusal(a, b, error.difference) from None
    in_a = _definitions(a)
    in_b = _definitions(b)
    if in_a.keys().isdisjoint(in_b):
        raise _refusal(a, b, "grid: no condition is in both")
    for name in in_a:
        if in_b.get(name, in_a[name]) != in_a[name]:
            raise _refusal(a, b, f"what the condition {name!r} does")


def paired_points(a: Result, b: Result, condition: str) -> np.ndarray:
    """A's points above B's, with a column for each seed that both played, in order."""
    first = max(a.record.seed, b.record.seed)
    rows = [points(result, condition)[first - result.record.seed :] for result in (a, b)]
    shared = min(map(len, rows))
    if not shared:
        raise _refusal(a, b, f"seeds: from {a.record.seed} against from {b.record.seed}")
    return np.array([row[:shared] for row in rows])


def _circumstances(record: Record) -> dict[str, object]:
    provenance = record.provenance
    return {
        "engine": record.engine,
        "precision": provenance.precision,
        "MuJoCo version": provenance.mujoco,
        "Gymnasium version": provenance.gymnasium,
        "rbench-jax version": provenance.version,
    }


def cautions(a: Result, b: Result) -> Iterator[str]:
    """What may have moved the scores besides the policies, and the results' own warnings."""
    of_b = _circumstances(b.record)
    for name, value in _circumstances(a.record).items():
        if value != of_b[name]:
            yield f"A and B differ in {name} ({value} against {of_b[name]}), which can move scores"
    if a.record.provenance.checkpoint_digests == b.record.provenance.checkpoint_digests:
        yield "A and B are the same policy"
    yield from dict.fromkeys([*a.record.warnings, *b.record.warnings])
