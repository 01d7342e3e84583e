"""Play a condition's episodes again beside their nominal twins, and say what the shift does."""

import json
import math
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path

from matplotlib.figure import Figure

from rbench_jax.errors import InputError, ProtocolWarning, located, require_type
from rbench_jax.explanation import falls
from rbench_jax.explanation.data import ExplanationData, Pair, Sides
from rbench_jax.explanation.figure import explanation_figure
from rbench_jax.explanation.parting import partings
from rbench_jax.explanation.text import describe
from rbench_jax.files.atomic import replacing
from rbench_jax.files.names import file_name
from rbench_jax.limits import EXPLAINED_EPISODES
from rbench_jax.playback.files import NOT_THE_SAME, seeds_of
from rbench_jax.playback.rebuild import GivenPolicy, job_of
from rbench_jax.playback.trace import Trace, Tracer
from rbench_jax.reporting import drawing
from rbench_jax.results.model import Record
from rbench_jax.results.result import Result
from rbench_jax.tasks.card import parse_card


def _lowest(result: Result) -> str:
    scores = {name: score for name, score in result.scores.items() if score is not None}
    if not scores:
        raise InputError("no condition has a score. Name one with --condition")
    return min(scores, key=scores.__getitem__)


def _played(result: Result, condition: str, most: int, given: GivenPolicy) -> Iterator[Pair]:
    """The first episodes of each checkpoint."""
    checkpoints = len(result.checkpoints)
    scored = seeds_of(result, condition)
    for checkpoint in range(min(checkpoints, most)):
        tracer = Tracer(job_of(result, checkpoint, given))
        seeds = scored[: math.ceil((most - checkpoint) / checkpoints)]
        twins = zip(tracer.traces(condition, seeds), tracer.nominal_traces(seeds), strict=True)
        for number, (shifted, nominal) in enumerate(twins, checkpoint * len(scored)):
            yield Pair(number, shifted, nominal)


def _means(pairs: Sequence[Pair], value: Callable[[Trace], float]) -> Sides[float | None]:
    def mean(traces: list[Trace]) -> float | None:
        if any(math.isnan(trace.episode_return) for trace in traces):
            return None
        return statistics.fmean(map(value, traces))

    return Sides(
        shifted=mean([pair.shifted for pair in pairs]),
        nominal=mean([pair.nominal for pair in pairs]),
    )


def _data(
    record: Record, condition: str, pairs: list[Pair], stepped: list[Pair]
) -> ExplanationData:
    """Every pair counts among the endings, but only those with steps have limits or statistics."""
    recorded = record.conditions[condition].returns
    scale = parse_card(record.task.as_written(), Path()).score
    in_points = scale.normalise if scale else float
    return ExplanationData(
        method=record.method,
        env_id=record.task.env_id,
        condition=condition,
        episodes=len(pairs),
        not_as_recorded=sum(not pair.shifted.has_return(recorded[pair.number]) for pair in pairs),
        scored_episodes=len(recorded),
        measure="score" if scale else "return",
        time_unit=pairs[0].shifted.time_unit,
        score=_means(pairs, lambda trace: in_points(trace.episode_return)),
        length=_means(pairs, lambda trace: len(trace.seconds)),
        reward_per_step=_means(pairs, lambda trace: trace.episode_return / len(trace.seconds)),
        endings=falls.endings(pairs),
        bounds=falls.bounds(stepped),
        statistics=partings(stepped),
    )


@dataclass(frozen=True, repr=False)
class Explanation:
    """It prints as the command does, and `data` has the same figures."""

    data: ExplanationData
    #: The episodes that took a step, each with every step's statistics.
    pairs: list[Pair]

    @classmethod
    def of(
        cls, result: Result, condition: str | None, episodes: int, given: GivenPolicy
    ) -> Explanation:
        """Of at most so many episodes of the condition, or else of the one that scored lowest."""
        require_type("episodes", episodes, Integral, "a whole number")
        if episodes < 1:
            raise InputError("--episodes should be at least 1")
        condition = _lowest(result) if condition is None else condition
        pairs = list(_played(result, condition, episodes, given))
        stepped = [pair for pair in pairs if pair.has_steps]
        if not stepped:
            raise InputError(
                "every episode diverged at its first step, so there is nothing to show"
            )
        return cls(_data(result.record, condition, pairs, stepped), stepped)

    @property
    def warning(self) -> str | None:
        """Set if any episode did not give its recorded return."""
        if not self.data["not_as_recorded"]:
            return None
        return (
            f"{self.data['not_as_recorded']} of {self.data['episodes']} episodes give another "
            f"return here, so this explains other episodes than the scored ones. {NOT_THE_SAME}"
        )

    def __repr__(self) -> str:
        return describe(self.data)

    def plot(self) -> Figure:
        """The episodes against their health limits, and the statistics that part."""
        with drawing.style():
            return explanation_figure(self.data, self.pairs)

    def save(self, out: str | Path) -> list[Path]:
        """Write the figure and `data` in the folder `out`."""
        require_type("out", out, str | PathLike, "a path")
        stem = file_name(f"{self.data['condition']}_explained")
        figure = Path(out, f"{stem}.png")
        data = Path(out, f"{stem}.json")
        with located(out), drawing.style():
            Path(out).mkdir(parents=True, exist_ok=True)
            self.plot().savefig(figure)
            with replacing(data) as file:
                json.dump(self.data, file, indent=1, allow_nan=False)
        return [figure, data]


def explain_condition(
    result: Result | str | Path,
    condition: str | None = None,
    *,
    episodes: int = EXPLAINED_EPISODES,
    policy: object = None,
    params: object = None,
    memory: object = None,
) -> Explanation:
    """Say why a policy does badly under a condition, by default the one that scored lowest.

    At most `episodes` are played again. `policy`, `params` and `memory` are as for
    `replay_episode`.
    """
    result = result if isinstance(result, Result) else Result.load(result)
    explanation = Explanation.of(result, condition, episodes, GivenPolicy(policy, params, memory))
    if explanation.warning:
        warnings.warn(explanation.warning, ProtocolWarning, stacklevel=2)
    return explanation
